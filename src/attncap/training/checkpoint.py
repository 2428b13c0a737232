"""Checkpoints, from which a killed run resumes."""

import logging
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from attncap.errors import InputError
from attncap.models.ops import Tensors
from attncap.training.step import Updater
from attncap.util.files import atomic_path, check_format

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """Random numbers are seeded anew at each step, so no generator's state belongs here."""

    epochs: list[dict[str, Any]] = field(default_factory=list)  # the finished ones' records
    batches_done: int = 0  # of the current epoch
    sums: dict[str, float] = field(default_factory=dict)  # its losses and seconds so far
    best_epoch: int = 0
    best_score: float = -1.0
    plateau_cuts: int = 0
    close_epoch: int = 0  # the last one to come within `select_within` of the best

    @property
    def kept_epoch(self) -> int:
        return max(self.best_epoch, self.close_epoch)

    @property
    def epochs_without_gain(self) -> int:
        return len(self.epochs) - self.best_epoch


def remove_checkpoint(path: Path) -> None:
    path.unlink(missing_ok=True)
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink(missing_ok=True)


def save_checkpoint(
    path: Path,
    updater: Updater,
    progress: Progress,
    best: Tensors,
    average: nn.Module | None = None,
) -> None:
    contents = {
        "format_version": FORMAT_VERSION,
        "weights": updater.objective.state_dict(),
        "optimiser": updater.optimiser.state_dict(),
        "scaler": updater.scaler.state_dict(),
        "progress": asdict(progress),
        "best": best,
        "average": None if average is None else average.state_dict(),
    }
    # Given a path, torch would not say that the disk is full.
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        torch.save(contents, file)


def resume(
    path: Path, updater: Updater, average: nn.Module | None = None
) -> tuple[Progress, Tensors]:
    """The progress and the best weights so far; a fresh start if there is no checkpoint."""
    if not path.exists():
        return Progress(), {}
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: the checkpoint is damaged; delete it to start again") from error
    check_format(path, "checkpoint", contents.get("format_version"), FORMAT_VERSION)
    updater.objective.load_state_dict(contents["weights"])
    updater.load_optimiser(contents["optimiser"])
    if average is not None and contents.get("average"):
        average.load_state_dict(contents["average"])
    if contents["scaler"]:
        updater.scaler.load_state_dict(contents["scaler"])
    progress = Progress(**contents["progress"])
    log.info("resuming at epoch %d, batch %d", len(progress.epochs) + 1, progress.batches_done + 1)
    return progress, contents["best"]
