"""Saliency from a self-supervised network: where its class token looks in the last layer."""

from typing import Any, Literal

import torch
from torch import Tensor

from attncap.config.base import Precision
from attncap.config.features import SaliencySettings, Side, Text, short_name
from attncap.config.registry import register
from attncap.errors import ConfigError
from attncap.features.backbones import load_transformers, patch_grid, position_options
from attncap.features.extractor import Extractor, Prepared
from attncap.features.hub import transformers_folder
from attncap.features.network import Network
from attncap.features.store import ImageFeatures, map_features


class DinoSettings(SaliencySettings):
    source: Literal["dino"] = "dino"
    network: Text = "facebook/dinov2-small"
    image_size: Side = 224
    precision: Precision = "auto"

    def details(self) -> str:
        return f"{short_name(self.network)}@{self.image_size}"


@register(DinoSettings)
class DinoSaliency(Extractor):
    def __init__(self, settings: DinoSettings, device: torch.device) -> None:
        import transformers

        model, inputs = load_transformers(
            settings.network, settings.image_size, attn_implementation="eager"
        )
        if not any("cls_token" in n or "class_embedding" in n for n, _ in model.named_parameters()):
            raise ConfigError(f"`network` '{settings.network}' has no class token to give saliency")
        # A network that cannot take this stays eager, which gives every token's weights.
        transformers.AttentionInterface.register("class_token", _attend)
        model.set_attn_implementation("class_token")
        if mlps := [name for name, _ in model.named_modules() if name.endswith(".mlp")]:
            model.set_submodule(mlps[-1], torch.nn.Identity())  # it comes after the last attention
        options = position_options(model, settings.image_size)

        def forward(pixels: Tensor) -> Tensor:
            last = model(pixel_values=pixels, output_attentions=True, **options).attentions[-1]
            return patch_grid(last[:, :, 0].float().mean(1))  # the class token's row, over heads

        self.network = Network(model, forward, inputs, settings.precision, device)
        super().__init__(settings, device, self.network)

    @staticmethod
    def fetch(settings: DinoSettings) -> None:
        transformers_folder(settings.network)

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        maps = self.network([image.pixels[0] for image in batch]).cpu().numpy()
        return [map_features(m, image.size) for m, image in zip(maps, batch, strict=True)]


def _attend(
    _: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor]:
    """Fused attention gives no weights, so the class token's alone are computed beside it."""
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    output = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    scores = scale * (q[:, :, :1] @ k.mT).float()
    if mask is not None:
        scores = scores + mask[:, :, :1]
    return output.transpose(1, 2).contiguous(), scores.softmax(3)
