"""Saliency from a self-supervised network: where its class token looks in the last layer."""

import torch
from torch import Tensor

from attncap.config.features import SaliencySettings
from attncap.errors import ConfigError
from attncap.features.backbones import load_transformers, patch_grid, position_options
from attncap.features.batching import Extractor, Prepared
from attncap.features.maps import map_features
from attncap.features.network import Network
from attncap.features.store import ImageFeatures


class DinoSaliency(Extractor):
    def __init__(self, settings: SaliencySettings, device: torch.device) -> None:
        # The fused attention kernels do not give their weights.
        model, inputs = load_transformers(
            settings.network, settings.image_size, attn_implementation="eager"
        )
        if not any("cls_token" in n or "class_embedding" in n for n, _ in model.named_parameters()):
            raise ConfigError(f"`network` '{settings.network}' has no class token to give saliency")
        options = position_options(model, settings.image_size)

        def forward(pixels: Tensor) -> Tensor:
            last = model(pixel_values=pixels, output_attentions=True, **options).attentions[-1]
            return patch_grid(last[:, :, 0].float().mean(1))  # the class token's row, over heads

        self.network = Network(model, forward, inputs, settings.precision, device)
        super().__init__(device, [self.network])

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        maps = self.network([image.pixels[0] for image in batch]).cpu().numpy()
        return [map_features(own, image.size) for own, image in zip(maps, batch, strict=True)]
