"""From a model file to networks that can decode."""

from pathlib import Path

import torch

from attncap.errors import InputError
from attncap.model_file import ModelFile
from attncap.models import Decoder, build_model


def load_decoders(file: ModelFile, device: torch.device, source: Path) -> list[Decoder]:
    models = []
    for member, weights in zip(file.header.members, file.weights, strict=True):
        model = build_model(member.model, member.shape)
        try:
            model.load_state_dict({name: torch.from_numpy(v) for name, v in weights.items()})
        except RuntimeError as error:
            raise InputError(f"{source}: its weights do not fit its settings: {error}") from error
        models.append(model.to(device).eval())
    return models
