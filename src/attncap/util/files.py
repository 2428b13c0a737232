"""Writing files so that no reader ever sees half of one, and reading our own JSON back."""

import errno
import json
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from attncap.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\..+\.(?:([0-9a-f]{8})-)?(\d{1,9})\.partial")
# There is no way to tell whether a writer on another host is alive.
_SECONDS_UNTIL_ABANDONED = 3600


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep_once(path.parent)
    temporary = path.with_name(f".{path.name}.{_HOST}-{os.getpid()}.partial")
    try:
        yield temporary
        temporary.replace(path)
    except Exception as error:
        # torch.save, for one, hides the system's error behind its own.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and (
                cause.errno in NO_ROOM or str(cause.filename) == str(temporary)
            ):
                raise OSError(cause.errno, cause.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


@cache
def _sweep_once(folder: Path) -> None:
    """Remove abandoned temporaries. Once for each folder, or filling it takes quadratic time."""
    for path in filter(is_abandoned, folder.glob(".*.partial")):
        with suppress(OSError):
            path.unlink()


def is_abandoned(path: Path) -> bool:
    """Whether this is the temporary file of a writer that was killed."""
    import psutil

    if not (writer := _PARTIAL.fullmatch(path.name)):
        return False
    if writer[1] == _HOST:
        return not psutil.pid_exists(int(writer[2]))
    try:
        return time.time() - path.stat().st_mtime > _SECONDS_UNTIL_ABANDONED
    except OSError:
        return False


def copy_file(source: Path, target: Path) -> None:
    """Never a hard link, through which writing to one would change the other."""
    with atomic_path(target) as temporary:
        shutil.copyfile(source, temporary)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read JSON that attncap wrote. Users' files go through `attncap.data`'s readers."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error


def check_format(path: Path, kind: str, found: object, newest: int) -> None:
    """Refuse a stored file that is not of this kind, or that a later release wrote."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path}: not an attncap {kind} file")
    if found > newest:
        raise InputError(
            f"{path}: {kind} format {found} is newer than this attncap reads ({newest}); "
            "upgrade attncap"
        )


def read_stored(path: Path, kind: str, newest: int) -> dict[str, Any]:
    stored = read_json(path)
    check_format(path, kind, isinstance(stored, dict) and stored.get("format_version"), newest)
    return stored
