"""Splits that a caption file leaves to lists beside it, or to the images' folders."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from attncap.config.data import IMAGE_SUFFIXES
from attncap.data.captions.columns import names_image, split_named
from attncap.data.captions.rows import ReadError, identifier
from attncap.data.dataset import Split
from attncap.data.names import ImageNames, list_files
from attncap.errors import InputError
from attncap.util.text import read_text

_LIST_SUFFIXES = (".txt", ".csv", ".lst", ".list")
_FLICKR_LIST = re.compile(r"(?:.*[._-])?([a-z]+)images\.txt", re.IGNORECASE)
_LONGEST_LIST = 2**24  # bytes; COCO's names take a third of it


class Listed(NamedTuple):
    source: str
    split: Split
    positions: list[int]  # of its images
    unknown: list[str]


def split_lists(captions: Path) -> dict[Path, Split]:
    """The files beside a caption file, or in a folder of captions, that are named for one split."""
    inside = [p for p in captions.glob("*") if p.stem.isalpha()] if captions.is_dir() else []
    lists = {}
    for path in sorted([*captions.parent.glob("[!.]*"), *inside]):
        if path.suffix.lower() in _LIST_SUFFIXES and path != captions:
            flickr = _FLICKR_LIST.fullmatch(path.name)
            words = [flickr[1]] if flickr else re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path.stem)
            named = {split for word in words if (split := split_named(word))}
            if len(named) == 1 and path.is_file():
                lists[path] = named.pop()
    return lists


def from_flickr_lists(captions: Path, ids: Sequence[str]) -> list[Listed]:
    """Flickr8k keeps its splits beside the captions, in Flickr_8k.trainImages.txt and so on."""
    found, known = [], {name: position for position, name in enumerate(ids)}
    for path, split in split_lists(captions).items():
        if _FLICKR_LIST.fullmatch(path.name) and path.name.endswith(("Images.txt", "images.txt")):
            names = [line.strip() for line in read_text(path).split("\n") if line.strip()]
            if positions := [known[name] for name in names if name in known]:
                unknown = [name for name in names if name not in known]
                found.append(Listed(path.name, split, positions, unknown))
    return found


def from_lists(captions: Path, images: Sequence[Sequence[str]], wanted: bool) -> list[Listed]:
    """The lists that name any of `images`. Each image is given by all its names."""
    found, known = [], None
    for path, split in split_lists(captions).items():
        try:
            text = read_text(path) if wanted or path.stat().st_size < _LONGEST_LIST else ""
            lines = (line.strip().strip(',;"') for line in text.split("\n"))
            names = [identifier(line, path.name) for line in lines if line.strip()]
        except (InputError, ReadError):
            if wanted:
                raise
            continue  # only a requested list must be readable
        known = known or ImageNames(images)
        matches = {name: known.find(name) for name in names}
        if positions := [fits[0] for fits in matches.values() if len(fits) == 1]:
            unknown = [n for n in matches if len(matches[n]) != 1 and not names_image(n)]
            found.append(Listed(path.name, split, positions, unknown))
    return found


def from_folders(names: Sequence[str], folder: Path | None) -> list[Listed]:
    """By a folder in an image's name, or else by where under `folder` the image lies."""
    places = list(map(_split_folder, names))
    if folder and not all(places) and _has_split_folders(folder):
        files = list_files(folder, IMAGE_SUFFIXES)
        known = ImageNames([file] for file in files)
        for position, name in enumerate(names):
            if not places[position] and len(fits := known.find(name)) == 1:
                places[position] = _split_folder(files[fits[0]])
    return [
        Listed(f"{place}/", split, [n for n in range(len(names)) if places[n] == place], [])
        for place in sorted(set(places))
        if (split := split_named(place))
    ]


def _split_folder(name: str) -> str:
    return next(filter(split_named, reversed(re.split(r"[\\/]", name)[:-1])), "")


def _has_split_folders(folder: Path) -> bool:
    return any(split_named(inner.name) for depth in ("*/", "*/*/") for inner in folder.glob(depth))
