"""The interface that the trainer and the search know.

B images, K captions or beams for each, S feature slots, P tokens in all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from attncap.models.ops import Tensors, Tokens

Memory = Tensors  # first axis B
State = Tensors  # first axis B*K


@dataclass(frozen=True)
class Features:
    values: Tensor  # [B, S, width]
    mask: Tensor | None = None  # [B, S], true for real slots; None if all are
    saliency: Tensor | None = None  # [B, 1, saliency_width]
    boxes: Tensor | None = None  # [B, S, 4]: x1, y1, x2, y2 as shares of the image's sides

    def map(self, move: Callable[[Tensor], Tensor]) -> "Features":
        optional = (v if v is None else move(v) for v in (self.mask, self.saliency, self.boxes))
        return Features(move(self.values), *optional)

    def tensors(self) -> Tensors:
        return {name: value for name, value in vars(self).items() if value is not None}

    def to(self, device: torch.device) -> "Features":
        return self.map(lambda tensor: tensor.to(device))


@dataclass(frozen=True)
class Output:
    logits: Tensor  # [P, vocabulary]
    attention: Tensor | None = None  # [P, S]; with the extras, each row sums to one
    extras: Tensors = field(default_factory=dict)  # [P] each: the sentinel's or saliency's weight
    internals: Tensors = field(default_factory=dict)  # for `penalties` and `mechanisms`


class Decoder(nn.Module, ABC):
    """In eval mode, feeding T tokens at once equals feeding them one by one."""

    @abstractmethod
    def encode(self, features: Features) -> Memory:
        """Everything that depends on the image alone."""

    @abstractmethod
    def start(self, memory: Memory, k: int) -> State:
        """The state before the first word, for k captions of each image."""

    @abstractmethod
    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        """Read any number of tokens, and predict the one after each."""

    def penalties(self, output: Output, tokens: Tokens, log_likelihood: Tensor) -> Tensors:
        """Further weighted losses by name, [B*K] each. `log_likelihood` is each token's."""
        return {}

    def mechanisms(self, output: Output) -> Tensors:
        """The size of each thing that this variant adds, [P] each, to tell whether it is used."""
        return output.extras

    def train(self, mode: bool = True) -> Self:
        """A frozen batch norm keeps its pretrained statistics, which training mode would update."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad:
                layer.eval()
        return self
