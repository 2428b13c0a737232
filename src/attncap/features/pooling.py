"""Regions pooled from a backbone's map, in whatever boxes a source finds."""

import itertools
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attncap.config.features import PooledRegionSettings
from attncap.errors import ConfigError
from attncap.features.extractor import Extractor, Prepared, build_extractor
from attncap.features.grid import GridExtractor, cells, to_pixels
from attncap.features.network import Network
from attncap.features.store import ImageFeatures

# RoIAlign's usual 7 x 7 bins, with 2 x 2 samples in each.
_SAMPLES = 14


class PooledRegions(Extractor):
    def __init__(
        self, settings: PooledRegionSettings, device: torch.device, *detector: Network
    ) -> None:
        grid = build_extractor(settings.backbone, device)
        if not isinstance(grid, GridExtractor):
            raise ConfigError(f"regions cannot be pooled from {settings.backbone.describe()}")
        self.grid, self.count = grid, settings.count
        super().__init__(settings, device, *grid.networks, *detector)

    @staticmethod
    def fetch(settings: Any) -> None:
        type(settings.backbone).implementation.fetch(settings.backbone)

    @abstractmethod
    def find_boxes(self, batch: list[Prepared]) -> list[Tensor]:
        """Up to `count` boxes for each image, on the CPU, as shares of its width and height."""

    def find_labelled_boxes(self, batch: list[Prepared]) -> list[tuple[Tensor, list[str]]]:
        """A source that knows its boxes' classes overrides this too."""
        return [(boxes, []) for boxes in self.find_boxes(batch)]

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        maps = self.grid.maps(batch).float()
        features, found = [], self.find_labelled_boxes(batch)
        for image, own_map, (boxes, labels) in zip(batch, maps, found, strict=True):
            values = pool_boxes(own_map, boxes).half().cpu().numpy()
            in_pixels = to_pixels(boxes.numpy(), image.size)
            features.append(ImageFeatures.padded(values, in_pixels, self.count, image.size, labels))
        return features


def tiles(count: int) -> Tensor:
    """The whole image, then its tilings from coarse to fine."""
    first = [(1, 1), (2, 2), (3, 3), (4, 4), (3, 1), (1, 3)]  # 36 boxes
    tilings = itertools.chain(first, ((side, side) for side in itertools.count(5)))
    boxes = itertools.chain.from_iterable(cells(*tiling) for tiling in tilings)
    return torch.from_numpy(np.stack(list(itertools.islice(boxes, count)))).float()


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """The mean of RoIAlign's bins: a map [rows, columns, D] and boxes [N, 4] give [N, D].

    That mean is linear in the map and separable, so it is one product with a weight for each cell.
    """
    rows, columns, _ = feature_map.shape
    x1, y1, x2, y2 = boxes.unbind(1)
    weights = _axis_weights(y1, y2, rows)[:, :, None] * _axis_weights(x1, x2, columns)[:, None, :]
    return weights.flatten(1).to(feature_map.device) @ feature_map.flatten(0, 1)


def _axis_weights(start: Tensor, end: Tensor, length: int) -> Tensor:
    """[N, length]: each cell's share in the linear interpolation of evenly spread samples."""
    steps = (torch.arange(_SAMPLES) + 0.5) / _SAMPLES
    places = (start[:, None] + (end - start)[:, None] * steps) * length - 0.5
    distances = places.clamp(0, length - 1)[:, :, None] - torch.arange(length)
    return (1 - distances.abs()).clamp(min=0).mean(1)
