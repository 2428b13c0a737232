"""A text file beside each photo, named so that the caption reader gives it to that photo alone."""

import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

from attncap.config.data import IMAGE_SUFFIXES, SIDECAR_SUFFIXES
from attncap.data.names import without_suffix
from attncap.errors import InputError
from attncap.util.files import write_text
from attncap.util.text import some

Files = dict[str, list[Path]]


class Sidecars:
    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._listing = cache(_listing)

    def lacks(self, photo: Path) -> bool:
        files = self._files(photo)
        return self._overwrite or not any(map(_holds_text, files))

    def add(self, photo: Path, caption: str) -> None:
        write_text(self._files(photo)[0], caption + "\n")

    def _files(self, photo: Path) -> list[Path]:
        """Those that hold its captions, or else the one to make: a.txt, or a.jpg.txt by a.png."""
        photo.stat()  # a sidecar must not hide that its photo is missing
        texts, claims = self._listing(photo.parent)
        stem = without_suffix(photo.name)
        long, short = _key(photo.name), _key(stem)
        if len(claims[short]) <= 1:
            return texts[long] or texts[short] or [photo.with_name(f"{stem}.txt")]
        if len(claims[long]) > 1:
            raise InputError(f"{photo}: {some(claims[long])} would share a .txt; rename one")
        if texts[long] or self._overwrite or not any(map(_holds_text, texts[short])):
            return texts[long] or [photo.with_name(f"{photo.name}.txt")]
        if all(other.name == photo.name or texts[_key(other.name)] for other in claims[short]):
            return texts[short]
        raise InputError(
            f"{photo}: {texts[short][0].name} may belong to any of {some(claims[short])}; "
            f"if it is this photo's, rename it to {photo.name}.txt"
        )


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _listing(folder: Path) -> tuple[Files, Files]:
    """By a text file's name less its suffix: such files, and the photos that would read them."""
    texts: Files = defaultdict(list)
    claims: Files = defaultdict(list)
    for file in sorted(folder.iterdir(), reverse=True):  # .txt before .caption
        if file.suffix.lower() in SIDECAR_SUFFIXES:
            texts[_key(file.stem)].append(file)
        elif file.suffix.lower() in IMAGE_SUFFIXES:
            claims[_key(file.name)].append(file)
            claims[_key(file.stem)].append(file)
    return texts, claims


def _holds_text(file: Path) -> bool:
    return file.exists() and bool(file.read_bytes().strip())
