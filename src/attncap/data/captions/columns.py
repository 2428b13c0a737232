"""Choosing the columns of images, captions and splits, by name or else by content."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from attncap.config.data import CaptionOptions
from attncap.data.captions.rows import (
    ColumnError,
    ReadError,
    flatten,
    is_caption,
    is_image_name,
    option,
)
from attncap.data.dataset import Split
from attncap.data.scripts import is_unspaced
from attncap.util.text import some

# What the caller wants of a file, since one file can hold both. "captions" are those to train on.
Role = Literal["captions", "references", "predictions"]
Sample = dict[str, list[Any]]  # each column's first values that are not blank

# Names are compared in lower case, with all but letters and digits removed.
_IMAGE = "(image|img|photo|picture|pic)"


def _names(kinds: str, after: str = "text") -> re.Pattern[str]:
    return re.compile(rf"{_IMAGE}?({kinds})s?({after})?\d*")


_TEXT = "(text|caption|sentence|report|answer|str)s?"
_PREDICTION = _names("prediction|hypothesis")
_ROLE_NAMES = {
    "predictions": _names(
        "predict(ion|ed)?|pred|hypothes[ie]s|hyp|generat(ed|ion)|candidate|(model)?output|res"
        "|(model)?response|reply|completion",
        _TEXT,
    ),
    "references": _names("reference|ref|groundtruth|gt|gold|true|truth|actual|target", _TEXT),
}
_PROMPT = re.compile("(user|system|input)?(prompt|question|instruction|query|system|input)(text)?")
_ANSWER = re.compile("(model)?(response|reply|completion|output)s?")
# The first kind that a file has wins, so a `comment` beside a `caption` is left alone.
_KINDS = [
    _names("caption"),
    _names("raw|sentence|reference|ref"),
    _names("text|description|desc|alt"),
    _names("comment|annotation"),
]
_FILE = re.compile(rf"{_IMAGE}s?|{_IMAGE}?(file|filename|filepath|path)s?|{_IMAGE}names?")
_ID = re.compile(rf"({_IMAGE}|coco)id")
_VAGUE_ID = re.compile("id|name|key")
_LAST_RESORT_ID = re.compile("uu?id")
_SPLIT = re.compile("(data|dataset)?split")
_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Columns:
    id: str
    file: str | None
    captions: list[str]
    split: str | None
    rivals: list[str]  # others that might hold the captions
    notes: list[str]

    def by_role(self) -> dict[str, list[str]]:
        image = [self.id] if self.file in (None, self.id) else [self.id, str(self.file)]
        split = {} if self.split is None else {"split": [self.split]}
        return {"image": image, "caption": self.captions, **split}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def split_named(text: str) -> Split | None:
    return _SPLIT_NAMES.get(plain(text).rstrip("0123456789"))  # as in train2014


def names_image(name: str) -> bool:
    return any(kind.fullmatch(plain(name)) for kind in (_FILE, _ID, _VAGUE_ID, _LAST_RESORT_ID))


def names_caption(name: str) -> bool:
    return any(kind.fullmatch(plain(name)) for kind in (*_KINDS, *_ROLE_NAMES.values()))


def is_for(name: str, role: Role) -> bool:
    pattern = _ROLE_NAMES["predictions" if role == "predictions" else "references"]
    return bool(pattern.fullmatch(plain(name)))


def is_for_other(name: str, role: Role) -> bool:
    return is_for(name, "references" if role == "predictions" else "predictions")


def best_named(sample: Sample, role: Role) -> list[str]:
    """The columns whose names best fit this role's captions."""
    # An `output` or a `target` may hold labels, so the content counts too.
    for_role = [name for name in sample if is_for(name, role) and mostly_prose(sample[name])]
    fitting = [name for name in sample if not is_for_other(name, role)]
    usual = [_matching(fitting, kind) for kind in _KINDS]
    ranked = {
        "captions": [*usual[:3], for_role, usual[3]],
        "references": [for_role, *usual],
        "predictions": [_matching(sample, _PREDICTION), for_role, *usual],
    }
    return next(filter(None, ranked[role]), [])


def choose_columns(sample: Sample, options: CaptionOptions, role: Role) -> Columns:
    """By the options, else by the usual names, else by what the first rows hold."""
    firsts = {name: list(map(first_item, values)) for name, values in sample.items()}
    id_column, file_column = _image_columns(firsts, options)
    split = _split_column(sample, options)
    free = {name: sample[name] for name in sample if name not in (id_column, file_column, split)}
    if given := options.caption_column:
        wanted = [given] if given in sample else given.split(",")
        captions = list(dict.fromkeys(_named(sample, name, "caption_column") for name in wanted))
    else:
        captions = _caption_columns(free, list(sample), role)
    if any(map(holds_objects, firsts[id_column])):
        raise _refusal(f"{id_column} holds objects, not names of images", "image_column")
    for name in captions:
        if 2 * sum(map(is_caption, sample[name])) < len(sample[name]):
            raise _refusal(f"{name} holds objects, and a caption must be text", "caption_column")

    notes, image = [], file_column or id_column
    if any(isinstance(value, list) and len(value) > 1 for value in sample[image]):
        notes.append(
            f"took the first image of each list in {image}; for another, set "
            f"{option('image_column')} to {image}[1]"
        )
    others = {name: values for name, values in free.items() if name not in captions}
    if not options.image_column and file_column is None:
        skipped = [name for name in _matching(others, _FILE) if _are_sentences(others[name])]
        notes += [f"{name} holds sentences, so {image} names the images" for name in skipped]
    rivals = [
        name
        for name, values in others.items()
        if mostly_prose(values) or any(map(holds_objects, values)) or is_for(name, role)
    ]
    return Columns(id_column, file_column, captions, split, [] if given else rivals, notes)


def first_item(value: object) -> object:
    return next(iter(flatten(value)), None) if isinstance(value, list) else value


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


def _has_sentences(values: list[Any]) -> bool:
    """Whether most values hold a sentence, at any depth."""

    def search(value: Any) -> bool:
        items = value.values() if isinstance(value, dict) else value
        return any(map(search, items)) if isinstance(value, dict | list) else is_sentence(value)

    return 2 * sum(map(search, values)) > len(values)


def _is_prose(value: object) -> bool:
    if isinstance(value, dict):
        return is_caption(value) and any(
            isinstance(v, str) and _is_prose(v) for v in value.values()
        )
    if isinstance(value, list):
        return any(map(_is_prose, value))
    if not isinstance(value, str) or is_image_name(value):
        return False
    # Chinese, Japanese and Thai put no spaces between words.
    spaced = len(value.split()) > 1 or any(c >= "\u3000" for c in value) or is_unspaced(value)
    return spaced and 2 * sum(map(str.isalpha, value)) > len(value)


def _matching(names: Iterable[str], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(plain(name))]


def _named(sample: Sample, wanted: str, setting: str) -> str:
    # `image[1]` is a path, and must not be taken for the column `image_1`.
    for spell in (str.strip, str.casefold if "[" in wanted else plain):
        if found := [name for name in sample if spell(wanted) and spell(name) == spell(wanted)]:
            return found[0]
    if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(sample):
        return list(sample)[int(wanted) - 1]
    raise ColumnError(f"{option(setting)} names '{wanted}', but the columns are {some(sample, 20)}")


def _refusal(problem: str, setting: str) -> ColumnError:
    return ColumnError(f"{problem}; choose with {option(setting)}")


def _undecided(what: str, names: Iterable[str], found: Sequence[str], setting: str) -> ColumnError:
    if found:
        return _refusal(f"the {what} could be in any of: {some(found)}", setting)
    return _refusal(f"no column seems to hold the {what}, among: {some(names, 20)}", setting)


def _image_columns(sample: Sample, options: CaptionOptions) -> tuple[str, str | None]:
    """The columns of ids and of file names, which may be the same."""
    if options.image_column:
        chosen = _named(sample, options.image_column, "image_column")
        return chosen, chosen if mostly_image_names(sample[chosen]) else None
    filled = [name for name in sample if sample[name]]
    ids = sorted(_matching(filled, _ID), key=lambda name: plain(name) != "cocoid")
    by_name = _matching(filled, _FILE)
    by_content = [name for name in filled if mostly_image_names(sample[name])]
    files = [name for name in by_content if name in by_name + ids] or by_content
    if len(files) > 1:
        # A name beside its own path or address is one image; two different names are not.
        last_parts = {tuple(re.split(r"[\\/]", str(v))[-1] for v in sample[name]) for name in files}
        if len(last_parts) > 1:
            raise _undecided("images", sample, files, "image_column")
        files.sort(key=lambda name: -sum(len(str(v)) for v in sample[name] if "://" not in str(v)))
    if files:
        return (ids or files)[0], files[0]
    short = [name for name in filled if not _are_sentences(sample[name])]
    named = [_matching(short, pattern) for pattern in (_FILE, _VAGUE_ID, _LAST_RESORT_ID)]
    unnamed = [name for name in filled if not (mostly_prose(sample[name]) or names_caption(name))]
    found = next(filter(None, [ids[:1], *named, unnamed if len(sample) == 2 else []]), [])
    if not found and by_name:
        raise _refusal(f"{by_name[0]} holds sentences, not names of images", "image_column")
    if len(found) != 1:
        raise _undecided("images", sample, found, "image_column")
    return found[0], None


def _split_column(sample: Sample, options: CaptionOptions) -> str | None:
    if given := options.split_column:
        return None if given.lower() == "none" else _named(sample, given, "split_column")
    found = _matching(sample, _SPLIT)[:1] or [
        name
        for name, values in sample.items()
        # COCO's `filepath` holds train2014 and val2014, which are not Karpathy's splits.
        if not (names_caption(name) or _FILE.fullmatch(plain(name)))
        if values and all(split_named(str(value)) for value in values)
    ]
    if len(found) > 1:
        raise _undecided("splits", sample, found, "split_column")
    return found[0] if found else None


def _caption_columns(sample: Sample, all_names: list[str], role: Role) -> list[str]:
    named = [name for name in sample if names_caption(name)]
    prose = [n for n in sample if mostly_prose(sample[n]) and not _FILE.fullmatch(plain(n))]
    prompts = _matching(sample, _PROMPT)
    if role == "predictions":  # a generated picture's prompt may well be its reference
        prose = [name for name in prose if name not in prompts]
    deeper = [name for name in named if name not in prose and any(map(holds_objects, sample[name]))]
    headerless = [name for name in sample if name.isdecimal() and len(sample) == 1]
    found = best_named(sample, role) or prose + deeper or named or headerless
    # caption_1 to caption_5 are one set, but `english` and `french` are not.
    if len({re.sub(r"\d", "", plain(name)) for name in found}) != 1:
        raise _undecided("captions", all_names, found, "caption_column")
    if plain(found[0]) == "text":  # as often the prompt as the caption
        varies = len(set(map(str, sample[found[0]]))) > 1
        other = [n for n in sample if is_for_other(n, role) and not _ANSWER.fullmatch(plain(n))]
        known = found + prompts + (other if varies else [])
        if rivals := [n for n in sample if n not in known and _has_sentences(sample[n])]:
            # Not a ColumnError, or a path into a rival would be taken.
            raise ReadError(str(_undecided("captions", sample, found + rivals, "caption_column")))
    return sorted(found, key=lambda name: [int(n) for n in re.findall(r"\d{1,9}", name)])
