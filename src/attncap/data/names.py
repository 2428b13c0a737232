"""Telling which image a name stands for, however a person or another tool spelt it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from attncap.config.data import IMAGE_SUFFIXES
from attncap.util.digests import file_names

_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)", re.ASCII)
# Folders that say nothing about which image is meant, unlike cats/ and dogs/.
_FLAT_FOLDER = re.compile(r"images?|imgs?|photos?|flicke?r\d+k.*")
# Label Studio's addresses of an uploaded file and of a local one.
_UPLOAD = re.compile(r"(?:.*/)?upload/\d+/[0-9a-f]{8}-([^/]+)")
_LOCAL_FILE = "/data/local-files/?d="


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    names = (name.removeprefix("./") for name in file_names(folder) if "__MACOSX" not in name)
    return [name for name in names if name.lower().endswith(suffixes)]


def _parse(name: str) -> tuple[str, tuple[str, ...], str]:
    """Its bare stem or number, its folders and its last part, in any case and with either slash."""
    if _LOCAL_FILE in name:
        name = unquote(name.partition(_LOCAL_FILE)[2])
    folded = unicodedata.normalize("NFC", name).casefold()
    *folders, last = [part for part in re.split(r"[\\/]", folded) if part not in ("", ".")] or [""]
    stem = without_suffix(last)
    return (number[1] if (number := _COCO_NAME.fullmatch(stem)) else stem), tuple(folders), last


def _as_uploaded(name: str) -> tuple[str, bool]:
    """The file name as Label Studio cleans it, without its prefix; and whether it is an upload."""
    upload = _UPLOAD.fullmatch(name)
    last = _parse(unquote(upload[1]) if upload else name)[2]
    return re.sub(r"[^-\w.]", "", last.replace(" ", "_")), bool(upload)


class ImageNames:
    """Finds an image by any of its names, or by a longer or shorter form of one.

    391895 and "val2014/COCO_val2014_000000391895.jpg" are one image. "cats/1.jpg" and "dogs/1.jpg"
    are two, since neither is short for the other, and so are "1.jpg" and "1.png".
    """

    def __init__(self, names: Iterable[Sequence[str]]) -> None:
        # Keyed by the stem, the last folders, and whether a longer path may end in those.
        self._known: dict[tuple[str, tuple[str, ...], bool], list[tuple[int, str, str]]]
        self._known = defaultdict(list)
        self._names = list(names)
        for image, aliases in enumerate(self._names):
            for name in dict.fromkeys(aliases):
                bare, folders, last = _parse(name)
                keys = [(bare, folders[start:], False) for start in range(len(folders) + 1)]
                keys.append((bare, folders, True))
                if folders and _FLAT_FOLDER.fullmatch(folders[-1]):
                    keys.append((bare, (), True))
                for key in keys:
                    self._known[key].append((image, name, last))

    def find(self, name: str) -> list[int]:
        """The positions of the images that fit best: more than one if the name is ambiguous."""
        if found := self._by_path(name):
            return found
        cleaned, is_upload = _as_uploaded(name)
        return sorted(self._by_upload.get((cleaned, not is_upload), ()))

    @cached_property
    def _by_upload(self) -> dict[tuple[str, bool], set[int]]:
        images = defaultdict(set)
        for image, aliases in enumerate(self._names):
            for name in aliases:
                images[_as_uploaded(name)].add(image)
        return images

    def _by_path(self, name: str) -> list[int]:
        bare, folders, last = _parse(name)
        stem = without_suffix(name.replace("\\", "/").rpartition("/")[2])
        for start in range(len(folders) + 1):
            ranked = defaultdict(set)
            for image, its_name, its_last in self._known.get(
                (bare, folders[start:], start > 0), ()
            ):
                both = last.endswith(IMAGE_SUFFIXES) and its_last.endswith(IMAGE_SUFFIXES)
                *its_folders, its_stem = without_suffix(its_name).replace("\\", "/").split("/")
                # train/images/1.jpg is not test/images/1.jpg, though both are in `images`.
                crossed = start and its_folders and folders[-1] == its_folders[-1].casefold()
                if (both and its_last != last) or (crossed and start == len(folders)):
                    continue
                same_stem = without_suffix(its_last) == without_suffix(last)
                # `both` comes first, so that 1.jpg is that file and not the image whose id is 1.
                rank = both, its_stem == stem, same_stem, len(its_folders) == len(folders)
                ranked[rank].add(image)
            if ranked:
                return sorted(ranked[max(ranked)])
        return []
