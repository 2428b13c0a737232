"""Writing files so that no reader ever sees half of one, and reading our own JSON back."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attncap.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    """Give a file a second name, which costs no space where the file system has hard links."""
    with atomic_path(target) as temporary:
        try:
            temporary.hardlink_to(source)
        except OSError:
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
