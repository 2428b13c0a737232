"""An experiment's score files, grouped by variant, and the tests between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from attncap.config.models import as_stored
from attncap.config.report import PairSettings, ReportSettings
from attncap.errors import InputError
from attncap.metrics.metric import Column
from attncap.metrics.score_file import ScoreRecord
from attncap.metrics.significance import (
    CONFIDENCE,
    Difference,
    Interval,
    Noise,
    difference,
    holm,
    intervals,
    paired_test,
    resample,
    verdicts,
)
from attncap.metrics.statistics import ImageStatistics, columns

# One measure of captions gets a verdict, since the best of seven would pass by chance too often.
VERDICT_METRIC = "CIDEr"
JUDGED = (VERDICT_METRIC, "perplexity")
ALPHA = round(1 - CONFIDENCE, 9)
RUN_COLUMNS = ["variant", "seed", "split", "epoch", "measure", "value"]


@dataclass(frozen=True)
class Variant:
    name: str
    runs: list[ScoreRecord]
    table: pd.DataFrame  # its rows of the table of runs

    def by_seed(self, measure: str) -> pd.Series:
        """Empty unless every seed has the value: a mean over only some would mislead."""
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
    verdicts: dict[str, str] = field(default_factory=dict)  # for the metrics of JUDGED
    is_paired: bool = False  # by seed, since the variant was trained from the other's models

    @property
    def noise(self) -> Noise:
        return self.differences[VERDICT_METRIC].noise

    def exceeds(self, metric: str) -> Noise:
        """The widest noise that this difference is beyond."""
        if self.corrected[metric] < ALPHA:
            return self.differences[metric].noise
        return "images" if self.corrected_images[metric] < ALPHA else "none"


def _drop_other_vocabularies(records: list[ScoreRecord]) -> None:
    """Fewer words make any caption likelier, so perplexity stays with the commonest vocabulary."""
    measured = [record for record in records if "perplexity" in record.scores]
    vocabularies = [record.training.get("vocabulary") for record in measured]
    for record, vocabulary in zip(measured, vocabularies, strict=True):
        if vocabulary != max(vocabularies, key=vocabularies.count):
            del record.scores["perplexity"], record.per_image.rows["perplexity"]


def _signature(record: ScoreRecord) -> dict[str, str]:
    return dict(field.partition(":")[::2] for field in record.signature.split("|"))


def _made_with(record: ScoreRecord) -> dict[str, Any]:
    fields: dict[str, Any] = _signature(record)
    for key in ("scorer", "tokeniser"):  # the two scorers agree on what both measure
        fields.pop(key, None)
    if (recipe := record.training.get("recipe")) and "model" in recipe:
        recipe = recipe | {"model": as_stored(recipe["model"])}
    return fields | {"parameters": record.training.get("parameters"), "recipe": recipe}


def _differing(one: Any, other: Any, where: str = "") -> list[str]:
    if not isinstance(one, dict) or not isinstance(other, dict):
        return [] if one == other else [where.lstrip(".")]
    # A setting that only one has came with a later release, whose default changes nothing.
    return [
        k for key in one if key in other for k in _differing(one[key], other[key], f"{where}.{key}")
    ]


class Study:
    def __init__(self, paths: Iterable[Path], settings: ReportSettings) -> None:
        self.settings = settings
        grouped: dict[str, list[ScoreRecord]] = {}
        records = [(path, ScoreRecord.load(path)) for path in paths]
        if not records:
            raise InputError("there are no score files to report on")
        first_path, first = records[0]
        self.split, self.images = first.split, len(first.image_ids)
        by_image: dict[str | None, str] = {}
        for path, record in records:
            if (record.split, record.image_ids) != (first.split, first.image_ids):
                raise InputError(
                    f"{path}: scored on other images than {first_path}, so the two cannot be "
                    "compared. Run both again on one split."
                )
            ours, theirs = (_signature(run).get("references") for run in (record, first))
            if ours == theirs and record.references:  # the same ones may be of other images
                ours, theirs = record.references, by_image.setdefault(ours, record.references)
            if ours != theirs:
                raise InputError(
                    f"{path}: scored against other references ({ours}) than the files before it, "
                    f"from {first_path} on ({theirs}), so they cannot be compared. Score all again."
                )
            runs = grouped.setdefault(record.variant, [])
            if any(run.seed == record.seed for run in runs):
                raise InputError(f"{path}: seed {record.seed} of {record.variant} is given twice")
            if runs and (keys := _differing(_made_with(runs[0]), _made_with(record))):
                raise InputError(
                    f"{path}: made with other settings than seed {runs[0].seed} of "
                    f"{record.variant} ({', '.join(keys[:5])}), so the two are not seeds of one "
                    "variant. Run it again, or remove it."
                )
            runs.append(record)
        _drop_other_vocabularies([record for _, record in records])
        self.runs = table = runs_table(record for _, record in records)
        self.variants = {
            name: Variant(name, runs, table[table.variant == name])
            for name, runs in grouped.items()
        }
        # A score whose metric's plugin is absent is still shown, though it cannot be tested.
        known = columns(name for _, record in records for name in record.per_image.rows)
        scored = (key for _, record in records for key in record.scores if key != "CIDEr_shuffled")
        every = {key: known.get(key, Column(key)) for key in scored}
        self.columns = {key: column for key, column in every.items() if not column.is_control}
        self.controls = {key: column for key, column in every.items() if column.is_control}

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

    @cached_property
    def leader(self) -> list[Contrast]:
        """The best CIDEr against the next. A two-sided test allows for their being chosen so."""
        names = sorted(self.variants, key=lambda v: -(self.variants[v].score(VERDICT_METRIC) or 0))
        return self._test([PairSettings(variant=names[0], against=v) for v in names[1:2]])

    def against_zero(self, name: str, metric: str) -> Difference | None:
        """For a score that is itself a gain. Such gains differ too much in size to pool seeds."""
        runs = resample(self.variants[name].per_image, self.settings.resamples).get(metric)
        return None if runs is None else difference(runs, None, self.images)

    def _ancestor(self, name: str) -> str:
        """The first of the variants that this one was trained from, as far as the scores tell."""
        for _ in self.variants:  # bounded, since renamed score files could name each other
            if name in self.variants:
                name = self.variants[name].runs[0].training.get("follows") or name
        return name

    def _contrast(self, pair: PairSettings) -> Contrast:
        one, other = (self.variants[name] for name in (pair.variant, pair.against))
        sides = one.per_image, other.per_image
        parents = {run.seed: run.per_image for run in other.runs}
        follows = all(
            r.training.get("follows") == other.name and r.seed in parents for r in one.runs
        )
        if follows:
            sides = sides[0], [parents[run.seed] for run in one.runs]
        margins = {
            VERDICT_METRIC: self.settings.margins.cider_points / 100,
            "perplexity": self.settings.margins.perplexity_percent
            / 100
            * (other.score("perplexity") or 0),
        }
        pool = [variant.per_image for variant in self.variants.values()]
        ancestors = list(map(self._ancestor, self.variants))
        found = paired_test(*sides, self.settings.resamples, pool, follows, margins, ancestors)
        differences = {metric: found[metric] for metric in found if metric in self.columns}
        return Contrast(pair, differences, is_paired=follows)

    def _test(self, pairs: list[PairSettings]) -> list[Contrast]:
        """Each metric's column of a table is one family for Holm's correction."""
        contrasts = list(map(self._contrast, pairs))
        for metric, column in self.columns.items():
            family = [contrast for contrast in contrasts if metric in contrast.differences]
            found = [contrast.differences[metric] for contrast in family]
            images = holm([each.p_value_images for each in found])
            overall = holm([each.p_value for each in found])
            words = verdicts(found, column.higher_is_better)
            for contrast, p_images, p, word in zip(family, images, overall, words, strict=True):
                contrast.corrected_images[metric], contrast.corrected[metric] = p_images, p
                if metric in JUDGED:
                    contrast.verdicts[metric] = word
        return contrasts


def runs_table(records: Iterable[ScoreRecord]) -> pd.DataFrame:
    """One long table, of which scores and curves are views. A run's final values have no epoch."""
    rows = [(run.variant, run.seed, *row) for run in records for row in _run_rows(run)]
    measured = [row for row in rows if isinstance(row[-1], int | float)]
    return pd.DataFrame(measured, columns=RUN_COLUMNS).astype({"epoch": "Int64", "value": float})


def _run_rows(run: ScoreRecord) -> Iterator[tuple[Any, ...]]:
    yield from ((run.split, None, *item) for item in run.scores.items())
    yield from (("train", None, *item) for item in run.training.items())
    for epoch in run.training.get("epochs", []):
        yield from (
            ("train", epoch["epoch"], *item) for item in epoch.items() if item[0] != "epoch"
        )
        yield from (("val", epoch["epoch"], *item) for item in epoch.get("validation", {}).items())
