"""One variant's runs: their scores, and how they were made as far as the score files tell."""

import re
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, mode
from typing import Any, NamedTuple

import pandas as pd

from attncap.config.models import as_stored
from attncap.metrics.score_file import ScoreRecord
from attncap.metrics.statistics import ImageStatistics


class Timing(NamedTuple):
    seconds_per_image: float
    hardware: str
    shared: bool  # other work competed for the processor


class Regime(NamedTuple):
    """What rows must share for the best of them to mean something."""

    backbones: tuple[str, ...]
    is_self_critical: bool
    is_ensemble: bool
    elsewhere: str  # the variant's name, if it was not trained here


def signature_of(run: ScoreRecord) -> dict[str, str]:
    return dict(field.strip().partition(":")[::2] for field in run.signature.split("|"))


def recipe_of(run: ScoreRecord) -> dict[str, Any] | None:
    recipe = run.training.get("recipe")
    return (
        recipe | {"model": as_stored(recipe["model"])} if recipe and "model" in recipe else recipe
    )


@dataclass(frozen=True)
class Variant:
    name: str
    runs: list[ScoreRecord]
    table: pd.DataFrame  # its rows of the table of runs

    @cached_property
    def _final(self) -> dict[Any, pd.Series]:
        return dict(iter(self.table[self.table.epoch.isna()].groupby("measure").value))

    def by_seed(self, measure: str) -> pd.Series:
        """Empty unless every seed has the value: a mean over only some would mislead."""
        values = self._final.get(measure, [])
        return values if len(values) == len(self.runs) else self.table.value[:0]

    def score(self, measure: str) -> float | None:
        return float(values.mean()) if len(values := self.by_seed(measure)) else None

    def spread(self, measure: str) -> float | None:
        return float(values.std()) if len(values := self.by_seed(measure)) > 1 else None

    @property
    def per_image(self) -> list[ImageStatistics]:
        return [run.per_image for run in self.runs]

    @property
    def signature(self) -> dict[str, str]:
        return signature_of(self.runs[0])

    @property
    def recipe(self) -> dict[str, Any]:
        return recipe_of(self.runs[0]) or {}

    @property
    def family(self) -> str:
        return str(self.recipe.get("model", {}).get("family", ""))

    @property
    def parent(self) -> str | None:
        return self.runs[0].training.get("follows")

    def is_trained_as(self, other: "Variant") -> bool:
        """Then the two differ only in decoding."""
        ours, theirs = ((v.recipe, v.signature.get("features")) for v in (self, other))
        return ours == theirs

    def recorded(self, key: str) -> str:
        """An entry of the training record; all its values, if the seeds differ in it."""
        return " and ".join(sorted({str(r.training[key]) for r in self.runs if key in r.training}))

    @property
    def epochs(self) -> str:
        """Its budget after those of the models that it went on from, such as "5 + up to 20"."""
        budgets, stage = [], self.recipe
        ran = max(len(run.training.get("epochs", [])) for run in self.runs)
        while stage and (training := stage.get("training", {})).get("epochs"):
            count = max(training["epochs"], ran)  # `min_steps` may have added some
            budgets.append(f"up to {count}" if training.get("stop_after") else str(count))
            stage, ran = stage.get("parent", {}), 0
        return " + ".join(reversed(budgets))

    @property
    def regime(self) -> Regime:
        sets = re.findall(r"(?:^|\+)(?:grid|regions)/([^+]*)", self.signature.get("features", ""))
        # A detector comes first, and only places the boxes.
        networks = {re.split(r"[@(]", details.rpartition("/")[2])[0] for details in sets}
        epochs = self.runs[0].training.get("epochs", [])
        return Regime(
            tuple(sorted(networks)),
            any("reward" in epoch for epoch in epochs),
            "ensemble" in self.signature,
            self.name if "system" in self.signature else "",
        )

    @property
    def timing(self) -> Timing | None:
        """The mean decoding time of the seeds that were timed alike, undisturbed if any were."""
        timed = [Timing(**r.training["decoding"]) for r in self.runs if "decoding" in r.training]
        if not (timed := [timing for timing in timed if not timing.shared] or timed):
            return None
        hardware = mode(timing.hardware for timing in timed)
        seconds = fmean(t.seconds_per_image for t in timed if t.hardware == hardware)
        return Timing(seconds, hardware, timed[0].shared)

    def basis(self, measure: str) -> str:
        """What two variants must share for their values of this measure to be compared."""
        if measure == "decoding":
            return self.timing.hardware if self.timing else ""
        # Fewer or shorter tokens make any caption likelier.
        key = {"perplexity": "vocabulary", "training_seconds": "device"}.get(measure)
        return self.recorded(key) if key else ""
