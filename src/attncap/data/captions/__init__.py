"""Reading caption files, in any of the usual formats."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.columns import split_named
from attncap.data.captions.documents import is_json, read_document
from attncap.data.captions.flickr import is_token_file, read_token_file
from attncap.data.captions.rows import ReadError, Reading, Row, option
from attncap.data.captions.tables import read_table
from attncap.data.dataset import Split
from attncap.errors import InputError
from attncap.util.text import decode_file, read_text, some

__all__ = ["CaptionFile", "CaptionedImage", "Prediction", "read_captions", "read_predictions"]

logger = logging.getLogger(__name__)

_SPLIT_LIST = re.compile(r"(?:.*[._-])?([a-z]+)images\.txt", re.IGNORECASE)
_CODE_FENCE = re.compile(r"\s*```\w*(\n.*)```\s*", re.DOTALL)


@dataclass(slots=True)
class CaptionedImage:
    id: str  # the image's number where the file gives one, else its name
    file: str | None
    captions: list[str]
    tokenised: list[str] | None  # Karpathy's own tokens, one string for each caption
    split: Split | None

    def training_tokens(self) -> list[str]:
        """Each caption as space-separated tokens: the file's own, or else the scorer's."""
        if self.tokenised is not None:
            return self.tokenised
        from attncap.data.tokens import spaced_tokens

        return [spaced_tokens(caption) for caption in self.captions]


@dataclass
class CaptionFile:
    """What a caption file holds, and how it was read."""

    images: list[CaptionedImage]
    format: CaptionFormat
    encoding: str
    separator: str | None
    columns: dict[str, list[str]]
    notes: list[str]  # what was left out; each has been logged as a warning

    @cached_property
    def captions(self) -> dict[str, list[str]]:
        return {image.id: image.captions for image in self.images}


class Prediction(NamedTuple):
    id: str
    caption: str


def read_captions(path: Path, options: CaptionOptions | None = None) -> CaptionFile:
    """Captions by image, in the file's order. Empty captions are left out, with a warning."""
    path, options = Path(path), options or CaptionOptions()
    with_splits = (options.split_column or "").lower() != "none"
    with _naming(path):
        reading, encoding = _read(path, options)
        images = _group(reading, with_splits)
        if not images:
            raise ReadError("holds no captions")
        unsplit = with_splits and not any(image.split for image in images)
        if unsplit and reading.format in ("flickr", "table"):
            _apply_split_lists(path.parent, images, reading)
    _warn(path, reading)
    return CaptionFile(
        images, reading.format, encoding, reading.separator, reading.columns, reading.notes
    )


def read_predictions(path: Path, options: CaptionOptions | None = None) -> list[Prediction]:
    """Every caption with its image, in the file's order: repeats and empty captions too."""
    with _naming(path):
        reading, _ = _read(path, options or CaptionOptions())
        predictions = [Prediction(row.id, text) for row in reading.rows for text in row.captions]
        if not predictions:
            raise ReadError("holds no captions")
    _warn(path, reading)
    return predictions


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise InputError(f"{path}: {error}") from error


def _warn(path: Path, reading: Reading) -> None:
    for note in reading.notes:
        logger.warning("%s: %s", path, note)


def _read(path: Path, options: CaptionOptions) -> tuple[Reading, str]:
    text, encoding = decode_file(path, options.encoding)
    if fenced := _CODE_FENCE.fullmatch(text):
        text = fenced[1]
    if not text or text.isspace():
        raise ReadError("the file is empty")
    kind = options.format
    if kind is None and not is_json(text):
        as_table = options.separator or options.image_column or options.caption_column
        kind = "flickr" if not as_table and is_token_file(text) else "table"
    if kind == "flickr":
        return read_token_file(text), encoding
    if kind == "table":
        return read_table(text, options), encoding
    return read_document(text, options), encoding


def _group(reading: Reading, with_splits: bool) -> list[CaptionedImage]:
    images: dict[str, CaptionedImage] = {}
    empty = []
    for row in reading.rows:
        image = images.get(row.id)
        if image is None:
            image = images[row.id] = CaptionedImage(row.id, row.file, [], [], None)
        if row.file != image.file:
            raise ReadError(f"{row.where}: the id {row.id} is both {image.file} and {row.file}")
        if with_splits and row.split:
            _set_split(image, _split_of(row), row.where)
        kept = [i for i, caption in enumerate(row.captions) if caption]
        # A wide table's blank cells only mean that an image has fewer captions than another.
        if len(kept) < len(row.captions) and not (kept and reading.format == "table"):
            empty.append(row.where)
        image.captions += [row.captions[i] for i in kept]
        if row.tokenised is None or image.tokenised is None:
            image.tokenised = None
        else:
            image.tokenised += [row.tokenised[i] for i in kept]
    if empty:
        reading.notes.append(f"left out empty captions: {some(empty)}")
    if bare := [image.id for image in images.values() if not image.captions]:
        if len(bare) == len(images):
            return []
        reading.notes.append(f"left out images that have no caption: {some(bare)}")
    return [image for image in images.values() if image.captions]


def _split_of(row: Row) -> Split:
    split = split_named(row.split or "")
    if split is None:
        raise ReadError(
            f"{row.where}: the split {row.split!r:.80} is not train, val or test; correct it, or "
            f"set {option('split_column')} to another column or to none"
        )
    return split


def _set_split(image: CaptionedImage, split: Split, where: str) -> None:
    if image.split not in (None, split):
        name = image.file or image.id
        raise ReadError(f"{where}: {name} is in two splits, {image.split} and {split}")
    image.split = split


def _apply_split_lists(folder: Path, images: list[CaptionedImage], reading: Reading) -> None:
    """Flickr8k keeps its splits beside the captions, in Flickr_8k.trainImages.txt and so on."""
    by_name = {image.id: image for image in images}
    for path in sorted(folder.glob("*[Ii]mages.txt")):
        match = _SPLIT_LIST.fullmatch(path.name)
        if not match or path.name.startswith(".") or not (split := split_named(match[1])):
            continue
        names = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        if by_name.keys().isdisjoint(names):  # some other data set's list
            continue
        for name in names:
            if name in by_name:
                _set_split(by_name[name], split, path.name)
        if unknown := [name for name in names if name not in by_name]:
            reading.notes.append(f"{path.name} lists images with no caption: {some(unknown)}")
        reading.columns.setdefault("split", []).append(path.name)
