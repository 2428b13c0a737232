"""What every format is read into, before captions are grouped by image."""

import ast
import json
import re
import reprlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from attncap.config.data import IMAGE_SUFFIXES, CaptionFormat

MAX_CAPTION_CHARACTERS = 10_000
MAX_JSON_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_JSON_DEPTH} levels"
SAMPLE_ROWS = 200

Record = dict[str, Any]

_NUMBERED = re.compile(r"(?:#\w+)?#\d+$")  # Flickr's 1000268201.jpg#0, or with a tag, #enc#0
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LIST = re.compile(r"""\s*\[\s*["'\]]""")
_LISTS = re.compile(r"""\s*\[\s*\[\s*["']""")
_OBJECT = re.compile(r"""\s*(?:\[\s*)?\{\s*(["'])[^"']+\1\s*:""")
_LONGEST_LIST = 200_000


class ReadError(Exception):
    """A fault in a file's content. `read_captions` adds the name of the file."""


class BrokenRow(ReadError):
    """A malformed row, skipped with a warning."""


class ColumnError(ReadError):
    """No column fits, though a path into a nested value may."""


@dataclass(slots=True)
class Row:
    where: str  # "line 3" or "record 3", for messages
    id: str
    file: str | None
    captions: list[str]
    split: str | None = None
    record: Record = field(default_factory=dict)  # as the file has it
    tokenised: list[str] | None = None
    imgid: str | None = None


@dataclass
class Reading:
    format: CaptionFormat
    rows: list[Row]
    separator: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role: image, caption, split
    notes: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)  # the place and cause of each row left out
    rivals: list[str] = field(default_factory=list)  # columns that might be the captions instead


def option(name: str) -> str:
    """A reading option's names on the command line and in a config."""
    return f"--{name.replace('_', '-')} (dataset.{name} in a config)"


def is_image_name(text: str) -> bool:
    return _NUMBERED.sub("", text.strip()).lower().endswith(IMAGE_SUFFIXES)


def is_address(text: str) -> bool:
    return bool(re.fullmatch(r"https?://\S+", text))


def identifier(value: object, where: str) -> str:
    """One spelling for an image's name or number, so that 42, "42" and 42.0 are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise BrokenRow(f"{where}: no image is named")
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise BrokenRow(f"{where}: {reprlib.repr(value)} is not an image's name or number")
    text = _clean(str(value), where)
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1]
    return _NUMBERED.sub("", text) if "#" in text and is_image_name(text) else text


def caption_texts(value: object, where: str) -> list[str]:
    """The captions in a text, an object or a list of either. A null is an empty caption."""
    return [_caption(item, where) for item in flatten(nested(value))]


def flatten(value: object) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return [inner for item in value for inner in flatten(item)]


def is_caption(value: object) -> bool:
    """Whether every object in the value has a key for its caption."""
    return all(_caption_key(item) for item in flatten(value) if isinstance(item, dict))


def first_of(record: Record, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in record), None)


def nested(cell: object) -> Any:
    """The list or object that a cell's text spells, as JSON or as pandas writes it."""
    if not isinstance(cell, str) or not cell.endswith(("]", "}")) or len(cell) > _LONGEST_LIST:
        return cell
    if _LIST.match(cell) or _LISTS.match(cell) or _OBJECT.match(cell):
        for parse in (json.loads, _python_list if _LIST.match(cell) else ast.literal_eval):
            try:
                check_depth(value := [parse(cell)])
                return value[0]
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
    return cell


def check_depth(values: list[Any]) -> None:
    level: list[Any] = [values]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, (dict, list))
        ]
        if not level:
            return
    raise ReadError(TOO_DEEP)


def _python_list(cell: str) -> list[str]:
    # NumPy prints no commas between the items, so Python would run them together.
    item = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
    if re.sub(item, "", cell).strip("[], \n"):
        raise ValueError("not a list of strings")
    return [ast.literal_eval(text) for text in re.findall(item, cell)]


def _caption_key(record: Record) -> str | None:
    return first_of(record, ("raw", "caption", "text"))


def _caption(value: object, where: str) -> str:
    if isinstance(value, dict) and (key := _caption_key(value)):
        value = value[key]
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if not isinstance(value, str):
        raise BrokenRow(f"{where}: a caption must be text, not {reprlib.repr(value)}")
    if len(value) > MAX_CAPTION_CHARACTERS:
        raise ReadError(
            f"{where}: a caption of {len(value):,} characters is over the limit of "
            f"{MAX_CAPTION_CHARACTERS:,}"
        )
    if _OBJECT.match(value):
        raise BrokenRow(f"{where}: not valid JSON: {reprlib.repr(value)}")
    return _clean(value, where)


def _clean(text: str, where: str) -> str:
    if not text.isprintable():
        if _SURROGATE.search(text):
            raise BrokenRow(f"{where}: a \\u escape gives only half of a character")
        text = _COLOUR_CODE.sub("", text).replace("\0", "")
    # macOS stores an accent apart from its letter; the two forms must be one word.
    return unicodedata.normalize("NFC", text).strip()
