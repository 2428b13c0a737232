"""Digests of contents, seeds derived by hashing, and a record of the files that a job read."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

DIGITS = 32
# A file's size, mtime, ctime and digest. `cp -p` keeps the mtime, but never the ctime.
State = tuple[int, int, int, str]
ABSENT: State = (0, 0, 0, "absent")
States = dict[str, State]  # by path

_states: States = {}
_recorders: ContextVar[tuple[States, ...]] = ContextVar("recorders", default=())


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGITS]


def file_digest(path: str | Path) -> str:
    return state(os.fspath(path))[-1]


def state(path: str, earlier: State | None = None) -> State:
    """A file is read only if its size or times are new. A folder counts by its files' names."""
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib would double the time for COCO's photos)
        if stat.S_ISDIR(found.st_mode):
            return 0, 0, 0, digest(file_names(path))
        times = found.st_size, found.st_mtime_ns, found.st_ctime_ns
        for known in (earlier, _states.get(path)):
            if known and known[:3] == times:
                return known
        _states[path] = (*times, _read(Path(path)))
    except (OSError, ValueError):  # whoever needs the file says why it cannot be read
        return ABSENT
    return _states[path]


def remember(states: Mapping[str, State]) -> None:
    _states.update(states)


def _read(path: Path) -> str:
    # Hugging Face's cache links a large file to blobs/SHA256. That may link on to a shared copy,
    # whose name is another hash, so links are followed one at a time.
    place = path
    while not _is_hub_blob(place) and place.is_symlink():
        place = place.parent / place.readlink()
    if _is_hub_blob(place):
        return place.name[:DIGITS]
    if not path.is_file():
        return "stream"  # reading a pipe would empty it
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


def _is_hub_blob(path: Path) -> bool:
    return path.parent.name == "blobs" and bool(re.fullmatch("[0-9a-f]{64}", path.name))


def file_names(folder: str | Path) -> list[str]:
    """The files in a folder and below it, except hidden ones."""
    names, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real, inner = os.path.realpath(parent), os.path.relpath(parent, folder)
        is_new = real not in seen  # a link may lead back up the tree
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and name[0] != ".")
        names += [f"{inner}/{name}" for name in files if is_new and name[0] != "."]
    return sorted(names)


@contextmanager
def noting() -> Iterator[States]:
    """Collects what this thread passes to `note`."""
    noted: States = {}
    token = _recorders.set((*_recorders.get(), noted))
    try:
        yield noted
    finally:
        _recorders.reset(token)


def note(path: Path) -> Path:
    """Say that a result depends on this file, which is about to be read, or on its absence."""
    for noted in _recorders.get():
        noted.setdefault(str(path), state(str(path)))
    return path


def note_contents(path: Path) -> None:
    """As `note`, but a folder counts by all that its files hold."""
    for name in file_names(note(path)):
        note(path / name)


def without_paths(settings: Any, files: Mapping[str, State]) -> Any:
    """JSON settings, less the paths that led to these files. Only their contents count."""

    def is_path(value: Any) -> bool:
        place = isinstance(value, str) and os.path.expanduser(value)  # noqa: PTH111 (never raises)
        return bool(place) and any(Path(file).is_relative_to(str(place)) for file in files)

    if isinstance(settings, dict):
        return {key: without_paths(v, files) for key, v in settings.items() if not is_path(v)}
    if isinstance(settings, list):
        return [without_paths(value, files) for value in settings if not is_path(value)]
    return settings


def derive_seed(*parts: int | str) -> int:
    """A seed for one purpose, so that no random stream shifts when another grows."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())
