"""Networks from settings, and from model files."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from attncap.config.models import DecoderSettings, Shape
from attncap.config.registry import PACKAGE
from attncap.errors import InputError
from attncap.models.decoder import Decoder
from attncap.models.file import ModelFile
from attncap.models.fine_tuned import FineTuned
from attncap.models.ops import Linear
from attncap.models.pretrained import as_trained
from attncap.util.digests import derive_seed


def construct(settings: DecoderSettings, shape: Shape, seed: int = 0) -> Decoder:
    """The model as its constructor leaves it. The caller's random numbers are not disturbed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return type(settings).implementation(settings, shape)


def build_model(settings: DecoderSettings, shape: Shape, seed: int = 0) -> Decoder:
    """A model to train. Weights that its constructor loaded or set stay as they are.

    Every other layer is drawn again from the seed and its name alone, so ablations start alike.
    """
    constructor_seed, rng_states = derive_seed(seed), dict[nn.Module, Tensor | None]()

    def record(layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        # transformers builds on the meta device, and a constructor may choose a seed itself.
        is_seeded = parameter.is_cpu and torch.initial_seed() == constructor_seed
        rng_states.setdefault(layer, torch.get_rng_state() if is_seeded else None)

    with register_module_parameter_registration_hook(record):
        model = construct(settings, shape, constructor_seed)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        kept = {
            layer
            for layer in model.modules()
            if layer is not model
            and _tensors(layer)
            and not _has_default_weights(layer, rng_states.get(layer))
        }
        # Children first, so that a parent may adjust what they drew.
        for name, layer in reversed(list(model.named_modules())):
            if layer not in kept and callable(reset := getattr(layer, "reset_parameters", None)):
                torch.default_generator.manual_seed(derive_seed(seed, name))
                with _restoring(kept.intersection(layer.modules())):
                    reset()
    return model


def _has_default_weights(layer: nn.Module, rng_state: Tensor | None) -> bool:
    """Whether `reset_parameters` gives its very weights, from the state in which it was built."""
    if rng_state is None or not callable(reset := getattr(layer, "reset_parameters", None)):
        return False
    with _restoring(layer.modules()) as saved:
        torch.set_rng_state(rng_state)
        reset()
        return all(tensor.equal(before) for tensor, before in saved.items())


@contextmanager
def _restoring(layers: Iterable[nn.Module]) -> Iterator[dict[Tensor, Tensor]]:
    saved = {tensor: tensor.clone() for layer in layers for tensor in _tensors(layer)}
    yield saved
    for tensor, before in saved.items():
        tensor.copy_(before)


def _tensors(layer: nn.Module) -> list[Tensor]:
    return [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]


def load_decoders(file: ModelFile, device: torch.device, source: Path) -> list[Decoder]:
    models = []
    for member, weights in zip(file.header.members, file.weights, strict=True):
        try:
            with as_trained(member), _size_limit(member.model, weights):
                model = construct(member.model, member.shape)
            if member.features.has_trainable_stages:
                model = FineTuned(model, member.features)
            model.load_state_dict({name: torch.from_numpy(v) for name, v in weights.items()})
        except (RuntimeError, TypeError, OverflowError, MemoryError) as error:
            cause = " ".join(str(error).split())[:500]
            raise InputError(f"{source}: its weights do not fit its settings: {cause}") from error
        models.append(model.to(device).eval())
    return models


@contextmanager
def _size_limit(settings: DecoderSettings, weights: dict[str, np.ndarray]) -> Iterator[None]:
    """Stop building a network that outgrows these weights, before its memory is touched."""
    # The slack is for layers that a family builds and then replaces or ties.
    max_tensors = 4 * len(weights) + 100
    max_values = 4 * sum(value.size for value in weights.values()) + 1_000_000
    is_all_saved = settings.file.is_relative_to(PACKAGE) and not settings.networks
    builder, tensors, values = threading.get_ident(), set(), 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal values
        # A plugin may load a large pretrained network, and keep only a small part of it.
        if not is_all_saved and not isinstance(module, Linear):
            return
        if threading.get_ident() == builder and parameter not in tensors:
            tensors.add(parameter)
            values += parameter.numel()
            if len(tensors) > max_tensors or values > max_values:
                raise OverflowError("they describe a far larger network")

    with register_module_parameter_registration_hook(count):
        yield
