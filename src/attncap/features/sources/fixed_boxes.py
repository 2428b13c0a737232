"""The same boxes for every image: tilings from coarse to fine."""

import itertools
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from attncap.config.features import PooledRegionSettings
from attncap.config.registry import register
from attncap.features.extractor import Prepared
from attncap.features.grid import cells
from attncap.features.pooling import PooledRegions


class FixedBoxSettings(PooledRegionSettings):
    source: Literal["fixed_boxes"] = "fixed_boxes"

    def details(self) -> str:
        return f"fixed_boxes@{self.count}/{self.backbone.details()}"


@register(FixedBoxSettings)
class FixedBoxes(PooledRegions):
    def __init__(self, settings: FixedBoxSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        first = [(1, 1), (2, 2), (3, 3), (4, 4), (3, 1), (1, 3)]  # 36 boxes
        tilings = itertools.chain(first, ((side, side) for side in itertools.count(5)))
        boxes = itertools.chain.from_iterable(cells(*tiling) for tiling in tilings)
        self.boxes = torch.from_numpy(np.stack(list(itertools.islice(boxes, self.count)))).float()

    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        return [self.boxes] * len(batch)
