"""Digests of the code that decides each stage's result, so that Snakemake reruns what must be.

A digest follows a stage's imports, so a mistake here costs a rerun and never a stale number.
"""

import hashlib
from pathlib import Path

from attncap.config.registry import FAMILIES, PACKAGE, SOURCES
from attncap.util.source_code import imported_files, meaning

# Settings reach a rule as its parameters, and the rest decide no result.
EXEMPT = (
    *("__init__.py", "errors.py", "config/*", "data/archives.py", "data/download.py"),
    *("features/hub.py", "util/files.py", "util/progress.py", "models/store.py"),
    "training/watching.py",
)
_STAGES = {"prepare": "data", "extract": "features"}


def code_digest(stage: str, family: str | None = None, *entries: Path) -> str:
    """For a stage or a feature source, with a family and the files of any other entries."""
    waiting = [*entries, *([FAMILIES[family].file] if family else [])]
    if not (PACKAGE / "stages" / f"{_STAGES.get(stage, stage)}.py").is_file():
        stage, waiting = "extract", [SOURCES[stage].file]
    waiting.append(PACKAGE / "stages" / f"{_STAGES.get(stage, stage)}.py")
    exempt = {path for pattern in EXEMPT for path in PACKAGE.glob(pattern)}
    files: set[Path] = set()
    while waiting:
        if (path := waiting.pop()) not in files and path not in exempt:
            files.add(path)
            waiting += imported_files(path)
    parts = sorted(map(meaning, files))
    if stage == "report":  # its wording is its result, and making it again is cheap
        pages = sorted((PACKAGE / "report").rglob("*.*"))
        parts += [path.read_text("utf-8") for path in pages if path.suffix != ".pyc"]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
