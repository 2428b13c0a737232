"""Networks from settings, and from model files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from attncap.config.models import DecoderSettings, Shape
from attncap.errors import InputError
from attncap.models.decoder import Decoder
from attncap.models.file import ModelFile
from attncap.models.fine_tuned import FineTuned
from attncap.util.digests import derive_seed


def build_model(settings: DecoderSettings, shape: Shape, seed: int = 0) -> Decoder:
    """Each layer's weights depend on the seed and its name alone, so ablations start alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Decoder = type(settings).implementation(settings, shape)
        # Children first, so that a parent may adjust what they drew.
        for name, layer in reversed(list(model.named_modules())):
            if callable(reset := getattr(layer, "reset_parameters", None)):
                torch.default_generator.manual_seed(derive_seed(seed, name))
                reset()
    return model


def load_decoders(file: ModelFile, device: torch.device, source: Path) -> list[Decoder]:
    models = []
    for member, weights in zip(file.header.members, file.weights, strict=True):
        try:
            with _size_limit(weights):
                model = build_model(member.model, member.shape)
            if member.features.has_trainable_stages:
                model = FineTuned(model, member.features)
            model.load_state_dict({name: torch.from_numpy(v) for name, v in weights.items()})
        except (RuntimeError, TypeError, OverflowError, MemoryError) as error:
            cause = " ".join(str(error).split())[:500]
            raise InputError(f"{source}: its weights do not fit its settings: {cause}") from error
        models.append(model.to(device).eval())
    return models


@contextmanager
def _size_limit(weights: dict[str, np.ndarray]) -> Iterator[None]:
    """Stop building a network that outgrows these weights, before its memory is touched."""
    # The slack is for layers that a family builds and then replaces or ties.
    max_tensors = 4 * len(weights) + 100
    max_values = 4 * sum(value.size for value in weights.values()) + 1_000_000
    builder, tensors, values = threading.get_ident(), set(), 0

    def count(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        nonlocal values
        if threading.get_ident() == builder and parameter not in tensors:
            tensors.add(parameter)
            values += parameter.numel()
            if len(tensors) > max_tensors or values > max_values:
                raise OverflowError("they describe a far larger network")

    with register_module_parameter_registration_hook(count):
        yield
