"""What fine-tuning stores: the output of the stages that stay frozen, or else the pixels."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt, SerializeAsAny
from torch import Tensor

from attncap.config.features import GridSettings
from attncap.config.registry import register
from attncap.features.cnn_stages import Cut, TunedStages, into_slots, sequence
from attncap.features.extractor import Extractor, Prepared
from attncap.features.grid import cells, to_pixels
from attncap.features.network import Inputs, Network
from attncap.features.sources.timm import TimmGrid, load_backbone
from attncap.features.store import ImageFeatures


class FrozenStagesSettings(GridSettings):
    """A variant's `fine_tune` makes these; nobody writes them."""

    is_unfinished = True

    source: Literal["frozen_stages"] = "frozen_stages"
    backbone: SerializeAsAny[GridSettings]
    tuned_stages: PositiveInt
    from_pixels: bool = False

    def details(self) -> str:
        return f"{self.backbone.details()}(tuned={self.tuned_stages})"


@register(FrozenStagesSettings)
class FrozenStages(Extractor):
    def __init__(self, settings: FrozenStagesSettings, device: torch.device) -> None:
        model, inputs, cut = _load(settings)
        self.grid = cut.grid

        def forward(pixels: Tensor) -> Tensor:
            return frozen(pixels).permute(0, 2, 3, 1)

        backbone: Any = settings.backbone
        network = Network(model, forward, inputs, backbone.precision, device)
        frozen = sequence(model, cut.frozen)  # only now, since freezing replaces layers
        super().__init__(settings, device, network)

    @staticmethod
    def fetch(settings: Any) -> Any:
        return TimmGrid.fetch(settings.backbone)

    @staticmethod
    def remaining_layers(settings: FrozenStagesSettings) -> TunedStages:
        model, inputs, cut = _load(settings)
        return TunedStages(model, cut, inputs if settings.from_pixels else None)

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        pixels, boxes = [image.pixels[0] for image in batch], cells(*self.grid)
        as_they_are = self.settings.from_pixels
        maps = torch.from_numpy(np.stack(pixels)) if as_they_are else self.networks[0](pixels)
        values = into_slots(maps.half(), len(boxes)).cpu().numpy()
        return [
            ImageFeatures(own, to_pixels(boxes, image.size), len(own), image.size, self.grid)
            for own, image in zip(values, batch, strict=True)
        ]


def _load(settings: FrozenStagesSettings) -> tuple[Any, Inputs, Cut]:
    own: Any = settings.backbone
    model, inputs = load_backbone(own)
    return model, inputs, Cut(model, own.network, inputs.side, settings.tuned_stages, own.pool_to)
