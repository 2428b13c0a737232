"""Generating the default data set."""

from pathlib import Path

from attncap.config.data import SceneSettings
from attncap.data.scenes import write_scenes


def generate(settings: SceneSettings, output: Path) -> None:
    """Fill the folder `output` with images/, dataset_scenes.json and truth.json."""
    write_scenes(settings, output)
