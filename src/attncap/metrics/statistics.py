"""Each metric's rows for each image, from which any sample of images can be scored again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from attncap.config import registry
from attncap.config.metrics import STANDARD, MetricSettings
from attncap.errors import ConfigError
from attncap.metrics.metric import Column, References, System


class ImageStatistics:
    """One system's rows, by metric. A metric that was not measured is absent."""

    def __init__(self, *standard: np.ndarray | None, **further: np.ndarray | None) -> None:
        given = dict(zip(("bleu", "rouge", "cider", "meteor"), standard, strict=False)) | further
        self.rows = {name: rows for name, rows in given.items() if rows is not None}

    def __len__(self) -> int:
        return len(next(iter(self.rows.values())))

    def corpus(self) -> dict[str, float]:
        scores = self.resampled(np.ones((1, len(self))))
        return {key: float(score) for key, (score,) in scores.items() if np.isfinite(score)}

    def resampled(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Each score on R samples, where sample r holds image i `counts[r, i]` times."""
        counts, found = np.asarray(counts, dtype=np.float64), dict[str, np.ndarray]()
        for name in dict.fromkeys([*STANDARD, *self.rows]):
            if name in self.rows and (entry := registry.METRICS.get(name)):
                scores = entry.implementation.scores(self.rows[name], counts)
                found |= dict(zip(entry.implementation.columns, scores.T, strict=True))
        return found


@dataclass(frozen=True)
class Scores:
    corpus: dict[str, float]  # a score that was not measured is absent
    per_image: ImageStatistics


def columns(metrics: Iterable[str] = ()) -> dict[str, Column]:
    """The standard metrics' columns, then those of any of `metrics` that are registered."""
    entries = filter(None, map(registry.METRICS.get, [*STANDARD, *metrics]))
    return {
        key: column for entry in entries for key, column in entry.implementation.columns.items()
    }


def measure(
    metrics: Sequence[MetricSettings], references: References, systems: Sequence[System]
) -> list[Scores]:
    results = [Scores({}, ImageStatistics()) for _ in systems]
    for settings in metrics:
        measured = type(settings).implementation(settings, references).measure(systems)
        for result, found in zip(results, measured, strict=True):
            if found is not None:
                if taken := found[0].keys() & result.corpus.keys():
                    raise ConfigError(f"{settings.name}: another metric already gives {min(taken)}")
                result.corpus.update(found[0])
                result.per_image.rows[settings.name] = found[1]
    return results
