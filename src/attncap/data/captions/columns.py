"""Telling which columns of a table, or which keys of JSON records, hold what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from attncap.config.data import CaptionOptions
from attncap.data.captions.rows import (
    ReadError,
    Row,
    caption_texts,
    identifier,
    is_image_name,
    option,
)
from attncap.data.dataset import Split
from attncap.util.text import some

# Names are compared in lower case, with all but letters and digits removed.
_PICTURE = "(image|img|photo|picture|pic)"
_FILE = re.compile(rf"{_PICTURE}s?|{_PICTURE}?(file|filename|filepath|path)s?|{_PICTURE}names?")
_ID = re.compile(rf"({_PICTURE}|coco)id")
_VAGUE_ID = re.compile("id|name|key")
# The first kind that a file has wins, so a `comment` beside a `caption` is left alone.
_CAPTIONS = [
    re.compile(rf"{_PICTURE}?({kind})s?(text)?\d*")
    for kind in (
        "caption|prediction|hypothesis",
        "raw|sentence|reference|ref",
        "text|description|desc|alt",
        "comment|annotation",
    )
]
_SPLIT = re.compile("(data|dataset)?split")
_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SAMPLE_ROWS = 200


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def split_named(text: str) -> Split | None:
    return _SPLIT_NAMES.get(plain(text).rstrip("0123456789"))  # train2014 trains


def names_image(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in (_FILE, _ID, _VAGUE_ID))


def names_caption(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in _CAPTIONS)


@dataclass(frozen=True)
class Columns:
    id: int
    file: int | None
    captions: list[int]
    split: int | None

    def row(self, cells: Sequence[object] | Mapping[int, object], where: str) -> Row:
        split = None if self.split is None else cells[self.split]
        return Row(
            where,
            identifier(cells[self.id], where),
            None if self.file is None else identifier(cells[self.file], where),
            [text for index in self.captions for text in caption_texts(cells[index], where)],
            None if split is None else str(split).strip(),
        )

    def by_role(self) -> dict[str, list[int]]:
        image = [self.id] if self.file is None or self.file == self.id else [self.id, self.file]
        split = [] if self.split is None else [self.split]
        return {"image": image, "caption": self.captions, "split": split}

    def describe(self, names: Sequence[str]) -> dict[str, list[str]]:
        return {role: [names[i] for i in found] for role, found in self.by_role().items() if found}


def choose_columns(
    names: Sequence[str], sample: Sequence[Sequence[object]], options: CaptionOptions
) -> Columns:
    """By the options, else by the usual names, else by what the first rows hold."""
    values = [[row[i] for row in sample if row[i] not in (None, "")] for i in range(len(names))]
    id_column, file_column = _image_columns(names, values, options)
    split = _split_column(names, values, options)
    free = [i for i in range(len(names)) if i not in (id_column, file_column, split)]
    return Columns(id_column, file_column, _caption_columns(names, values, free, options), split)


def mostly_image_names(values: Sequence[object]) -> bool:
    return 2 * sum(isinstance(v, str) and is_image_name(v) for v in values) > len(values)


def mostly_prose(values: Sequence[object]) -> bool:
    return 2 * sum(map(_is_prose, values)) > len(values)


def _is_prose(value: object) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, str) and _is_prose(item) for item in value)
    if not isinstance(value, str) or is_image_name(value):
        return False
    # Chinese and Japanese put no spaces between words.
    spaced = len(value.split()) > 1 or any(c >= "\u3000" for c in value)
    return spaced and 2 * sum(map(str.isalpha, value)) > len(value)


def _matching(names: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [i for i, name in enumerate(names) if pattern.fullmatch(plain(name))]


def _named(names: Sequence[str], wanted: str, setting: str) -> int:
    for spell in (str.strip, plain):
        if spell(wanted) and spell(wanted) in (spelt := [spell(name) for name in names]):
            return spelt.index(spell(wanted))
    if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ReadError(f"{option(setting)} names '{wanted}', but the columns are {some(names, 20)}")


def _undecided(what: str, names: Sequence[str], found: Sequence[int], setting: str) -> ReadError:
    if found:
        problem = f"the {what} could be in any of: {some(names[i] for i in found)}"
    else:
        problem = f"no column seems to hold the {what}, among: {some(names, 20)}"
    return ReadError(f"{problem}; choose with {option(setting)}")


def _image_columns(
    names: Sequence[str], values: Sequence[Sequence[object]], options: CaptionOptions
) -> tuple[int, int | None]:
    if options.image_column:
        chosen = _named(names, options.image_column, "image_column")
        return chosen, chosen if mostly_image_names(values[chosen]) else None
    ids = [i for i in _matching(names, _ID) if values[i]]
    ids.sort(key=lambda i: plain(names[i]) != "cocoid")
    by_name = [i for i in _matching(names, _FILE) if values[i]]
    by_content = [i for i in range(len(names)) if mostly_image_names(values[i])]
    files = [i for i in by_content if i in by_name + ids] or by_content
    if len(files) > 1:
        # A name beside its own path or address is one image; two different names are not.
        last_parts = {
            tuple(re.split(r"[\\/]", str(value))[-1] for value in values[i]) for i in files
        }
        if len(last_parts) > 1:
            raise _undecided("images", names, files, "image_column")
        files.sort(key=lambda i: -sum(len(str(v)) for v in values[i] if "://" not in str(v)))
    if files:
        return (ids or files)[0], files[0]
    vague = [i for i in _matching(names, _VAGUE_ID) if values[i]]
    words = [i for i in range(len(names)) if values[i] and not mostly_prose(values[i])]
    unnamed = [i for i in words if not names_caption(names[i])] if len(names) == 2 else []
    found = ids[:1] or by_name or vague or unnamed
    if len(found) != 1:
        raise _undecided("images", names, found, "image_column")
    return found[0], None


def _split_column(
    names: Sequence[str], values: Sequence[Sequence[object]], options: CaptionOptions
) -> int | None:
    if options.split_column:
        ignored = options.split_column.lower() == "none"
        return None if ignored else _named(names, options.split_column, "split_column")
    if by_name := _matching(names, _SPLIT):
        return by_name[0]
    found = [
        i
        for i, column in enumerate(values)
        if column and not names_caption(names[i]) and all(split_named(str(v)) for v in column)
    ]
    # COCO's `filepath` holds train2014 and val2014, which are folders and not Karpathy's splits.
    found = [i for i in found if not _FILE.fullmatch(plain(names[i]))]
    if len(found) > 1:
        raise _undecided("splits", names, found, "split_column")
    return found[0] if found else None


def _caption_columns(
    names: Sequence[str],
    values: Sequence[Sequence[object]],
    free: Sequence[int],
    options: CaptionOptions,
) -> list[int]:
    if given := options.caption_column:
        wanted = [given] if given in names else given.split(",")
        return list(dict.fromkeys(_named(names, name, "caption_column") for name in wanted))
    for pattern in _CAPTIONS:
        if found := [i for i in _matching(names, pattern) if i in free]:
            break
    else:
        found = [i for i in free if mostly_prose(values[i])]
        found = found or (list(free) if len(free) == 1 and names[free[0]].isdecimal() else [])
    # caption_1 to caption_5 are one set, but `caption` and `prediction` are not.
    stems = {re.sub(r"\d", "", plain(names[i])) for i in found}
    if len(stems) != 1:
        raise _undecided("captions", names, found, "caption_column")
    return sorted(found, key=lambda i: [int(n) for n in re.findall(r"\d{1,9}", names[i])])
