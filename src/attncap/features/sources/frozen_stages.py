"""What fine-tuning stores: the output of the stages that stay frozen, or else the pixels."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt, SerializeAsAny
from torch import Tensor

from attncap.config.features import GridSettings
from attncap.config.registry import register
from attncap.features.cnn_stages import StageSplit, TunedStages, into_slots, sequence
from attncap.features.extractor import Extractor, Prepared
from attncap.features.grid import cells, to_pixels
from attncap.features.network import Inputs, Network
from attncap.features.sources.timm import TimmGrid, load_backbone
from attncap.features.store import ImageFeatures


class FrozenStagesSettings(GridSettings):
    """A variant's `fine_tune` makes these; nobody writes them."""

    has_trainable_stages = True

    source: Literal["frozen_stages"] = "frozen_stages"
    backbone: SerializeAsAny[GridSettings]
    tuned_stages: PositiveInt
    from_pixels: bool = False

    def details(self) -> str:
        return f"{self.backbone.details()}(tuned={self.tuned_stages})"


@register(FrozenStagesSettings)
class FrozenStages(Extractor):
    def __init__(self, settings: FrozenStagesSettings, device: torch.device) -> None:
        model, inputs, split = _load(settings)
        self.grid = split.grid

        def forward(pixels: Tensor) -> Tensor:
            return frozen(pixels).permute(0, 2, 3, 1)

        backbone: Any = settings.backbone
        network = Network(model, forward, inputs, backbone.precision, device)
        frozen = sequence(model, split.frozen)  # only now, since freezing replaces layers
        super().__init__(settings, device, network)

    @staticmethod
    def fetch(settings: Any) -> Any:
        return TimmGrid.fetch(settings.backbone)

    @staticmethod
    def remaining_layers(settings: FrozenStagesSettings) -> TunedStages:
        model, inputs, split = _load(settings)
        return TunedStages(model, split, inputs if settings.from_pixels else None)

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        pixels, boxes = [image.pixels[0] for image in batch], cells(*self.grid)
        from_pixels = self.settings.from_pixels
        maps = torch.from_numpy(np.stack(pixels)) if from_pixels else self.networks[0](pixels)
        values = into_slots(maps.half(), len(boxes)).cpu().numpy()
        return [
            ImageFeatures(slots, to_pixels(boxes, image.size), len(slots), image.size, self.grid)
            for slots, image in zip(values, batch, strict=True)
        ]


def _load(settings: FrozenStagesSettings) -> tuple[Any, Inputs, StageSplit]:
    grid: Any = settings.backbone
    model, inputs = load_backbone(grid)
    return (
        model,
        inputs,
        StageSplit(model, grid.network, inputs.side, settings.tuned_stages, grid.pool_to),
    )
