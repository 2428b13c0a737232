"""Regions pooled from a backbone's map, in whatever boxes a source finds."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from attncap.errors import ConfigError
from attncap.features.grid import cells, to_pixels
from attncap.features.store import ImageFeatures

# RoIAlign's usual 7 x 7 bins, with 2 x 2 samples in each.
_SAMPLES = 14


def pooled_regions(
    backbone: ImageFeatures, boxes: Tensor, slots: int, labels: Sequence[str] = ()
) -> ImageFeatures:
    """`boxes` are shares of the image's width and height."""
    values = pool_boxes(as_map(backbone), boxes).half().numpy()
    in_pixels = to_pixels(boxes.numpy(), backbone.size)
    return ImageFeatures.padded(values, in_pixels, slots, backbone.size, labels)


def as_map(backbone: ImageFeatures) -> Tensor:
    """[rows, columns, D]"""
    if backbone.grid is None:
        raise ConfigError("a `backbone` must give slots that are the cells of a grid")
    return torch.from_numpy(backbone.values).float().unflatten(0, backbone.grid)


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
    return weights.flatten(1) @ feature_map.flatten(0, 1)


def _axis_weights(start: Tensor, end: Tensor, length: int) -> Tensor:
    """[N, length]: each cell's share in the linear interpolation of evenly spread samples."""
    steps = (torch.arange(_SAMPLES) + 0.5) / _SAMPLES
    places = (start[:, None] + (end - start)[:, None] * steps) * length - 0.5
    distances = places.clamp(0, length - 1)[:, :, None] - torch.arange(length)
    return (1 - distances.abs()).clamp(min=0).mean(1)
