"""Saliency maps from a folder that any predictor wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from attncap.config.features import MatchBy, SaliencySettings
from attncap.config.registry import register
from attncap.data.dataset import Dataset, Example, ImageId
from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.features.reading import ExampleNames, require_all
from attncap.features.store import ImageFeatures, map_features

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".npy"}


class FolderSettings(SaliencySettings):
    reads_files = True

    source: Literal["folder"] = "folder"
    folder: Path
    match_by: MatchBy = "auto"

    def details(self) -> str:
        return f"folder:{self.folder.name}"

    def inputs(self) -> list[Path]:
        return [self.folder.expanduser()]


@register(FolderSettings)
def read_maps(
    settings: FolderSettings, examples: Sequence[Example], dataset: Dataset
) -> Iterator[tuple[ImageId, ImageFeatures]]:
    """The maps of `examples`. A map that any image of the data set lacks is named first."""
    if not (folder := settings.folder.expanduser()).is_dir():
        raise InputError(f"{folder}: no such folder of saliency maps")
    names = ExampleNames(dataset.examples, settings.match_by)
    paths: dict[ImageId, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in _SUFFIXES:
            continue
        example = names.find(path.relative_to(folder).with_suffix("").as_posix(), str(path))
        if example and paths.setdefault(example.id, path) != path:
            raise InputError(f"{paths[example.id]} and {path} are both maps of {example.file}")
    require_all(dataset.examples, paths, f"{folder}: no saliency map")
    for example in examples:
        size = load_image(dataset.image_path(example)).size
        yield example.id, map_features(_read_map(paths[example.id]), size)


def _read_map(path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        return np.asarray(load_image(path).convert("L"))
    try:
        values = np.load(path, allow_pickle=False).astype(np.float32).squeeze()
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path}: not a NumPy array of numbers ({error})") from error
    if values.ndim != 2 or not values.size or not np.isfinite(values).all() or values.min() < 0:
        raise InputError(f"{path}: a saliency map has two axes and finite values of 0 or more")
    return values
