"""Reading caption files, in any of the usual formats."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from attncap.config.data import CaptionFormat, CaptionOptions, TokenSettings
from attncap.data.captions.cleaning import remove_markers
from attncap.data.captions.columns import Role, split_named
from attncap.data.captions.documents import read_document
from attncap.data.captions.json_text import is_json
from attncap.data.captions.rows import ReadError, Reading, Row, option
from attncap.data.captions.sidecars import read_sidecars
from attncap.data.captions.split_files import Listed, from_flickr_lists, from_folders, from_lists
from attncap.data.captions.tables import (
    binary_format,
    is_token_file,
    read_parquet,
    read_table,
    read_token_file,
    read_workbook,
)
from attncap.data.dataset import Split
from attncap.data.tokeniser import training_tokens
from attncap.errors import InputError
from attncap.util.text import decode_file, some

__all__ = ["CaptionFile", "CaptionedImage", "Prediction", "read_captions", "read_predictions"]

logger = logging.getLogger(__name__)

_CODE_FENCE = re.compile(r"\s*```\w*(\n.*)```\s*", re.DOTALL)
_CAUSES_SHOWN = 3


@dataclass(slots=True)
class CaptionedImage:
    id: str  # the image's number where the file gives one, else its name
    file: str | None
    captions: list[str]
    tokenised: list[str] | None  # Karpathy's own tokens, one string for each caption
    split: Split | None
    imgid: str | None = None  # Karpathy's number, by which predictions may name the image

    @property
    def names(self) -> list[str]:
        return [self.id, self.file or self.id]

    def training_tokens(self, settings: TokenSettings | None = None) -> list[str]:
        """Each caption as space-separated tokens. The file's tokens replace the default ones."""
        settings = settings or TokenSettings()
        is_usual = settings.kind == "ptb" and not settings.case_and_punctuation
        if is_usual and self.tokenised is not None:
            return self.tokenised
        return [training_tokens(caption, settings) for caption in self.captions]


@dataclass
class CaptionFile:
    """What a caption file holds, and how it was read."""

    images: list[CaptionedImage]
    format: CaptionFormat
    encoding: str
    separator: str | None
    columns: dict[str, list[str]]
    notes: list[str]  # what was left out; each has been logged as a warning
    uncaptioned: list[CaptionedImage] = field(default_factory=list)

    @cached_property
    def captions(self) -> dict[str, list[str]]:
        return {image.id: image.captions for image in self.images}


class Prediction(NamedTuple):
    id: str
    caption: str


def read_captions(
    path: Path,
    options: CaptionOptions | None = None,
    role: Role = "captions",
    image_folder: Path | None = None,
) -> CaptionFile:
    """Captions by image, in the file's order. Empty captions are left out, with a warning."""
    path, options = Path(path), options or CaptionOptions()
    with_splits = (options.split_column or "").lower() != "none" and not options.splits_from
    with _naming(path):
        reading, encoding = _read(path, options, role)
        named = _group(reading, with_splits)
        images = [image for image in named if image.captions]
        if not images:
            raise ReadError("holds no captions")
        if bare := [image for image in named if not image.captions]:
            reading.notes.append(
                f"left out images that have no caption: {some(i.id for i in bare)}"
            )
        if options.splits_from or (with_splits and not any(image.split for image in images)):
            _find_splits(path, images, image_folder, options, role, reading)
    _warn(path, reading)
    return CaptionFile(
        images, reading.format, encoding, reading.separator, reading.columns, reading.notes, bare
    )


def read_predictions(
    path: Path, options: CaptionOptions | None = None, references: Sequence[CaptionedImage] = ()
) -> list[Prediction]:
    """Every caption with its image, in the file's order: repeats and empty captions too."""
    with _naming(path):
        reading, _ = _read(Path(path), options or CaptionOptions(), "predictions")
        predictions = [Prediction(row.id, text) for row in reading.rows for text in row.captions]
        if not predictions:
            raise ReadError("holds no captions")
        known = {text for image in references for text in image.captions} if reading.rivals else ()
        if known and all(text in known for _, text in predictions if text):
            raise ReadError(
                f"{some(reading.columns['caption'])} only repeats the references, and there is "
                f"also {some(reading.rivals)}; choose the predictions with "
                + option("caption_column")
            )
    _warn(path, reading)
    return predictions


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _warn(path: Path, reading: Reading) -> None:
    for note in reading.notes:
        logger.warning("%s: %s", path, note)


def _read(path: Path, options: CaptionOptions, role: Role) -> tuple[Reading, str]:
    reading, encoding = _read_format(path, options, role)
    if broken := reading.broken:
        causes = "; ".join(broken[:_CAUSES_SHOWN])
        if len(broken) > _CAUSES_SHOWN:
            causes += f"; and {len(broken) - _CAUSES_SHOWN:,} more"
        # More broken rows than captions mean that the whole file is misread.
        if len(broken) > sum(len(row.captions) for row in reading.rows):
            raise ReadError(causes)
        reading.notes.append(f"skipped {causes}")
    reading.notes += remove_markers(reading.rows)
    return reading, encoding


def _read_format(path: Path, options: CaptionOptions, role: Role) -> tuple[Reading, str]:
    kind = options.format or ("folder" if path.is_dir() else binary_format(path))
    if kind == "folder":
        return read_sidecars(path, options, role)
    if kind in ("excel", "parquet"):
        return (read_workbook if kind == "excel" else read_parquet)(path, options, role), "binary"
    text, encoding = decode_file(path, options.encoding)
    if fenced := _CODE_FENCE.fullmatch(text):
        text = fenced[1]
    if not text or text.isspace():
        raise ReadError("the file is empty")
    if kind is None and not is_json(text):
        as_table = options.separator or options.image_column or options.caption_column
        kind = "flickr" if not as_table and is_token_file(text) else "table"
    read = {"flickr": read_token_file, "table": read_table}.get(kind or "", read_document)
    return read(text, options, role), encoding


def _group(reading: Reading, with_splits: bool) -> list[CaptionedImage]:
    images: dict[str, CaptionedImage] = {}
    empty, repeats = [], []
    for row in _with_known_splits(reading) if with_splits else reading.rows:
        image = images.get(row.id)
        if image is None:
            image = images[row.id] = CaptionedImage(row.id, row.file, [], [], None, row.imgid)
        if row.file != image.file:
            raise ReadError(f"{row.where}: the id {row.id} is both {image.file} and {row.file}")
        if with_splits and row.split and (split := split_named(row.split)):
            _set_split(image, split, row.where)
        kept = [i for i, caption in enumerate(row.captions) if caption]
        # A wide table's blank cells only mean that an image has fewer captions than another.
        if len(kept) < len(row.captions) and not (kept and reading.format in ("table", "excel")):
            empty.append(row.where)
        # One repeated caption may be two people's. A repeated set is a copy, as in TextCaps.
        if len(kept) > 1 and all(row.captions[i] in image.captions for i in kept):
            repeats.append(row.where)
            continue
        image.captions += [row.captions[i] for i in kept]
        if row.tokenised is None or image.tokenised is None:
            image.tokenised = None
        else:
            image.tokenised += [row.tokenised[i] for i in kept]
    if empty:
        reading.notes.append(f"left out empty captions: {some(empty)}")
    if repeats:
        reading.notes.append(f"left out repeats of an image's set of captions: {some(repeats)}")
    return list(images.values())


def _with_known_splits(reading: Reading) -> list[Row]:
    """Skip one row with an unknown split as a typo. Several mean that the column is wrong."""
    unknown = {name for name in {r.split for r in reading.rows} if name and not split_named(name)}
    if not (odd := [row for row in reading.rows if row.split in unknown]):
        return reading.rows
    problem = (
        f"{odd[0].where}: the split {odd[0].split!r:.80} is not train, val or test; correct it, or "
        f"set {option('split_column')} to another column or to none"
    )
    if len(odd) > 1 or sum(bool(row.split) for row in reading.rows) == 1:
        raise ReadError(problem)
    reading.notes.append(f"skipped {problem}")
    return [row for row in reading.rows if row is not odd[0]]


def _set_split(image: CaptionedImage, split: Split, where: str) -> None:
    if image.split not in (None, split):
        name = image.file or image.id
        raise ReadError(f"{where}: {name} is in two splits, {image.split} and {split}")
    image.split = split


def _find_splits(
    path: Path,
    images: list[CaptionedImage],
    folder: Path | None,
    options: CaptionOptions,
    role: Role,
    reading: Reading,
) -> None:
    """From lists or folders. Drawing others would train on what the user has set aside."""

    def find(source: str) -> list[Listed]:
        if source == "lists":
            return from_lists(path, [image.names for image in images], bool(options.splits_from))
        return from_folders([image.file or image.id for image in images], folder)

    used = find(options.splits_from) if options.splits_from else []
    if options.splits_from and not used:
        raise ReadError(
            f"{option('splits_from')} is {options.splits_from}, but none that are named train, val "
            "or test hold its images"
        )
    if not used and reading.format in ("flickr", "table"):
        used = from_flickr_lists(path, [image.id for image in images])
    for source in ("lists", "folders") if role == "captions" else ():
        if not used:
            found = find(source)
            splits = {listed.split for listed in found}
            # One folder may be named `test` for any reason, and train.txt alone holds nothing out.
            if len(splits) > 1 or (source == "lists" and splits - {"train"}):
                used = found
    for source, split, positions, unknown in used:
        for position in positions:
            _set_split(images[position], split, source)
        if unknown:
            reading.notes.append(f"{source} lists images with no caption: {some(unknown)}")
        reading.columns.setdefault("split", []).append(source)
    if used and all(listed.split != "train" for listed in used):
        for image in images:
            image.split = image.split or "train"
