"""Settings of the data set and of where it comes from."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from attncap.config.base import Settings, Share


class SceneSettings(Settings):
    train: PositiveInt = 1500
    val: PositiveInt = 100
    test: PositiveInt = 200
    image_size: PositiveInt = 128
    seed: NonNegativeInt = 0


class SplitSettings(Settings):
    """For caption files that give no splits."""

    val: Share = 0.1
    test: Share = 0.1
    at_most: PositiveInt = 5000
    seed: NonNegativeInt = 0


class DatasetSettings(Settings):
    name: Literal["scenes", "flickr8k", "flickr30k", "coco", "custom"] = "scenes"
    # A local copy: a folder with the images and perhaps Karpathy's file, or each by itself.
    folder: Path | None = None
    images: Path | None = None
    captions: Path | None = None
    skip_bad_images: bool = False
    splits: SplitSettings = SplitSettings()
    scenes: SceneSettings = SceneSettings()
