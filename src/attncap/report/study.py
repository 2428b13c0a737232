"""An experiment's score files, grouped by variant, and the tests between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from attncap.config.report import PairSettings, ReportSettings
from attncap.errors import InputError
from attncap.metrics.metric import Column
from attncap.metrics.score_file import ScoreRecord
from attncap.metrics.significance import (
    CONFIDENCE,
    Difference,
    Interval,
    Noise,
    holm,
    intervals,
    paired_test,
)
from attncap.metrics.statistics import ImageStatistics, columns
from attncap.report.runs import runs_table

# One metric gets the verdict, since the best of seven would pass by luck too often.
VERDICT_METRIC = "CIDEr"
ALPHA = round(1 - CONFIDENCE, 9)


@dataclass(frozen=True)
class Variant:
    name: str
    runs: list[ScoreRecord]
    table: pd.DataFrame  # its rows of the table of runs

    def by_seed(self, measure: str) -> pd.Series:
        """Empty unless every seed has the figure: a mean over some would pass for one over all."""
        values = self.table.value[self.table.epoch.isna() & (self.table.measure == measure)]
        return values if len(values) == len(self.runs) else values[:0]

    def score(self, measure: str) -> float | None:
        return float(values.mean()) if len(values := self.by_seed(measure)) else None

    def spread(self, measure: str) -> float | None:
        return float(values.std()) if len(values := self.by_seed(measure)) > 1 else None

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
        grouped: dict[str, list[ScoreRecord]] = {}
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
            runs = grouped.setdefault(record.variant, [])
            if any(run.seed == record.seed for run in runs):
                raise InputError(f"{path}: seed {record.seed} of {record.variant} is given twice")
            runs.append(record)
        self.runs = table = runs_table(record for _, record in records)
        self.variants = {
            name: Variant(name, runs, table[table.variant == name])
            for name, runs in grouped.items()
        }
        # A score whose metric's plugin is absent is still shown, though it cannot be tested.
        known = columns(name for _, record in records for name in record.per_image.rows)
        keys = (key for _, record in records for key in record.scores if key != "CIDEr_shuffled")
        self.columns = {key: known.get(key, Column(key)) for key in keys}
        self.labels = [column.label for column in self.columns.values()]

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
        for metric in self.columns:
            family = [contrast for contrast in contrasts if metric in contrast.differences]
            images = holm([each.differences[metric].p_value_images for each in family])
            overall = holm([each.differences[metric].p_value for each in family])
            for contrast, p_images, p in zip(family, images, overall, strict=True):
                contrast.corrected_images[metric], contrast.corrected[metric] = p_images, p
        return contrasts
