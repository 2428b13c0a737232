"""Bottom-up features from TSV files, in Anderson's layout or LXMERT's, one row at a time."""

import base64
import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from attncap.config.features import MatchBy, RegionSettings
from attncap.config.registry import register
from attncap.data.dataset import Dataset, Example, ImageId
from attncap.errors import InputError
from attncap.features.reading import ExampleNames, require_all
from attncap.features.store import ImageFeatures

# Anderson: image_id, image_w, image_h, num_boxes, boxes, features.
# LXMERT: img_id, img_h, img_w, four fields of labels, num_boxes, boxes, features.
_ANDERSON_FIELDS, _LXMERT_FIELDS = 6, 10
_HEADERS = (b"image_id", b"img_id")
# Far above 100 boxes of 2048 values; a file that is no TSV is then never read whole.
_LONGEST_ROW = 2**26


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
    settings: ImportedSettings, examples: Sequence[Example], _: Dataset | None = None
) -> Iterator[tuple[ImageId, ImageFeatures]]:
    """The rows of `examples` in the files' order. Rows of other images are not decoded."""
    paths = settings.inputs()
    if absent := [str(path) for path in paths if not path.is_file()]:
        raise InputError(f"{', '.join(absent)}: no such file")
    names = ExampleNames(examples, settings.match_by)
    seen: dict[ImageId, str] = {}
    first: tuple[str, int] | None = None
    for path in paths:
        for where, fields in _rows(path):
            example = names.find(fields[0].decode(errors="replace").strip(), where)
            if example is None:
                continue
            if example.id in seen:
                raise InputError(f"{where}: {example.file} was already in {seen[example.id]}")
            seen[example.id] = where
            try:
                features = _decode(fields, settings.count)
            except ValueError as error:
                raise InputError(f"{where}: {error}") from error
            width = features.values.shape[1]
            first = first or (where, width)
            if width != first[1]:
                raise InputError(
                    f"{where}: {width} values for each box, but {first[0]} has {first[1]}; "
                    "one of the two is cut short or comes from another network"
                )
            yield example.id, features
    require_all(examples, seen, f"{', '.join(map(str, paths))}: no row")


def _rows(path: Path) -> Iterator[tuple[str, list[bytes]]]:
    layouts = (_ANDERSON_FIELDS, _LXMERT_FIELDS)
    expected: tuple[int, ...] = layouts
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


def _decode(fields: list[bytes], slots: int) -> ImageFeatures:
    try:
        width, height, count = int(fields[1]), int(fields[2]), int(fields[-3])
    except ValueError:
        raise ValueError("the image's size and the number of boxes must be whole numbers") from None
    if len(fields) == _LXMERT_FIELDS:
        width, height = height, width
    if min(width, height, count) < 1:
        raise ValueError(f"an image of {width} x {height} pixels with {count} boxes")
    if count > slots:
        raise ValueError(f"{count} boxes, but `count` is {slots}; raise it so that none is lost")
    boxes, values = _floats(fields[-2], count, "boxes"), _floats(fields[-1], count, "features")
    if boxes.shape[1] != 4:
        raise ValueError(f"{boxes.size} coordinates for {count} boxes")
    right, bottom = boxes[:, 2:].max(axis=0)
    if right > 1.02 * width + 1 or bottom > 1.02 * height + 1:
        raise ValueError(
            f"boxes reach to {right:.0f} x {bottom:.0f} in an image of {width} x {height}; "
            "width comes first in a row of 6 fields, and height in a row of 10"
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
