"""The same boxes for every image: tilings from coarse to fine."""

from typing import Literal

from attncap.config.features import PooledRegionSettings
from attncap.config.registry import register
from attncap.features.pooling import pooled_regions, tiles
from attncap.features.store import ImageFeatures


class FixedBoxSettings(PooledRegionSettings):
    source: Literal["fixed_boxes"] = "fixed_boxes"

    def details(self) -> str:
        return f"fixed_boxes@{self.count}/{self.backbone.details()}"


@register(FixedBoxSettings)
def fixed_boxes(settings: FixedBoxSettings, backbone: ImageFeatures) -> ImageFeatures:
    return pooled_regions(backbone, tiles(settings.count), settings.count)
