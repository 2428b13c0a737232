"""A preflight: an experiment's own jobs, each cut short, in a folder of their own."""

import resource
import sys
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from attncap.config.experiment import Experiment
from attncap.config.variants import Outside
from attncap.errors import ConfigError
from attncap.util.files import read_json, write_json
from attncap.util.progress import Loop


def as_preflight(experiment: Experiment) -> Experiment:
    """With one seed and one shard. It shares only downloads with the real run."""
    config = experiment.config
    folder = config.work_dir / experiment.name / "preflight"
    # An outside system's captions are for the whole split.
    if not (run := [name for name in config.run if type(experiment.variants[name]) is not Outside]):
        raise ConfigError("every variant in `run` is an outside system, so none needs a preflight")
    changes = {
        "run": run,
        "work_dir": folder,
        "results_dir": folder / "results",
        "seeds": [1],
        "variants": {
            n: entry.model_copy(update={"seeds": None}) for n, entry in config.variants.items()
        },
        "keep_models": False,
    }
    compute = experiment.compute.model_copy(update={"shards": 1})
    return replace(experiment, config=config.model_copy(update=changes), compute=compute)


@dataclass(frozen=True)
class Costs:
    """What a job cost: its time, its memory, and the pace of its loops."""

    rule: str
    wildcards: dict[str, str]
    fixed_seconds: float = 0  # outside its loops
    loops: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # items, seconds each
    memory: int = 0  # bytes, of its largest process
    gpu_memory: int = 0
    written: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    # Of a scheduler, for all its processes. A job on the submitting host asks for nothing.
    asked_mb: int | None = None
    asked_minutes: int | None = None

    def pace(self, unit: str) -> float:
        """Seconds for one image or batch, in all the loops that count them."""
        return sum(seconds for _, seconds in self.loops.get(unit, []))

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Costs":
        return cls(**read_json(path))


def measured(started: float, loops: list[Loop]) -> dict[str, Any]:
    """Of this process and its children, since `started` by the monotonic clock."""
    usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    outside = time.monotonic() - started - sum(loop.seconds for loop in loops)
    paces: dict[str, list[tuple[int, float]]] = {}
    for loop in filter(lambda loop: loop.items, loops):
        paces.setdefault(loop.unit, []).append((loop.items, loop.pace))
    torch = sys.modules.get("torch")
    return {
        # Waiting for a free GPU takes no CPU time, and is no part of the job.
        "fixed_seconds": max(0, min(outside, sum(u.ru_utime + u.ru_stime for u in usage))),
        "loops": paces,
        "memory": max(u.ru_maxrss for u in usage) * (1 if sys.platform == "darwin" else 1024),
        "gpu_memory": torch.cuda.max_memory_reserved() if torch else 0,
    }


def bytes_in(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
