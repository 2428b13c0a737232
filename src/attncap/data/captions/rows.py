"""What every format is read into, before captions are grouped by image."""

import re
import reprlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from attncap.config.data import IMAGE_SUFFIXES, CaptionFormat

MAX_CAPTION_CHARACTERS = 10_000

_NUMBERED = re.compile(r"#\d+$")  # Flickr's 1000268201.jpg#0
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ReadError(Exception):
    """A fault in a file's content. `read_captions` adds the name of the file."""


@dataclass(slots=True)
class Row:
    where: str  # "line 3" or "record 3", for messages
    id: str
    file: str | None
    captions: list[str]
    split: str | None = None
    tokenised: list[str] | None = None


@dataclass
class Reading:
    format: CaptionFormat
    rows: list[Row]
    separator: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role: image, caption, split
    notes: list[str] = field(default_factory=list)


def option(name: str) -> str:
    """How a user sets a reading option, wherever they are."""
    return f"--{name.replace('_', '-')} (dataset.{name} in a config)"


def is_image_name(text: str) -> bool:
    return _NUMBERED.sub("", text.strip()).lower().endswith(IMAGE_SUFFIXES)


def identifier(value: object, where: str) -> str:
    """One spelling for an image's name or number, so that 42, "42" and 42.0 are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ReadError(f"{where}: no image is named")
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ReadError(f"{where}: {reprlib.repr(value)} is not an image's name or number")
    text = _clean(str(value), where)
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1]
    return _NUMBERED.sub("", text) if "#" in text and is_image_name(text) else text


def caption_texts(value: object, where: str) -> list[str]:
    """The captions in a text, an object or a list of either. A null is an empty caption."""
    return [_caption(item, where) for item in (value if isinstance(value, list) else [value])]


def first_of(record: dict[str, object], keys: Sequence[str]) -> str | None:
    return next((key for key in keys if key in record), None)


def _caption(value: object, where: str) -> str:
    if isinstance(value, dict) and (key := first_of(value, ("raw", "caption", "text"))):
        value = value[key]
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if not isinstance(value, str):
        raise ReadError(f"{where}: a caption must be text, not {reprlib.repr(value)}")
    if len(value) > MAX_CAPTION_CHARACTERS:
        raise ReadError(
            f"{where}: a caption of {len(value):,} characters is over the limit of "
            f"{MAX_CAPTION_CHARACTERS:,}"
        )
    return _clean(value, where)


def _clean(text: str, where: str) -> str:
    if not text.isprintable():
        if _SURROGATE.search(text):
            raise ReadError(f"{where}: a \\u escape gives only half of a character")
        text = _COLOUR_CODE.sub("", text).replace("\0", "")
    # macOS stores an accent apart from its letter; the two forms must be one word.
    return unicodedata.normalize("NFC", text).strip()
