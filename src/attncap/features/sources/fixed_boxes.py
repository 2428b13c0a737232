"""The same boxes for every image: tilings from coarse to fine."""

from typing import Literal

import torch
from torch import Tensor

from attncap.config.features import PooledRegionSettings
from attncap.config.registry import register
from attncap.features.extractor import Prepared
from attncap.features.pooling import PooledRegions, tiles


class FixedBoxSettings(PooledRegionSettings):
    source: Literal["fixed_boxes"] = "fixed_boxes"

    def details(self) -> str:
        return f"fixed_boxes@{self.count}/{self.backbone.details()}"


@register(FixedBoxSettings)
class FixedBoxes(PooledRegions):
    def __init__(self, settings: FixedBoxSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.boxes = tiles(self.count)

    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        return [self.boxes] * len(batch)
