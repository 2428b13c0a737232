"""The model that comes with attncap."""

from os import PathLike
from pathlib import Path

READY = "ready"
READY_FILE = Path(__file__).resolve().parents[1] / "ready.safetensors"


def model_path(name: str | PathLike[str]) -> Path:
    """`ready` names that model, unless a file here has the name."""
    return READY_FILE if str(name) == READY and not Path(READY).is_file() else Path(name)
