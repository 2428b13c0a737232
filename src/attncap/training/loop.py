"""The training loop, for every model and objective."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from attncap.errors import ConfigError, TrainingError
from attncap.models.decoder import Decoder
from attncap.models.ops import Tensors
from attncap.models.pretrained import frozen_parameters
from attncap.training.batches import TrainingSet, epoch_order, load_batches
from attncap.training.checkpoint import resume, save_checkpoint
from attncap.training.distributed import ProcessGroup
from attncap.training.objectives import Objective
from attncap.training.optimisation import Average, learning_rate
from attncap.training.static_step import StaticUpdater
from attncap.training.step import Updater
from attncap.training.watching import Watcher
from attncap.util.digests import derive_seed
from attncap.util.progress import progress as progress_bar
from attncap.util.stopwatch import hardware

# Reading a loss makes the host wait for a GPU, so several steps' losses are read at once.
STEPS_BETWEEN_READINGS = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """Where and how a run happens. On a CPU, only its seed and processes shape its result."""

    name: str
    seed: int
    group: ProcessGroup
    checkpoint: Path
    checkpoint_seconds: float = 300
    workers: int = 0
    cuda_graphs: str = "auto"
    batches: int | None = None  # a preflight's epoch ends after so many
    watcher: Watcher | None = None


class Trainer:
    def __init__(
        self,
        objective: Objective,
        data: TrainingSet,
        validate: Callable[[Decoder], dict[str, float]],
        job: Job,
    ) -> None:
        self.model, self.settings = objective.model, objective.settings
        self.data, self.validate, self.job, self.group = data, validate, job, job.group
        self.updater = _updater(objective, job)
        self.batches = self.settings.epoch_batches(len(data))
        self.batches = min(self.batches, job.batches or self.batches)
        self.average = Average(self.model, self.settings.average_epochs * self.batches)
        self.progress, self.best = resume(job.checkpoint, self.updater, self.average.model)
        self.epochs = max(self.settings.epochs, math.ceil(self.settings.min_steps / self.batches))
        self.saved_at = time.monotonic()

    def run(self) -> dict[str, Any]:
        """Train, leave the kept epoch's weights in the model, and return the run's record."""
        progress, patience = self.progress, self.settings.stop_after or math.inf
        if self.job.watcher:
            self.job.watcher.start(progress, self.settings, self.epochs, self.batches)
        for record in progress.epochs:
            self._log(record)
        with progress_bar(
            None,
            self.job.name,
            total=self.epochs * self.batches,
            initial=len(progress.epochs) * self.batches + progress.batches_done,
            unit="batch",
            disable=not self.group.is_rank_zero,
        ) as self.bar:
            while len(progress.epochs) < self.epochs and progress.epochs_without_gain < patience:
                self._train_epoch()
                self._finish_epoch()
        self.model.load_state_dict(self.best)
        frozen = frozen_parameters(self.model)
        return {
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
            **({"frozen_parameters": frozen} if frozen else {}),
            "seconds": round(sum(record["seconds"] for record in progress.epochs), 2),
            "device": hardware(self.group.device),
            "processes": self.group.size,
            **self.updater.record(),
            "selected_by": self.settings.select_by,
            "best_epoch": progress.kept_epoch,
            "epochs": progress.epochs,
        }

    def _rate(self, step: int) -> float:
        steps = self.epochs * self.batches
        return learning_rate(self.settings, step, steps, self.progress.plateau_cuts)

    def _train_epoch(self) -> None:
        progress, job = self.progress, self.job
        epoch = len(progress.epochs)
        order = epoch_order(len(self.data), self.settings.batch_images, job.seed, epoch)
        batches = load_batches(
            self.data, order[progress.batches_done : self.batches], self.group.device, job.workers
        )
        pending: list[Tensors] = []
        read_at = asked_at = time.monotonic()
        for batch in batches:
            self._add("waited_seconds", time.monotonic() - asked_at)
            progress.batches_done += 1
            step = epoch * self.batches + progress.batches_done
            _seed(derive_seed(job.seed, "step", step, self.group.rank), self.group.device)
            pending.append(self.updater(batch, self._rate(step)))
            self.average.update(step)
            self.bar.update()
            if len(pending) == STEPS_BETWEEN_READINGS or progress.batches_done == self.batches:
                means = self._read(pending)
                self._add("seconds", time.monotonic() - read_at)
                if job.watcher:
                    job.watcher.step(step, means | {"learning_rate": self._rate(step)})
                self._save_if_due()
                pending, read_at = [], time.monotonic()
            asked_at = time.monotonic()

    def _add(self, name: str, value: float) -> None:
        self.progress.sums[name] = self.progress.sums.get(name, 0.0) + value

    def _read(self, pending: list[Tensors]) -> dict[str, float]:
        """Add these steps' losses to the epoch's sums, and return their means."""
        sums = {
            name: torch.stack([step[name] for step in pending]).sum().item() for name in pending[0]
        }
        by_rank, means = self.group.gather(sums), {}
        for name in sums:
            total = sum(rank_sums[name] for rank_sums in by_rank)
            if not math.isfinite(total):
                raise TrainingError(self._diverged(f"the {name} turned {total}"))
            self._add(name, total / self.batches)
            means[name] = total / len(pending)
        return means

    def _diverged(self, what: str) -> str:
        return (
            f"{self.job.name}: {what} in epoch {len(self.progress.epochs) + 1}, by batch "
            f"{self.progress.batches_done}. Lower training.learning_rate, or set "
            "training.clip_norm or training.precision: fp32"
        )

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise TrainingError(self._diverged("the weights turned nan"))

    def _finish_epoch(self) -> None:
        progress, settings, started = self.progress, self.settings, time.monotonic()
        self._require_finite_weights()
        scores = self.validate(self.average.model)
        self._add("seconds", time.monotonic() - started)
        epoch = len(progress.epochs) + 1
        record = {
            "epoch": epoch,
            "learning_rate": self._rate(epoch * self.batches),
            **{name: round(value, 4) for name, value in progress.sums.items()},
            "validation": {name: round(value, 6) for name, value in scores.items()},
        }
        progress.epochs.append(record)
        progress.batches_done, progress.sums = 0, {}
        score = scores[settings.select_by]
        # A tie goes to the later epoch: on little data BLEU-4 stays zero while the model learns.
        if score >= progress.best_score:
            progress.best_epoch, progress.best_score = epoch, score
        elif progress.epochs_without_gain % settings.plateau_epochs == 0:
            progress.plateau_cuts += 1
        if score >= progress.best_score - settings.select_within / 100:
            progress.close_epoch = epoch
            weights = self.average.model.state_dict()
            self.best = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        self._save_if_due()
        self._log(record)

    def _save_if_due(self) -> None:
        if (
            self.group.is_rank_zero
            and time.monotonic() - self.saved_at >= self.job.checkpoint_seconds
        ):
            self._require_finite_weights()
            save_checkpoint(
                self.job.checkpoint, self.updater, self.progress, self.best, self.average.model
            )
            self.saved_at = time.monotonic()

    def _log(self, record: dict[str, Any]) -> None:
        if not self.group.is_rank_zero:
            return
        if self.job.watcher:
            self.job.watcher.epoch(record)
        if bar := getattr(self, "bar", None):
            bar.clear()
        reward = f", reward {record['reward']:.3f}" if "reward" in record else ""
        scores = record["validation"]
        perplexity = f", perplexity {scores['perplexity']:.2f}" if "perplexity" in scores else ""
        log.info(
            f"{self.job.name} epoch {record['epoch']}/{self.epochs}: loss {record['loss']:.3f}"
            f"{reward}, validation BLEU-4 {100 * scores['Bleu_4']:.1f}, "
            f"CIDEr {100 * scores['CIDEr']:.1f}{perplexity}, "
            f"rate {record['learning_rate']:.2g}, {record['seconds']:.0f} s"
        )


def _updater(objective: Objective, job: Job) -> Updater:
    group, settings = job.group, objective.settings
    objective.to(group.device)
    can_capture = group.device.type == "cuda" and group.size == 1
    if job.cuda_graphs == "always" and not can_capture:
        raise ConfigError("compute.cuda_graphs is always, which needs a GPU and one process")
    if job.cuda_graphs != "never" and can_capture:
        return StaticUpdater(objective, settings, group.device, job.cuda_graphs == "always")
    # Self-critical training leaves out penalties, and with them such layers as ARNet.
    wrapped = group.wrap(objective, has_unused_parameters=settings.objective == "self_critical")
    return Updater(wrapped, settings, group.device, group.size)


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
