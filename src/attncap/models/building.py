"""Networks from settings, and from model files."""

from pathlib import Path

import torch

from attncap.config.models import DecoderSettings, Shape
from attncap.errors import InputError
from attncap.models.decoder import Decoder
from attncap.models.file import ModelFile
from attncap.models.fine_tuned import FineTuned
from attncap.util.seeding import derive_seed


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
        model = build_model(member.model, member.shape)
        if member.features.is_unfinished:
            model = FineTuned(model, member.features)
        try:
            model.load_state_dict({name: torch.from_numpy(v) for name, v in weights.items()})
        except RuntimeError as error:
            raise InputError(f"{source}: its weights do not fit its settings: {error}") from error
        models.append(model.to(device).eval())
    return models
