"""Features on disk: HDF5 shards in half precision, addressed by image id.

A shard holds its rows itself (format 1), or names the packs that hold them (format 2).
"""

import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from attncap.config.features import FeatureSetSettings, FeatureSettings, Weights
from attncap.data.dataset import ImageId
from attncap.errors import InputError
from attncap.util.files import atomic_path, check_format

FORMAT_VERSION = 2
PACK_SUFFIX = ".pack"
SALIENCY_SIDE = 64

_ROW_TYPES: dict[str, np.dtype[Any]] = {"values": np.dtype("<f2"), "boxes": np.dtype("<f4")}


@dataclass(frozen=True)
class ImageFeatures:
    """One image's S slots. The first `count` are real and the rest are zeros."""

    values: np.ndarray  # [S, D] float16
    boxes: np.ndarray  # [S, 4] float32: x1, y1, x2, y2 in the original image's pixels
    count: int
    size: tuple[int, int]  # the original image's width and height
    grid: tuple[int, int] | None = None  # rows and columns, if the slots are cells in row order
    labels: tuple[str, ...] = ()  # each real slot's class, if a detector gave them

    @property
    def box_shares(self) -> np.ndarray:
        return (self.boxes / (*self.size, *self.size)).astype(np.float32)

    @classmethod
    def padded(
        cls,
        values: np.ndarray,
        boxes: np.ndarray,
        slots: int,
        size: tuple[int, int],
        labels: Sequence[str] = (),
    ) -> "ImageFeatures":
        padding = ((0, slots - len(values)), (0, 0))
        values, boxes = _to_half(values), boxes.astype(np.float32)
        count, values, boxes = len(values), np.pad(values, padding), np.pad(boxes, padding)
        return cls(values, boxes, count, size, labels=tuple(labels))


def _to_half(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # an overflow is refused on writing, with the image's id
        return np.ascontiguousarray(values, dtype=_ROW_TYPES["values"])


def _all_finite(half: np.ndarray) -> bool:
    # Infinities and NaNs have every exponent bit set. np.isfinite is far slower on float16.
    return bool((half.view("<u2") & 0x7FFF).max() < 0x7C00)


@contextmanager
def _writing(
    path: Path, version: int, settings: FeatureSettings, weights: Weights | None
) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    with _new_hdf5(path) as (file, check_writes):
        file.attrs["format_version"] = version
        file.attrs["settings"] = settings.model_dump_json()
        if weights:
            file.attrs["weights"] = weights.model_dump_json()
        yield file, check_writes


def write_index(
    path: Path,
    settings: FeatureSettings,
    weights: Weights | None,
    places: Mapping[ImageId, tuple[Path, int]],
) -> None:
    """Write a shard that points to each image's pack and row, by paths that survive a move."""
    packs = {pack: n for n, pack in enumerate(dict.fromkeys(pack for pack, _ in places.values()))}
    names = [os.path.relpath(pack.resolve(), path.parent.resolve()) for pack in packs]
    with _writing(path, 2, settings, weights) as (file, _):
        for name, texts in {"ids": list(map(str, places)), "packs": names}.items():
            file.create_dataset(name, data=texts, shape=(len(texts),), dtype=h5py.string_dtype())
        file["rows"] = np.array([(packs[pack], row) for pack, row in places.values()], np.int32)


def write_shard(
    path: Path,
    settings: FeatureSettings,
    items: Iterable[tuple[ImageId, ImageFeatures]],
    length: int | None = None,
    weights: Weights | None = None,
) -> None:
    """Write one shard. Given their `length`, the items are streamed and never held together."""
    if length is None:
        items = list(items)
        length = len(items)
    rows: dict[str, int] = {}
    labels: list[str] = []
    counts, sizes = np.zeros(length, np.int32), np.zeros((length, 2), np.int32)
    with _writing(path, 1, settings, weights) as (file, check_writes):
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
            labels.append("\n".join(item.labels))
            check_writes()
        if len(rows) != length:
            raise ValueError(f"{path}: {length} images were announced, but {len(rows)} came")
        file.create_dataset("ids", data=list(rows), shape=(length,), dtype=h5py.string_dtype())
        file["counts"], file["sizes"] = counts, sizes
        if any(labels):
            file.create_dataset("labels", data=labels, dtype=h5py.string_dtype())


class Shard:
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
                weights = file.attrs.get("weights")
                self.weights = Weights.model_validate_json(weights) if weights else None
                self.packs: list[Path] = []
                if "packs" in file:
                    folder = self.path.parent.resolve()
                    self.packs = [(folder / name).resolve() for name in file["packs"].asstr()[:]]
                    self.rows: list[list[int]] = file["rows"][:].tolist()
                    return
                self.counts, self.sizes = file["counts"][:], file["sizes"][:]
                self.labels = file["labels"].asstr()[:].tolist() if "labels" in file else None
                if self.ids:
                    self.shape: tuple[int, int] = file["values"].shape[1:]
                    self.grid = tuple(file.attrs["grid"].tolist()) or None
                    self.offsets = {name: _offset(file[name]) for name in _ROW_TYPES}
        except FileNotFoundError as error:
            raise InputError(f"{path}: no such features file") from error
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{path}: not a readable attncap features file ({error})") from error

    def places(self, opened: Callable[[Path], "Shard"]) -> list[tuple["Shard", int]]:
        """For each of its images, the file and the row that hold the features."""
        if not self.packs:
            return [(self, row) for row in range(len(self.ids))]
        packs = list(map(opened, self.packs))
        return [(packs[pack], row) for pack, row in self.rows]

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
        opened, open_pack = [Shard(path) for path in shards], cache(Shard)
        self.settings: FeatureSettings = opened[0].settings
        self.weights = opened[0].weights
        self._folder = opened[0].path.parent
        self._places: dict[str, tuple[Shard, int]] = {}
        for shard in opened:
            if (shard.settings, shard.weights) != (self.settings, self.weights):
                ours, theirs = self.settings.model_dump(), shard.settings.model_dump()
                keys = ", ".join(key for key in ours if ours[key] != theirs.get(key)) or "weights"
                raise InputError(
                    f"{shard.path} and {opened[0].path} were made with different settings: {keys}"
                )
            for image_id, place in zip(shard.ids, shard.places(open_pack), strict=True):
                if self._places.setdefault(image_id, place) is not place:
                    other = next(s.path for s in opened if image_id in s.ids)
                    raise InputError(f"image '{image_id}' is in both {other} and {shard.path}")
        filled = list(dict.fromkeys(holder for holder, _ in self._places.values()))
        self.slots, self.width = filled[0].shape if filled else (0, 0)
        self.grid: tuple[int, int] | None = filled[0].grid if filled else None
        for shard in filled:
            if (shard.shape, shard.grid) != (filled[0].shape, self.grid):
                raise InputError(f"{shard.path} and {filled[0].path} hold different shapes")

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
        labels = tuple(shard.labels[row].split("\n")) if shard.labels and shard.labels[row] else ()
        return ImageFeatures(values[0], boxes, int(counts[0]), (width, height), self.grid, labels)

    def source(self, image_id: ImageId) -> tuple[Path, str]:
        """The file that holds an image's features, and its name there: in a pack, its digest."""
        shard, row = self._place(image_id)
        return shard.path, shard.ids[row]

    def _place(self, image_id: ImageId) -> tuple[Shard, int]:
        try:
            return self._places[str(image_id)]
        except KeyError:
            raise InputError(f"{self._folder}: no features for image '{image_id}'") from None


@dataclass(frozen=True)
class MemoryStore:
    """Features that were just extracted, addressed by position."""

    settings: FeatureSettings
    images: Sequence[ImageFeatures]
    weights: Weights | None = None

    def read(self, ids: Sequence[ImageId]) -> tuple[np.ndarray, np.ndarray]:
        images = list(map(self.get, ids))
        return np.stack([one.values for one in images]), np.array([one.count for one in images])

    def get(self, image_id: ImageId) -> ImageFeatures:
        return self.images[int(image_id)]


class _Sink(io.FileIO):
    """Keeps a failure from HDF5, which could then not close the file and would crash on exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def _new_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, which appears only when whole, and a check that raises once a write has failed."""
    with atomic_path(path) as temporary, _Sink(temporary, "w+") as sink:
        with h5py.File(sink, "w") as file:
            yield file, sink.check
        sink.check()


def map_features(saliency: np.ndarray, size: tuple[int, int]) -> ImageFeatures:
    """A saliency map of any size as one slot: 64 x 64 values in row order, with a peak of 1."""
    picture = Image.fromarray(saliency.astype(np.float32))
    values = np.asarray(picture.resize((SALIENCY_SIDE, SALIENCY_SIDE), Image.Resampling.BILINEAR))
    values = values / (values.max() or 1)
    return ImageFeatures.padded(values.reshape(1, -1), np.array([[0, 0, *size]]), 1, size)
