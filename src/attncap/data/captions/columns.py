"""Telling which columns of a table, or which keys of JSON records, hold what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from attncap.config.data import CaptionOptions
from attncap.data.captions.roles import PICTURE, Role, best_named, is_for, names_caption, plain
from attncap.data.captions.rows import (
    ColumnError,
    Reading,
    Row,
    caption_texts,
    identifier,
    is_caption,
    is_image_name,
    nested,
    option,
)
from attncap.data.dataset import Split
from attncap.data.scripts import is_unspaced
from attncap.util.text import some

_FILE = re.compile(rf"{PICTURE}s?|{PICTURE}?(file|filename|filepath|path)s?|{PICTURE}names?")
_ID = re.compile(rf"({PICTURE}|coco)id")
_VAGUE_ID = re.compile("id|name|key")
_LAST_RESORT_ID = re.compile("uu?id")
_SPLIT = re.compile("(data|dataset)?split")
_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SAMPLE_ROWS = 200

Values = Sequence[Sequence[object]]  # for each column, its first cells that are not blank


def split_named(text: str) -> Split | None:
    return _SPLIT_NAMES.get(plain(text).rstrip("0123456789"))  # train2014 trains


def names_image(name: str) -> bool:
    patterns = (_FILE, _ID, _VAGUE_ID, _LAST_RESORT_ID)
    return any(pattern.fullmatch(plain(name)) for pattern in patterns)


@dataclass(frozen=True)
class Columns:
    id: int
    file: int | None
    captions: list[int]
    split: int | None
    rivals: list[int] = field(default_factory=list)  # others that might hold the captions
    notes: list[str] = field(default_factory=list)

    def row(self, cells: Sequence[object] | Mapping[int, object], where: str) -> Row:
        split = None if self.split is None else cells[self.split]
        return Row(
            where,
            identifier(_first(cells[self.id]), where),
            None if self.file is None else identifier(_first(cells[self.file]), where),
            [text for index in self.captions for text in caption_texts(cells[index], where)],
            None if split is None else str(split).strip(),
        )

    def by_role(self) -> dict[str, list[int]]:
        image = [self.id] if self.file is None or self.file == self.id else [self.id, self.file]
        split = [] if self.split is None else [self.split]
        return {"image": image, "caption": self.captions, "split": split}

    def describe(self, names: Sequence[str]) -> dict[str, list[str]]:
        return {role: [names[i] for i in found] for role, found in self.by_role().items() if found}

    def announce(self, reading: Reading, names: Sequence[str]) -> None:
        reading.columns, reading.rivals = self.describe(names), [names[i] for i in self.rivals]
        reading.notes += self.notes


def choose_columns(
    names: Sequence[str],
    sample: Sequence[Sequence[object]],
    options: CaptionOptions,
    role: Role = "captions",
) -> Columns:
    """By the options, else by the usual names, else by what the first rows hold."""
    values = [
        [nested(row[i]) for row in sample if row[i] not in (None, "", [])]
        for i in range(len(names))
    ]
    firsts = [list(map(_first, column)) for column in values]
    id_column, file_column = _image_columns(names, firsts, options)
    split = _split_column(names, values, options)
    free = [i for i in range(len(names)) if i not in (id_column, file_column, split)]
    captions = _caption_columns(names, values, free, options, role)
    if any(map(holds_objects, firsts[id_column])):
        raise _refusal(f"{names[id_column]} holds objects, not names of images", "image_column")
    for i in captions:
        if 2 * sum(map(is_caption, values[i])) < len(values[i]):
            raise _refusal(
                f"{names[i]} holds objects, and a caption must be text", "caption_column"
            )

    notes, image = [], id_column if file_column is None else file_column
    if any(isinstance(value, list) and len(value) > 1 for value in values[image]):
        notes.append(
            f"took the first image of each list in {names[image]}; for another, set "
            f"{option('image_column')} to {names[image]}[1]"
        )
    others = [i for i in free if i not in captions]
    if not options.image_column and file_column is None:
        passed = [i for i in _matching(names, _FILE) if i in others and _are_sentences(values[i])]
        notes += [f"{names[i]} holds sentences, so {names[image]} names the images" for i in passed]
    rivals = [i for i in others if mostly_prose(values[i]) or any(map(holds_objects, values[i]))]
    rivals += [i for i in others if i not in rivals and is_for(names[i], role)]
    return Columns(
        id_column, file_column, captions, split, [] if options.caption_column else rivals, notes
    )


def holds_objects(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict | bytes)


def mostly_image_names(values: Sequence[object]) -> bool:
    return 2 * sum(isinstance(v, str) and is_image_name(v) for v in values) > len(values)


def mostly_prose(values: Sequence[object]) -> bool:
    return 2 * sum(map(_is_prose, values)) > len(values)


def is_sentence(value: object) -> bool:
    """Longer than `golden retriever`, which may well name an image."""
    if not isinstance(value, str) or not _is_prose(value):
        return False
    return len(value.split()) > 2 or (len(value) > 6 and is_unspaced(value))


def _are_sentences(values: Sequence[object]) -> bool:
    return 2 * sum(map(is_sentence, values)) > len(values)


def _first(cell: object) -> object:
    value = nested(cell)
    return next(iter(value), None) if isinstance(value, list) else value


def _is_prose(value: object) -> bool:
    if isinstance(value, dict):
        return is_caption(value) and any(
            isinstance(v, str) and _is_prose(v) for v in value.values()
        )
    if isinstance(value, list):
        return any(not isinstance(item, list) and _is_prose(item) for item in value)
    if not isinstance(value, str) or is_image_name(value):
        return False
    # Chinese, Japanese and Thai put no spaces between words.
    spaced = len(value.split()) > 1 or any(c >= "\u3000" for c in value) or is_unspaced(value)
    return spaced and 2 * sum(map(str.isalpha, value)) > len(value)


def _matching(names: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [i for i, name in enumerate(names) if pattern.fullmatch(plain(name))]


def _named(names: Sequence[str], wanted: str, setting: str) -> int:
    # `image[1]` is a path, and must not be taken for the column `image_1`.
    for spell in (str.strip, str.casefold if "[" in wanted else plain):
        if spell(wanted) and spell(wanted) in (spelt := [spell(name) for name in names]):
            return spelt.index(spell(wanted))
    if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ColumnError(f"{option(setting)} names '{wanted}', but the columns are {some(names, 20)}")


def _refusal(problem: str, setting: str) -> ColumnError:
    return ColumnError(f"{problem}; choose with {option(setting)}")


def _undecided(what: str, names: Sequence[str], found: Sequence[int], setting: str) -> ColumnError:
    if found:
        return _refusal(f"the {what} could be in any of: {some(names[i] for i in found)}", setting)
    return _refusal(f"no column seems to hold the {what}, among: {some(names, 20)}", setting)


def _image_columns(
    names: Sequence[str], values: Values, options: CaptionOptions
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
    words = [i for i in range(len(names)) if values[i] and not mostly_prose(values[i])]
    unnamed = [i for i in words if not names_caption(names[i])] if len(names) == 2 else []
    named = [by_name, _matching(names, _VAGUE_ID), _matching(names, _LAST_RESORT_ID)]
    fitting = [[i for i in own if values[i] and not _are_sentences(values[i])] for own in named]
    found = next(filter(None, [ids[:1], *fitting, unnamed]), [])
    if not found and by_name:
        raise _refusal(f"{names[by_name[0]]} holds sentences, not names of images", "image_column")
    if len(found) != 1:
        raise _undecided("images", names, found, "image_column")
    return found[0], None


def _split_column(names: Sequence[str], values: Values, options: CaptionOptions) -> int | None:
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
    names: Sequence[str], values: Values, free: Sequence[int], options: CaptionOptions, role: Role
) -> list[int]:
    if given := options.caption_column:
        wanted = [given] if given in names else given.split(",")
        return list(dict.fromkeys(_named(names, name, "caption_column") for name in wanted))
    prose = [i for i in free if mostly_prose(values[i]) and not _FILE.fullmatch(plain(names[i]))]
    best = best_named([names[i] for i in free], [names[i] for i in prose], role)
    found = [i for i in free if names[i] in best]
    if not found:
        # With no name to go by, sentences that lie deeper have as good a claim.
        deeper = [i for i in free if i not in prose and any(map(holds_objects, values[i]))]
        found = prose + [i for i in deeper if names_caption(names[i])]
    found = found or [i for i in free if names_caption(names[i])]
    found = found or (list(free) if len(free) == 1 and names[free[0]].isdecimal() else [])
    # caption_1 to caption_5 are one set, but `english` and `french` are not.
    stems = {re.sub(r"\d", "", plain(names[i])) for i in found}
    if len(stems) != 1:
        raise _undecided("captions", names, found, "caption_column")
    return sorted(found, key=lambda i: [int(n) for n in re.findall(r"\d{1,9}", names[i])])
