"""Telling references from predictions by a column's name, since one file can hold both."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

# What the caller wants of a file. "captions" are those to train on.
Role = Literal["captions", "references", "predictions"]

# Names are compared in lower case, with all but letters and digits removed.
PICTURE = "(image|img|photo|picture|pic)"


def _names(kinds: str, after: str = "text") -> re.Pattern[str]:
    return re.compile(rf"{PICTURE}?({kinds})s?({after})?\d*")


_TEXT = "(text|caption|sentence|report|answer|str)s?"
_PREDICTION = _names("prediction|hypothesis")
_OWN_NAMES = {
    "predictions": _names(
        "predict(ion|ed)?|pred|hypothes[ie]s|hyp|generat(ed|ion)|candidate|(model)?output|res",
        _TEXT,
    ),
    "references": _names("reference|ref|groundtruth|gt|gold|true|truth|actual|target", _TEXT),
}
# The first kind that a file has wins, so a `comment` beside a `caption` is left alone.
_KINDS = [
    _names("caption"),
    _names("raw|sentence|reference|ref"),
    _names("text|description|desc|alt"),
    _names("comment|annotation"),
]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def role_named(name: str) -> str | None:
    return next((role for role, own in _OWN_NAMES.items() if own.fullmatch(plain(name))), None)


def names_caption(name: str) -> bool:
    return any(kind.fullmatch(plain(name)) for kind in (*_KINDS, *_OWN_NAMES.values()))


def is_for(name: str, role: Role) -> bool:
    return role_named(name) == ("predictions" if role == "predictions" else "references")


def is_for_other(name: str, role: Role) -> bool:
    return role_named(name) is not None and not is_for(name, role)


def best_named(names: Sequence[str], prose: Sequence[str], role: Role) -> list[str]:
    """Those of `names` that say best that they hold this role's captions.

    `prose` are the ones that hold sentences, as an `output` or a `target` may well not.
    """
    own = [name for name in prose if is_for(name, role)]
    predictions = [name for name in names if _PREDICTION.fullmatch(plain(name))]
    fitting = [name for name in names if not is_for_other(name, role)]
    usual = [[name for name in fitting if kind.fullmatch(plain(name))] for kind in _KINDS]
    ranked = {
        "captions": [*usual[:3], own, usual[3]],
        "references": [own, *usual],
        "predictions": [predictions, own, *usual],
    }
    return next(filter(None, ranked[role]), [])
