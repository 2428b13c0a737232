"""Telling `attncap status` and TensorBoard how training goes. Nothing here affects a model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attncap.config.training import TrainingSettings
from attncap.training.checkpoint import Progress
from attncap.util.heartbeat import Heartbeat


class Watcher:
    def __init__(self, events: Path | None) -> None:
        self._events = events
        self._writer: Any = None
        self.state: dict[str, Any] = {}

    def start(
        self, progress: Progress, settings: TrainingSettings, epochs: int, batches: int
    ) -> None:
        self._progress, self._epochs, self._batches = progress, epochs, batches
        self._settings, self._resumed_epochs = settings, len(progress.epochs)
        if self._events:
            from torch.utils.tensorboard import SummaryWriter

            if not (done := self._steps_done()):  # any curves there are from an earlier run
                shutil.rmtree(self._events, ignore_errors=True)
            # Drop the curves after the checkpoint, since those steps are repeated.
            self._writer = SummaryWriter(self._events, purge_step=done + 1, flush_secs=10)
        self._describe()

    def step(self, step: int, losses: dict[str, float]) -> None:
        self._describe()
        self._write("training", losses, step)

    def epoch(self, record: dict[str, Any]) -> None:
        self._describe()
        if record["epoch"] > self._resumed_epochs:
            self._write("validation", record["validation"], record["epoch"] * self._batches)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _steps_done(self) -> int:
        return len(self._progress.epochs) * self._batches + self._progress.batches_done

    def _write(self, group: str, scalars: dict[str, float], step: int) -> None:
        for name, value in scalars.items() if self._writer else ():
            self._writer.add_scalar(f"{group}/{name}", value, step)

    def _describe(self) -> None:
        progress, done = self._progress, self._steps_done()
        spent = sum(epoch["seconds"] for epoch in progress.epochs) + progress.sums.get("seconds", 0)
        by, kept = self._settings.select_by, progress.kept_epoch
        self.state = {
            "epoch": min(len(progress.epochs) + 1, self._epochs),
            "epochs": self._epochs,
            "selected_by": by,
            "best": progress.epochs[kept - 1]["validation"][by] if kept else None,
            "best_epoch": kept,
            "seconds_left": spent / done * (self._epochs * self._batches - done) if done else None,
            "may_stop_early": self._settings.stop_after is not None,
        }


@contextmanager
def watching(model: Path, tensorboard: bool) -> Iterator[Watcher]:
    """The status lies beside the model, and is removed if the training succeeds."""
    watcher = Watcher(model.parent / "tensorboard" / model.stem if tensorboard else None)
    heartbeat, ending = Heartbeat(model.with_suffix(".status"), lambda: watcher.state), "stopped"
    try:
        yield watcher
        ending = "done"
    except Exception:
        ending = "failed"
        raise
    finally:
        heartbeat.stop(ending)
        watcher.close()
    heartbeat.path.unlink(missing_ok=True)
