"""Loading the files that register families, feature sources and metrics."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from os import PathLike
from pathlib import Path

from attncap.errors import ConfigError


def load_plugins(paths: Iterable[str | PathLike[str]]) -> None:
    for given in paths:
        path = Path(given).expanduser().resolve()
        if path.suffix != ".py" or not path.is_file():
            raise ConfigError(f"{given}: no such plugin; a plugin is a .py file")
        # Last, so that the modules beside it can be imported but hide no library.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = find_spec(path.stem) if path.stem.isidentifier() else None
        is_free = spec and spec.origin and Path(spec.origin).resolve() == path
        load_module(path.stem if is_free else f"_{hashlib.sha1(bytes(path)).hexdigest()}", path)


def load_installed() -> None:
    for name in _installed():
        if not (spec := find_spec(name)) or not spec.origin:
            raise ConfigError(f"the installed plugin {name} is missing; install its package again")
        load_module(name, Path(spec.origin))


@cache
def _installed() -> list[str]:
    return [point.module for point in entry_points(group="attncap.plugins")]


def load_module(name: str, path: Path) -> None:
    try:
        if name in sys.modules:
            return
        if find_spec(name):
            importlib.import_module(name)
        elif (spec := spec_from_file_location(name, path)) and spec.loader:
            spec.loader.exec_module(sys.modules.setdefault(name, module_from_spec(spec)))
    except Exception as error:
        sys.modules.pop(name, None)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise ConfigError(
            f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from error
