"""Finding the file that a caption names, and checking that it can be read."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from filecmp import cmp
from functools import cached_property
from pathlib import Path, PurePosixPath

from attncap.config.data import IMAGE_SUFFIXES
from attncap.data.copies import fingerprint
from attncap.data.images import check_image
from attncap.data.names import ImageNames, list_files
from attncap.errors import InputError
from attncap.util.digests import file_digest, note
from attncap.util.progress import progress

# Above this many images, "auto" no longer decodes every JPEG. Flickr30k is below it.
DECODE_UP_TO = 40_000

_BATCH = 256


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str  # as the caption file has it
    file: str | None  # relative to the image folder; None if it was not found
    problem: str | None
    digest: str = ""
    fingerprint: bytes = b""


def find_images(
    folder: Path, names: Sequence[str], check: str = "auto", threads: int = 1, hashed: bool = False
) -> list[ImageFile]:
    """For each name, its file under `folder` and whatever is wrong with it.

    `hashed` adds each one's perceptual hash.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of images")
    index = _Index(folder)
    quick = check == "quick" or (check == "auto" and len(names) > DECODE_UP_TO)

    def verify(image: ImageFile) -> ImageFile:
        if image.file is None:
            return image
        digest = file_digest(folder / image.file)
        try:
            check_image(folder / image.file, quick)
            phash = fingerprint(folder / image.file) if hashed else b""
        except InputError as error:
            cause = str(error).removeprefix(f"{folder / str(image.file)}: ")
            return ImageFile(image.name, image.file, cause)
        return ImageFile(image.name, image.file, None, digest, phash)

    found = [index.find(name) for name in progress(names, "Finding images", unit="image")]
    checked: list[ImageFile] = []
    bar = progress(None, "Checking images", total=len(found), unit="image")
    with bar, ThreadPoolExecutor(max(1, threads)) as pool:
        for start in range(0, len(found), _BATCH):  # in batches, so that Ctrl-C is prompt
            checked += pool.map(verify, found[start : start + _BATCH])
            bar.update(len(checked) - start)
    for image in checked:
        note(folder / (image.file or image.name))
    return checked


class _Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> ImageFile:
        path = PurePosixPath(name)
        inside = not path.is_absolute() and ".." not in path.parts
        if inside and os.path.isfile(self.folder / name):  # noqa: PTH113 (never raises)
            return ImageFile(name, str(path), None)
        listed, names = self._listing
        files = [listed[index] for index in names.find(name)]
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

    @cached_property
    def _listing(self) -> tuple[list[str], ImageNames]:
        note(self.folder)
        files = sorted(list_files(self.folder, IMAGE_SUFFIXES), key=lambda file: (len(file), file))
        return files, ImageNames([file] for file in files)
