"""Grids from the vision networks of transformers."""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from attncap.config.features import BackboneSettings
from attncap.config.registry import register
from attncap.features.backbones import load_transformers, patch_grid, position_options
from attncap.features.grid import GridExtractor
from attncap.features.hub import transformers_folder
from attncap.features.network import Network


class TransformersSettings(BackboneSettings):
    source: Literal["transformers"] = "transformers"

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

        def forward(pixels: Tensor) -> Tensor:
            output = model(pixel_values=pixels, **options).last_hidden_state
            return patch_grid(output) if output.ndim == 3 else output.permute(0, 2, 3, 1)

        super().__init__(
            settings, device, Network(model, forward, inputs, settings.precision, device)
        )

    @staticmethod
    def fetch(settings: TransformersSettings) -> None:
        transformers_folder(settings.network)
