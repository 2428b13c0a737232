"""Reading another tool's feature files: matching their names to images, and loading arrays."""

import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attncap.config.features import MatchBy
from attncap.data.dataset import Example
from attncap.data.names import ImageNames, without_suffix
from attncap.errors import InputError
from attncap.util.text import some

SUFFIXES = (".npy", ".npz")

_VALUES = ("feat", "features", "feature", "feats", "x")
_BOXES = ("boxes", "bbox", "box")
_OSCAR_GEOMETRY = 6


class ExampleNames:
    def __init__(self, examples: Sequence[Example], match_by: MatchBy = "auto") -> None:
        self._examples = examples
        part = {"auto": slice(2), "id": slice(1), "file": slice(1, 2)}[match_by]
        self._names = ImageNames((str(example.id), example.file)[part] for example in examples)

    def find(self, name: str, where: str) -> Example | None:
        # The other tool may have read a copy of the image in another format.
        found = self._names.find(name) or self._names.find(without_suffix(name))
        matches = [self._examples[index] for index in found]
        if len(matches) > 1:
            both = " or ".join(f"{match.file} (id {match.id})" for match in matches[:2])
            raise InputError(
                f"{where}: '{name}' could mean {both}; set `match_by` to id or file, "
                "or name it by its path in the image folder"
            )
        return matches[0] if matches else None


def require_all(examples: Sequence[Example], found: Collection[object], problem: str) -> None:
    """Refuse a source that leaves out images, naming them."""
    if missing := [example.file for example in examples if example.id not in found]:
        count = f"{len(missing)} of {len(examples)}"
        raise InputError(f"{problem} for {count} images: {some(missing, 20)}")


@dataclass(frozen=True)
class Regions:
    values: np.ndarray  # [N, D]
    boxes: np.ndarray | None = None  # [N, 4]: x1, y1, x2, y2
    size: tuple[int, int] | None = None  # (1, 1) if the boxes are shares of the image


def load_regions(paths: list[Path]) -> Regions:
    """From an image's one file, or its two where the boxes have a folder of their own."""
    found = sorted(map(_load, paths), key=lambda regions: regions.values.shape[1] == 4)
    if len(found) == 1:
        return found[0]
    if [regions.values.shape[1] == 4 for regions in found] != [False, True]:
        raise ValueError("more than one file holds this image's features")
    return Regions(found[0].values, found[1].values, found[0].size)


def _load(path: Path) -> Regions:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return Regions(_rows(stored))
            keys = list(stored) if len(stored) == 1 else [k for k in _VALUES if k in stored]
            if not keys:
                raise ValueError(f"it holds {some(stored)}, and none of {', '.join(_VALUES)}")
            boxes = next((_rows(stored[k]) for k in _BOXES if k in stored and k != keys[0]), None)
            size = None
            if "image_w" in stored and "image_h" in stored:
                size = int(stored["image_w"].item()), int(stored["image_h"].item())
            return Regions(_rows(stored[keys[0]]), boxes, size)
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"no NumPy array of features ({error})") from error


def _rows(array: np.ndarray) -> np.ndarray:
    """The last axis holds the values: a vector is one region, and a grid is one for each cell."""
    if not array.ndim or not array.size or not np.isfinite(array).all():
        raise ValueError("it is empty or not finite")
    return array.reshape(-1, array.shape[-1]).astype(np.float32)


def oscar_regions(values: np.ndarray) -> Regions:
    """Oscar's rows end in x1, y1, x2, y2, width and height, as shares of the image."""
    if values.shape[1] > _OSCAR_GEOMETRY:
        boxes, sides = np.split(values[:, -_OSCAR_GEOMETRY:], [4], axis=1)
        extent = boxes[:, 2:] - boxes[:, :2]
        if extent.any() and np.allclose(np.sort(extent), np.sort(sides), atol=0.02):
            return Regions(values, boxes.clip(0, 1), (1, 1))
    return Regions(values)
