"""Telling which image a name in another tool's output stands for."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from attncap.config.features import MatchBy
from attncap.data.dataset import Example
from attncap.errors import InputError

_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)", re.ASCII)
_SUFFIX = re.compile(r"\.(jpe?g|png|bmp|gif|tiff?|webp)$", re.IGNORECASE)


class ImageNames:
    """Knows an image by its id or its file, with or without folder, suffix and COCO's prefix."""

    def __init__(self, examples: Sequence[Example], match_by: MatchBy = "auto") -> None:
        self._examples = examples
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for index, example in enumerate(examples):
            names = {"id": [str(example.id)], "file": [example.file]}
            for name in names.get(match_by, names["id"] + names["file"]):
                self._exact[name].add(index)
                self._exact[_SUFFIX.sub("", name)].add(index)
                self._loose[_bare(PurePosixPath(name).name)].add(index)

    def find(self, name: str, where: str) -> Example | None:
        found = self._exact.get(name) or self._exact.get(_SUFFIX.sub("", name))
        if not found:
            # An image in a folder of its own is not the one that another folder's name means.
            found = {
                index
                for index in self._loose.get(_bare(PurePosixPath(name).name), ())
                if "/" not in name or "/" not in self._examples[index].file
            }
        matches = [self._examples[index] for index in sorted(found)]
        if len(matches) > 1:
            both = " or ".join(f"{match.file} (id {match.id})" for match in matches[:2])
            raise InputError(
                f"{where}: '{name}' could mean {both}; set `match_by` to id or file, "
                "or name it by its path in the image folder"
            )
        return matches[0] if matches else None


def _bare(name: str) -> str:
    stem = _SUFFIX.sub("", name)
    return number[1] if (number := _NUMBER.fullmatch(stem)) else stem


def require_all(examples: Sequence[Example], found: Collection[object], lack: str) -> None:
    """Refuse a source that leaves out images, naming them."""
    if missing := [example.file for example in examples if example.id not in found]:
        more = f" and {len(missing) - 20} more" if len(missing) > 20 else ""
        raise InputError(
            f"{lack} for {len(missing)} of {len(examples)} images: {', '.join(missing[:20])}{more}"
        )
