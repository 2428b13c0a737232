"""Pretrained networks inside a family: named by revision and digest, and never saved."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

from torch import Tensor, nn

from attncap.data.vocabulary import Subwords, Vocabulary
from attncap.features import hub
from attncap.features.provenance import network_revisions
from attncap.models.file import Header, Member


class Frozen(nn.Module):
    """Holds a network that stays in eval mode, and out of the optimiser and of every saved file."""

    network: Any

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        vars(self)["network"] = network.eval().requires_grad_(False)  # so that it is no submodule

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.network._apply(fn)
        return super()._apply(fn, recurse)

    def __deepcopy__(self, _: object) -> Self:
        return self  # the moving average of the weights shares it


def frozen_parameters(model: nn.Module) -> int:
    networks = (layer.network for layer in model.modules() if isinstance(layer, Frozen))
    return sum(parameter.numel() for network in networks for parameter in network.parameters())


def as_trained(member: Member) -> AbstractContextManager[None]:
    """Within it, the family's networks are those that this model was trained with."""
    return hub.pinned(network_revisions(member.model.networks, member.weights.get("model")))


def vocabulary_of(header: Header) -> Vocabulary:
    member = header.members[0]
    if not member.model.has_tokeniser:
        return Vocabulary(header.words, header.tokens)
    with as_trained(member):
        return Subwords(member.model.tokeniser(), header.tokens)
