"""A backbone's map as a grid of slots."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from attncap.errors import ConfigError
from attncap.features.extractor import Extractor, Prepared
from attncap.features.store import ImageFeatures


class GridExtractor(Extractor):
    """Its one network gives a map [B, rows, columns, D]."""

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        maps = self.networks[0]([image.pixels[0] for image in batch])
        if side := self.settings.pool_to:
            name = f"'{self.settings.network}' at `image_size` {self.settings.image_size}"
            maps = average_to(maps, side, name)
        _, rows, columns, _ = maps.shape
        values = maps.half().flatten(1, 2).contiguous().cpu().numpy()
        boxes = cells(rows, columns)
        return [
            ImageFeatures(
                slots, to_pixels(boxes, image.size), len(slots), image.size, (rows, columns)
            )
            for slots, image in zip(values, batch, strict=True)
        ]


def average_to(maps: Tensor, side: int, name: str) -> Tensor:
    """[B, rows, columns, D] to [B, side, side, D]."""
    _, rows, columns, _ = maps.shape
    if side > rows:
        raise ConfigError(f"`pool_to` is {side}, but {name} gives only {rows} x {columns} cells")
    pooled = functional.adaptive_avg_pool2d(maps.float().permute(0, 3, 1, 2), side)
    return pooled.permute(0, 2, 3, 1)


def cells(rows: int, columns: int) -> np.ndarray:
    """The boxes of a grid in row order, as shares of the image's width and height."""
    y, x = np.divmod(np.arange(rows * columns), columns)
    return np.stack([x / columns, y / rows, (x + 1) / columns, (y + 1) / rows], axis=1)


def to_pixels(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return (boxes * np.tile(size, 2)).astype(np.float32)
