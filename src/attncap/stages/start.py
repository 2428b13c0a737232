"""Taking a trained model into an experiment."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from attncap.models.file import ModelFile, is_self_critical


def take(model: Path, output: Path) -> None:
    """Copy it without its history, whose times and curves are of other data."""
    file = ModelFile.load(model)
    record: dict[str, Any] = {
        **{key: value for key, value in file.header.training.items() if key.endswith("parameters")},
        "seconds": 0,
        "best_epoch": None,
        "epochs": [],
        "self_critical": is_self_critical(file.header.training),
    }
    replace(file, header=file.header.model_copy(update={"training": record})).save(output)
