"""A coarser grid from a stored one, so that it shares a backbone's pass with finer regions."""

from typing import Annotated, Literal

import torch
from pydantic import Field

from attncap.config.features import DerivedSettings, GridSettings
from attncap.config.registry import register
from attncap.features.grid import average_to, cells, to_pixels
from attncap.features.pooling import as_map
from attncap.features.store import ImageFeatures


class PooledGridSettings(GridSettings, DerivedSettings):
    source: Literal["pooled"] = "pooled"
    pool_to: Annotated[int, Field(gt=0, le=256)]

    def details(self) -> str:
        return f"{self.backbone.details()}:{self.pool_to}x{self.pool_to}"


@register(PooledGridSettings)
def pooled_grid(settings: PooledGridSettings, backbone: ImageFeatures) -> ImageFeatures:
    side, size = settings.pool_to, backbone.size
    (coarse,) = average_to(as_map(backbone)[None], side, settings.backbone.details())
    values = coarse.to(torch.float16).flatten(0, 1).contiguous().numpy()
    return ImageFeatures(values, to_pixels(cells(side, side), size), side**2, size, (side, side))
