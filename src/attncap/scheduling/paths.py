"""Paths that Snakemake would read as patterns. It has no way to escape `{this}` or `<this>`."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attncap.scheduling.locks import STATE

_PATTERN = re.compile(r"[{}]|<\w+>")


def nameable(path: Path) -> str:
    """The path itself, or a link to it if Snakemake cannot spell its name."""
    if not _PATTERN.search(str(path)):
        return str(path)
    folder = STATE / "links" / hashlib.sha256(bytes(path)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    link = folder / re.sub("[{}<>]", "_", path.name)
    with suppress(FileExistsError):
        link.symlink_to(Path("..", "..", "..", path))  # relative if it is, so a project can move
    return str(link)


def output_folders(config: Mapping[str, Any]) -> dict[str, str]:
    """Those of the config's folders that the rules must know by another name."""
    renamed = {}
    for key in ("work_dir", "results_dir"):
        if _PATTERN.search(given := str(config.get(key))):
            folder = Path(given).expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            renamed[key] = nameable(folder)
    return renamed
