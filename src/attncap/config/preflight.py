"""A preflight: an experiment's own jobs, each cut short, in a folder of their own."""

from dataclasses import replace
from pathlib import Path

from attncap.config.base import Settings
from attncap.config.experiment import Experiment
from attncap.errors import ConfigError


class PreflightJob(Settings):
    """What the workflow tells a job about itself."""

    rule_name: str
    wildcards: dict[str, str]
    memory_mb: int  # asked of a scheduler, for all its processes
    minutes: int
    costs: Path  # where to write what it measured
    known_features: str | None = None


def costs_folder(preflight: Experiment) -> Path:
    return preflight.config.work_dir / "costs"


def as_preflight(experiment: Experiment) -> Experiment:
    """With one seed and one shard. It shares only downloads with the real run."""
    config = experiment.config
    folder = config.work_dir / experiment.name / "preflight"
    # An outside system's captions are for the whole split.
    if not (run := [name for name in config.run if experiment.members(name)]):
        raise ConfigError("every variant in `run` is an outside system, so none needs a preflight")
    changes = {
        "run": run,
        "work_dir": folder,
        "results_dir": folder / "results",
        "seeds": [1],
        "variants": {
            n: own.model_copy(update={"seeds": None}) for n, own in config.variants.items()
        },
        "keep_models": False,
    }
    compute = experiment.compute.model_copy(update={"shards": 1})
    return replace(experiment, config=config.model_copy(update=changes), compute=compute)
