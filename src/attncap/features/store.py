"""Features on disk: HDF5 shards in half precision, addressed by image id."""

import os
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from attncap.config.features import FeatureSetSettings, FeatureSettings
from attncap.data.dataset import ImageId
from attncap.errors import InputError
from attncap.util.files import atomic_path, check_format

FORMAT_VERSION = 1

_ROW_TYPES: dict[str, np.dtype[Any]] = {"values": np.dtype("<f2"), "boxes": np.dtype("<f4")}


@dataclass(frozen=True)
class ImageFeatures:
    """One image's S slots. The first `count` are real and the rest are zeros."""

    values: np.ndarray  # [S, D] float16
    boxes: np.ndarray  # [S, 4] float32: x1, y1, x2, y2 in the original image's pixels
    count: int
    size: tuple[int, int]  # the original image's width and height
    grid: tuple[int, int] | None = None  # rows and columns, if the slots are cells in row order

    @property
    def box_shares(self) -> np.ndarray:
        return (self.boxes / (*self.size, *self.size)).astype(np.float32)

    @classmethod
    def padded(
        cls, values: np.ndarray, boxes: np.ndarray, slots: int, size: tuple[int, int]
    ) -> "ImageFeatures":
        padding = ((0, slots - len(values)), (0, 0))
        values, boxes = _to_half(values), boxes.astype(np.float32)
        return cls(np.pad(values, padding), np.pad(boxes, padding), len(values), size)


def _to_half(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # an overflow is refused on writing, with the image's id
        return np.ascontiguousarray(values, dtype=_ROW_TYPES["values"])


def _all_finite(half: np.ndarray) -> bool:
    # Infinities and NaNs have every exponent bit set. np.isfinite is far slower on float16.
    return bool((half.view("<u2") & 0x7FFF).max() < 0x7C00)


def write_shard(
    path: Path,
    settings: FeatureSettings,
    items: Iterable[tuple[ImageId, ImageFeatures]],
    length: int | None = None,
) -> None:
    """Write one shard. Given their `length`, the items are streamed and never held together."""
    if length is None:
        items = list(items)
        length = len(items)
    rows: dict[str, int] = {}
    counts, sizes = np.zeros(length, np.int32), np.zeros((length, 2), np.int32)
    with atomic_path(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["settings"] = settings.model_dump_json()
        for row, (image_id, item) in enumerate(items):
            half = _to_half(item.values)
            if row == 0:
                layout = (half.shape, item.grid)
                values = file.create_dataset("values", (length, *half.shape), half.dtype)
                boxes = file.create_dataset("boxes", (length, len(half), 4), _ROW_TYPES["boxes"])
                file.attrs["grid"] = item.grid or ()
            if rows.setdefault(str(image_id), row) != row:
                raise InputError(f"{path}: image '{image_id}' is given twice")
            if (half.shape, item.grid) != layout or not 1 <= item.count <= len(half):
                raise InputError(
                    f"{path}: image '{image_id}' has {item.count} real slots in features of shape "
                    f"{half.shape}; it needs one or more, in the first image's shape {layout[0]}"
                )
            if not (_all_finite(half) and np.isfinite(item.boxes).all()):
                raise InputError(
                    f"{path}: image '{image_id}' has features that are not finite in half "
                    "precision; if a network made them, try `precision: fp32`"
                )
            values[row], boxes[row] = half, item.boxes
            counts[row], sizes[row] = item.count, item.size
        if len(rows) != length:
            raise ValueError(f"{path}: {length} images were announced, but {len(rows)} came")
        file.create_dataset("ids", data=list(rows), shape=(length,), dtype=h5py.string_dtype())
        file["counts"], file["sizes"] = counts, sizes


class _Shard:
    """One file's index. Rows are read by their byte offsets, with no HDF5 handle left open.

    That is safe across forks and threads, and what is cached belongs to the kernel.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(path).absolute()
        self._descriptor: int | None = None
        try:
            with h5py.File(path, "r", locking=False) as file:
                version = file.attrs.get("format_version")
                version = int(version) if isinstance(version, np.integer) else None
                check_format(path, "features", version, FORMAT_VERSION)
                self.settings = FeatureSetSettings.model_validate_json(file.attrs["settings"])
                self.ids: list[str] = file["ids"].asstr()[:].tolist()
                self.counts, self.sizes = file["counts"][:], file["sizes"][:]
                if self.ids:
                    self.shape: tuple[int, int] = file["values"].shape[1:]
                    self.grid = tuple(file.attrs["grid"].tolist()) or None
                    self.offsets = {name: _offset(file[name]) for name in _ROW_TYPES}
        except FileNotFoundError as error:
            raise InputError(f"{path}: no such features file") from error
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{path}: not a readable attncap features file ({error})") from error

    def read_into(self, target: np.ndarray, name: str, row: int) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
        start = self.offsets[name] + row * target.nbytes
        if os.preadv(self._descriptor, [target.data], start) != target.nbytes:
            raise InputError(f"{self.path}: cut short at image '{self.ids[row]}'")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_descriptor": None}


def _offset(dataset: h5py.Dataset) -> int:
    offset = dataset.id.get_offset()
    if offset is None or dataset.dtype != _ROW_TYPES[dataset.name.lstrip("/")]:
        raise ValueError(f"{dataset.name} was chunked, compressed or converted")
    return int(offset)


class FeatureStore:
    """The shards of one feature set. It can be pickled, forked and read from several threads."""

    def __init__(self, shards: Sequence[Path]) -> None:
        if not shards:
            raise InputError("a feature set needs at least one file")
        opened = [_Shard(path) for path in shards]
        self.settings: FeatureSettings = opened[0].settings
        self._folder = opened[0].path.parent
        self._places: dict[str, tuple[_Shard, int]] = {}
        filled = [shard for shard in opened if shard.ids]
        self.slots, self.width = filled[0].shape if filled else (0, 0)
        self.grid: tuple[int, int] | None = filled[0].grid if filled else None
        for shard in opened:
            if shard.settings != self.settings:
                ours, theirs = self.settings.model_dump(), shard.settings.model_dump()
                keys = ", ".join(key for key in ours if ours[key] != theirs.get(key))
                raise InputError(
                    f"{shard.path} and {opened[0].path} were made with different settings: {keys}"
                )
            if shard.ids and (shard.shape, shard.grid) != (filled[0].shape, self.grid):
                raise InputError(f"{shard.path} and {filled[0].path} hold different shapes")
            for row, image_id in enumerate(shard.ids):
                if image_id in self._places:
                    other = self._places[image_id][0].path
                    raise InputError(f"image '{image_id}' is in both {other} and {shard.path}")
                self._places[image_id] = (shard, row)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, image_id: ImageId) -> bool:
        return str(image_id) in self._places

    def read(self, ids: Sequence[ImageId]) -> tuple[np.ndarray, np.ndarray]:
        """Values [B, S, D] in float16 and counts of real slots [B], in the order of `ids`."""
        values = np.empty((len(ids), self.slots, self.width), _ROW_TYPES["values"])
        counts = np.empty(len(ids), np.int64)
        for index, image_id in enumerate(ids):
            shard, row = self._place(image_id)
            shard.read_into(values[index], "values", row)
            counts[index] = shard.counts[row]
        return values, counts

    def get(self, image_id: ImageId) -> ImageFeatures:
        values, counts = self.read([image_id])
        shard, row = self._place(image_id)
        boxes = np.empty((self.slots, 4), _ROW_TYPES["boxes"])
        shard.read_into(boxes, "boxes", row)
        width, height = shard.sizes[row].tolist()
        return ImageFeatures(values[0], boxes, int(counts[0]), (width, height), self.grid)

    def _place(self, image_id: ImageId) -> tuple[_Shard, int]:
        try:
            return self._places[str(image_id)]
        except KeyError:
            raise InputError(f"{self._folder}: no features for image '{image_id}'") from None


@dataclass(frozen=True)
class MemoryStore:
    """Features that were just extracted, addressed by position."""

    settings: FeatureSettings
    images: Sequence[ImageFeatures]

    def read(self, ids: Sequence[ImageId]) -> tuple[np.ndarray, np.ndarray]:
        images = list(map(self.get, ids))
        return np.stack([one.values for one in images]), np.array([one.count for one in images])

    def get(self, image_id: ImageId) -> ImageFeatures:
        return self.images[int(image_id)]
