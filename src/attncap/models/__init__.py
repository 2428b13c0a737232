"""The captioning models: one file for each family, behind the interface in `decoder`."""

import importlib

import torch

from attncap.config.models import DecoderSettings, Shape
from attncap.models.decoder import Decoder, Features, Output
from attncap.seeding import derive_seed

__all__ = ["Decoder", "Features", "Output", "Shape", "build_model"]


def build_model(settings: DecoderSettings, shape: Shape, seed: int = 0) -> Decoder:
    """Each layer's weights depend on the seed and its name alone, so ablations start alike."""
    family = importlib.import_module(f"attncap.models.{settings.family}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Decoder = family.MODEL(settings, shape)
        # Children first, so that a parent may adjust what they drew.
        for name, layer in reversed(list(model.named_modules())):
            if callable(reset := getattr(layer, "reset_parameters", None)):
                torch.default_generator.manual_seed(derive_seed(seed, name))
                reset()
    return model
