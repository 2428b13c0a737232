"""Grids from the vision networks of transformers."""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from attncap.config.base import Precision
from attncap.config.features import BackboneSettings
from attncap.config.registry import register
from attncap.errors import ConfigError
from attncap.features import int8
from attncap.features.backbones import load_transformers, patch_grid, position_options
from attncap.features.grid import GridExtractor
from attncap.features.hub import transformers_folder
from attncap.features.network import Network


class TransformersSettings(BackboneSettings):
    source: Literal["transformers"] = "transformers"
    precision: Precision | Literal["int8"] = "auto"  # type: ignore[assignment]
    with_embedding: bool = False  # each cell also holds the network's vector for the whole image

    def details(self) -> str:
        return super().details() + ("+embedding" if self.with_embedding else "")

    @model_validator(mode="after")
    def _not_the_presets_network(self) -> Self:
        if self.network == "resnet50.a1_in1k":
            raise ValueError("this source needs its own `network`, such as facebook/dinov2-small")
        return self


@register(TransformersSettings)
class TransformersGrid(GridExtractor):
    def __init__(self, settings: TransformersSettings, device: torch.device) -> None:
        model, inputs = load_transformers(settings.network, settings.image_size)
        options = position_options(model, settings.image_size)
        if hasattr(model, "use_head") and not settings.with_embedding:  # SigLIP's pooling
            model.use_head = False

        def forward(pixels: Tensor) -> Tensor:
            output = model(pixel_values=pixels, **options)
            last = output.last_hidden_state
            maps = patch_grid(last) if last.ndim == 3 else last.permute(0, 2, 3, 1)
            if not settings.with_embedding:
                return maps
            if getattr(output, "pooler_output", None) is None:
                raise ConfigError(f"'{settings.network}' has no embedding for `with_embedding`")
            return _append_embedding(maps, output.pooler_output.flatten(1))

        quantised = settings.precision == "int8" and int8.is_fast(device)
        precision: Precision = "auto" if settings.precision == "int8" else settings.precision
        if quantised:
            int8.quantise_linears(model)
        network = Network(model, forward, inputs, "fp32" if quantised else precision, device)
        super().__init__(settings, device, network)
        if quantised:
            self.batch_size = 4

    @staticmethod
    def fetch(settings: TransformersSettings) -> None:
        transformers_folder(settings.network)


def _append_embedding(maps: Tensor, embedding: Tensor) -> Tensor:
    """Each is normalised, since their scales have nothing to do with each other."""
    maps, embedding = (torch.layer_norm(x.float(), x.shape[-1:]) for x in (maps, embedding))
    return torch.cat([maps, embedding[:, None, None].expand(*maps.shape[:3], -1)], 3)
