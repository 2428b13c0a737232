"""Settings of each kind of feature. A model file carries them, to caption new photos."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from attncap.config.base import Precision, Settings


class GridSettings(Settings):
    kind: Literal["grid"] = "grid"
    source: Literal["timm", "transformers"] = "timm"
    network: str = "resnet50.a1_in1k"
    image_size: PositiveInt = 224
    pool_to: PositiveInt | None = None
    precision: Precision = "auto"


class RegionSettings(Settings):
    kind: Literal["regions"] = "regions"
    source: Literal["detr", "fixed_boxes", "detectron2", "imported"] = "detr"
    count: PositiveInt = 36
    # The grid that `detr` and `fixed_boxes` pool from. In a config it is a feature set's name.
    backbone: GridSettings | None = None
    detector: str | None = None
    detector_size: PositiveInt | None = None
    files: list[Path] = Field(default_factory=list)
    precision: Precision = "auto"


class SaliencySettings(Settings):
    kind: Literal["saliency"] = "saliency"
    source: Literal["dino", "folder"] = "dino"
    network: str = "facebook/dinov2-small"
    image_size: PositiveInt = 224
    folder: Path | None = None
    precision: Precision = "auto"


FeatureSettings = Annotated[
    GridSettings | RegionSettings | SaliencySettings, Field(discriminator="kind")
]
