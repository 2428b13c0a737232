"""Finding the file that a caption names, and checking that it can be read."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from filecmp import cmp
from functools import cached_property
from pathlib import Path, PurePosixPath

from attncap.config.data import IMAGE_SUFFIXES
from attncap.data.images import check_image
from attncap.errors import InputError
from attncap.progress import progress

# Above this many images, "auto" no longer decodes every JPEG. Flickr30k is below it.
DECODE_UP_TO = 40_000

_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")
# Folders that say nothing about which image is meant, unlike cats/ and dogs/.
_FLAT_FOLDER = re.compile(r"images?|imgs?|photos?|flicke?r\d+k.*")
_BATCH = 256


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str  # as the caption file has it
    file: str | None  # relative to the image folder; None if it was not found
    problem: str | None


def find_images(
    folder: Path, names: Sequence[str], check: str = "auto", threads: int = 1
) -> list[ImageFile]:
    """For each name, its file under `folder` and whatever is wrong with it."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of images")
    index = _Index(folder)
    quick = check == "quick" or (check == "auto" and len(names) > DECODE_UP_TO)

    def verify(image: ImageFile) -> ImageFile:
        try:
            if image.file is not None:
                check_image(folder / image.file, quick)
        except InputError as error:
            cause = str(error).removeprefix(f"{folder / str(image.file)}: ")
            return ImageFile(image.name, image.file, cause)
        return image

    found = [index.find(name) for name in progress(names, "Finding images", unit="image")]
    checked: list[ImageFile] = []
    bar = progress(None, "Checking images", total=len(found), unit="image")
    with bar, ThreadPoolExecutor(max(1, threads)) as pool:
        for start in range(0, len(found), _BATCH):  # in batches, so that Ctrl-C is prompt
            checked += pool.map(verify, found[start : start + _BATCH])
            bar.update(len(checked) - start)
    return checked


def _parts(name: str) -> tuple[str, ...]:
    """A path as any file system might have kept it: either slash, any case, either accent."""
    folded = unicodedata.normalize("NFC", name).casefold()
    return tuple(part for part in re.split(r"[\\/]", folded) if part not in ("", "."))


def _without_suffix(name: str) -> str:
    stem = name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
    return number[1] if (number := _COCO_NAME.fullmatch(stem)) else stem


class _Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> ImageFile:
        path = PurePosixPath(name)
        inside = not path.is_absolute() and ".." not in path.parts
        if inside and os.path.isfile(self.folder / name):  # noqa: PTH113 (never raises)
            return ImageFile(name, str(path), None)
        files = self._closest(name)
        if not files:
            return ImageFile(name, None, "missing")
        if not all(self._same(files[0], other) for other in files[1:]):
            return ImageFile(name, None, f"could be any of {', '.join(files[:5])}")
        return ImageFile(name, files[0], None)

    def _same(self, first: str, second: str) -> bool:
        try:
            return cmp(self.folder / first, self.folder / second, shallow=False)
        except OSError:
            return False

    def _closest(self, name: str) -> list[str]:
        *folders, last = _parts(name) or ("",)
        ranked = defaultdict(list)
        for file in self._by_stem.get(_without_suffix(last), ()):
            *its_folders, its_last = _parts(file)
            if last.endswith(IMAGE_SUFFIXES) and its_last != last:
                continue
            pairs = list(zip(reversed(folders), reversed(its_folders), strict=False))
            shared = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
            # Where the folders disagree, only a copy that was flattened into one will do.
            if shared == len(pairs) or (not shared and _FLAT_FOLDER.fullmatch(its_folders[-1])):
                exact = name.endswith(file.rpartition("/")[2])
                same_stem = its_last.rpartition(".")[0] == last
                ranked[shared, exact, same_stem].append(file)
        return sorted(ranked[max(ranked)], key=lambda f: (len(f), f)) if ranked else []

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in self._walk():
            files[_without_suffix(_parts(file)[-1])].append(file)
        return files

    def _walk(self) -> Iterator[str]:
        seen = set()
        for parent, folders, files in os.walk(self.folder, followlinks=True):
            real = os.path.realpath(parent)
            if real in seen:  # a link back up the tree
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(f for f in folders if not f.startswith((".", "__MACOSX")))
            inner = Path(parent).relative_to(self.folder).as_posix()
            prefix = "" if inner == "." else f"{inner}/"
            yield from (prefix + file for file in files if file.lower().endswith(IMAGE_SUFFIXES))
