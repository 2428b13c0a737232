"""An experiment's score files, grouped by variant, and the tests between them."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from attncap.config.report import PairSettings, ReportSettings
from attncap.errors import InputError
from attncap.metrics.bootstrap import (
    CONFIDENCE,
    Difference,
    Interval,
    Noise,
    holm,
    intervals,
    paired_test,
)
from attncap.metrics.record import ScoreRecord
from attncap.metrics.statistics import ImageStatistics

LABELS = {
    "Bleu_1": "B-1",
    "Bleu_2": "B-2",
    "Bleu_3": "B-3",
    "Bleu_4": "B-4",
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr",
}
# One metric gets the verdict, since the best of seven would pass by luck too often.
VERDICT_METRIC = "CIDEr"
ALPHA = round(1 - CONFIDENCE, 9)


def _mean(values: list[float | None]) -> float | None:
    """None unless every seed has the figure: a mean over some would pass for one over all."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None


@dataclass(frozen=True)
class Variant:
    name: str
    runs: list[ScoreRecord]

    def score(self, key: str) -> float | None:
        return _mean([run.scores.get(key) for run in self.runs])

    def spread(self, key: str) -> float | None:
        if len(self.runs) < 2 or self.score(key) is None:
            return None
        return statistics.stdev(run.scores[key] or 0.0 for run in self.runs)

    def training(self, key: str) -> float | None:
        return _mean([run.training.get(key) for run in self.runs])

    @property
    def per_image(self) -> list[ImageStatistics]:
        return [run.per_image for run in self.runs]


@dataclass(frozen=True)
class Contrast:
    """One variant minus another, on every metric that both have."""

    pair: PairSettings
    differences: dict[str, Difference]
    # Holm's p-values by metric: counting images alone, and counting seeds too where there are any.
    corrected_images: dict[str, float] = field(default_factory=dict)
    corrected: dict[str, float] = field(default_factory=dict)

    @property
    def noise(self) -> Noise:
        return self.differences[VERDICT_METRIC].noise

    def exceeds(self, metric: str) -> Noise:
        """The widest noise that this difference is beyond."""
        if self.corrected[metric] < ALPHA:
            return self.noise
        return "images" if self.corrected_images[metric] < ALPHA else "none"


class Study:
    def __init__(self, paths: Iterable[Path], settings: ReportSettings) -> None:
        self.settings = settings
        self.variants: dict[str, Variant] = {}
        records = [(path, ScoreRecord.load(path)) for path in paths]
        if not records:
            raise InputError("there are no score files to report on")
        first_path, first = records[0]
        self.split, self.images = first.split, len(first.image_ids)
        for path, record in records:
            if (record.split, record.image_ids) != (first.split, first.image_ids):
                raise InputError(
                    f"{path}: scored on other images than {first_path}, so the two cannot be "
                    "compared. Run both again on one split."
                )
            runs = self.variants.setdefault(record.variant, Variant(record.variant, [])).runs
            if any(run.seed == record.seed for run in runs):
                raise InputError(f"{path}: seed {record.seed} of {record.variant} is given twice")
            runs.append(record)

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        """By variant and metric. One image alone has none."""
        return {
            name: intervals(variant.per_image, self.settings.resamples) if self.images > 1 else {}
            for name, variant in self.variants.items()
        }

    @cached_property
    def ablation(self) -> list[Contrast]:
        return self._test(self.settings.ablation_pairs(list(self.variants)))

    @cached_property
    def pairs(self) -> list[Contrast]:
        return self._test(self.settings.further_pairs(list(self.variants)))

    def _test(self, pairs: list[PairSettings]) -> list[Contrast]:
        """Each metric's column of a table is one family for Holm's correction."""
        contrasts = []
        for pair in pairs:
            sides = [self.variants[name].per_image for name in (pair.variant, pair.against)]
            contrasts.append(
                Contrast(pair, paired_test(sides[0], sides[1], self.settings.resamples))
            )
        for metric in LABELS:
            family = [contrast for contrast in contrasts if metric in contrast.differences]
            images = holm([each.differences[metric].p_value_images for each in family])
            overall = holm([each.differences[metric].p_value for each in family])
            for contrast, p_images, p in zip(family, images, overall, strict=True):
                contrast.corrected_images[metric], contrast.corrected[metric] = p_images, p
        return contrasts
