"""Another tool's region features, from TSV files or folders of arrays, one image at a time."""

import base64
import codecs
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from attncap.config.features import MatchBy, RegionSettings
from attncap.config.registry import register
from attncap.data.dataset import Dataset, Example, ImageId
from attncap.data.images import load_image
from attncap.data.names import list_files
from attncap.errors import InputError
from attncap.features.reading import (
    SUFFIXES,
    ExampleNames,
    Regions,
    load_regions,
    oscar_regions,
    require_all,
)
from attncap.features.store import ImageFeatures

log = logging.getLogger(__name__)

# Anderson: image_id, image_w, image_h, num_boxes, boxes, features.
# LXMERT: img_id, img_h, img_w, four fields of labels, num_boxes, boxes, features.
# Oscar: image_id, and then num_boxes and features, as two fields or as one of JSON.
_ANDERSON_FIELDS, _LXMERT_FIELDS, _OSCAR_FIELDS = 6, 10, (2, 3)
_HEADERS = (b"image_id", b"img_id")
# Far above 100 boxes of 2048 values; a file that is no TSV is then never read whole.
_LONGEST_ROW = 2**26

Entry = tuple[str, Example, Callable[[], Regions]]  # its place, its image, and how to decode it


class ImportedSettings(RegionSettings):
    reads_files = True
    in_one_shard = True  # a TSV has no index, so the files are read once

    source: Literal["imported"] = "imported"
    files: list[Path] = Field(min_length=1)
    match_by: MatchBy = "auto"

    def details(self) -> str:
        more = f"+{len(self.files) - 1}" if len(self.files) > 1 else ""
        return f"imported:{self.files[0].name}{more}x{self.count}"

    def inputs(self) -> list[Path]:
        return [path.expanduser() for path in self.files]


@register(ImportedSettings)
def read_tsv(
    settings: ImportedSettings, examples: Sequence[Example], dataset: Dataset | None = None
) -> Iterator[tuple[ImageId, ImageFeatures]]:
    """The features of `examples` in the files' order. Those of other images are not decoded."""
    paths = settings.inputs()
    if absent := [str(path) for path in paths if not path.exists()]:
        raise InputError(f"{', '.join(absent)}: no such file or folder")
    seen: dict[ImageId, str] = {}
    first: tuple[str, int] | None = None
    without_boxes = []
    for where, example, decode in _entries(paths, ExampleNames(examples, settings.match_by)):
        if example.id in seen:
            raise InputError(f"{where}: {example.file} was already in {seen[example.id]}")
        seen[example.id] = where
        try:
            regions = decode()
            features = _checked(
                regions, settings.count, dataset.image_path(example) if dataset else None
            )
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error
        width = features.values.shape[1]
        first = first or (where, width)
        if width != first[1]:
            raise InputError(
                f"{where}: {width} values for each box, but {first[0]} has {first[1]}; "
                "one of the two is cut short or comes from another network"
            )
        if regions.boxes is None:
            without_boxes.append(where)
        yield example.id, features
    unit = "file" if all(map(Path.is_dir, paths)) else "row"
    require_all(examples, seen, f"{', '.join(map(str, paths))}: no {unit}")
    if without_boxes:
        log.warning(
            "%d images have no boxes (first %s), so each region stands for the whole image: "
            "pictures, grounding and spatial attention will mean nothing",
            len(without_boxes),
            without_boxes[0],
        )


def _entries(paths: Sequence[Path], names: ExampleNames) -> Iterator[Entry]:
    arrays: dict[ImageId, list[Path]] = defaultdict(list)
    examples = {}
    for path in paths:
        if path.is_dir() or path.suffix.lower() in SUFFIXES:
            folder = path if path.is_dir() else path.parent
            for file in sorted(list_files(path, SUFFIXES)) if path.is_dir() else [path.name]:
                if example := names.find(file.rpartition(".")[0], str(folder / file)):
                    examples[example.id] = example
                    arrays[example.id].append(folder / file)
            continue
        for where, fields in _rows(path):
            if example := names.find(fields[0].decode(errors="replace").strip(), where):
                yield where, example, partial(_decode, fields)
    for image, files in arrays.items():
        yield ", ".join(map(str, files)), examples[image], partial(load_regions, files)


def _rows(path: Path) -> Iterator[tuple[str, list[bytes]]]:
    expected: tuple[int, ...] = (*_OSCAR_FIELDS, _ANDERSON_FIELDS, _LXMERT_FIELDS)
    with path.open("rb", buffering=2**20) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_ROW), b""), 1):
            where = f"{path}, line {number}"
            if len(line) == _LONGEST_ROW:
                raise InputError(f"{where}: longer than {_LONGEST_ROW >> 20} MB")
            fields = line.removeprefix(codecs.BOM_UTF8).rstrip().split(b"\t")
            if fields == [b""] or fields[0] in _HEADERS:
                continue
            if len(fields) not in expected:
                raise InputError(
                    f"{where}: {len(fields)} fields, not {' or '.join(map(str, expected))}; "
                    "the row is cut short, or this is no TSV file of bottom-up features"
                )
            expected = (len(fields),)
            yield where, fields


def _decode(fields: list[bytes]) -> Regions:
    if len(fields) in _OSCAR_FIELDS:
        return _decode_oscar(fields)
    try:
        width, height, count = int(fields[1]), int(fields[2]), int(fields[-3])
    except ValueError:
        raise ValueError("the image's size and the number of boxes must be whole numbers") from None
    if len(fields) == _LXMERT_FIELDS:
        width, height = height, width
    if min(width, height, count) < 1:
        raise ValueError(f"an image of {width} x {height} pixels with {count} boxes")
    boxes, values = _floats(fields[-2], count, "boxes"), _floats(fields[-1], count, "features")
    return Regions(values, boxes, (width, height))


def _decode_oscar(fields: list[bytes]) -> Regions:
    try:
        if len(fields) == 2:
            stored = json.loads(fields[1])
            count, encoded = int(stored["num_boxes"]), stored["features"].encode()
        else:
            count, encoded = int(fields[1]), fields[2]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("the row is cut short, or lacks Oscar's num_boxes and features") from None
    return oscar_regions(_floats(encoded, count, "features"))


def _checked(regions: Regions, slots: int, photo: Path | None) -> ImageFeatures:
    values, boxes, size, count = regions.values, regions.boxes, regions.size, len(regions.values)
    if count > slots:
        raise ValueError(f"{count} boxes, but `count` is {slots}; raise it so that none is lost")
    if boxes is None:
        boxes, size = np.tile([0.0, 0.0, 1.0, 1.0], (count, 1)), None
    if boxes.shape != (count, 4):
        raise ValueError(f"{boxes.size} coordinates for {count} boxes")
    if size is None and boxes.max() > 1.02:
        if photo is None:
            raise ValueError("boxes in pixels need image_w and image_h, or the photo")
        size = load_image(photo).size
    width, height = size or (1, 1)
    right, bottom = boxes[:, 2:].max(axis=0)
    if right > 1.02 * width + 1 or bottom > 1.02 * height + 1 or min(width, height) < 1:
        raise ValueError(
            f"boxes reach to {right:.0f} x {bottom:.0f} in an image of {width} x {height}; "
            "in a TSV file, width comes first in a row of 6 fields, and height in a row of 10"
        )
    if np.abs(values).max() > np.finfo(np.float16).max:
        raise ValueError("features too large for half precision")
    return ImageFeatures.padded(values, boxes, slots, (width, height))


def _floats(field: bytes, count: int, name: str) -> np.ndarray:
    # Python 3 ports of the original script write a bytes literal.
    field = field[2:-1] if field.startswith(b"b'") else field
    try:
        values = np.frombuffer(base64.b64decode(field, validate=True), "<f4").reshape(count, -1)
    except ValueError:
        raise ValueError(f"the {name} are cut short, or are not base64 float32") from None
    if not values.size or not np.isfinite(values).all():
        raise ValueError(f"the {name} are empty or not finite")
    return values
