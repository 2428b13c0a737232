"""An experiment's scores, grouped by variant, and the tests between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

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
    Origin,
    Runs,
    difference,
    holm,
    intervals,
    resample,
    verdicts,
)
from attncap.metrics.statistics import columns
from attncap.report.variant import Variant, recipe_of, signature_of

# One measure of captions gets a verdict, since the best of seven would pass by chance too often.
VERDICT_METRIC = "CIDEr"
JUDGED = (VERDICT_METRIC, "perplexity")
ALPHA = round(1 - CONFIDENCE, 9)
RUN_COLUMNS = ["variant", "seed", "split", "epoch", "measure", "value"]


@dataclass(frozen=True)
class Contrast:
    """One variant minus another, on every metric that both have."""

    pair: PairSettings
    differences: dict[str, Difference]
    # Holm's p-values by metric: counting images alone, and counting seeds too where there are any.
    corrected_images: dict[str, float] = field(default_factory=dict)
    corrected: dict[str, float] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)  # for the metrics of JUDGED

    @property
    def noise(self) -> Noise:
        return self.differences[VERDICT_METRIC].noise

    def exceeds(self, metric: str) -> Noise:
        """The widest noise that this difference is beyond."""
        if self.corrected[metric] < ALPHA:
            return self.differences[metric].noise
        return "images" if self.corrected_images[metric] < ALPHA else "none"


def _made_with(record: ScoreRecord) -> dict[str, Any]:
    fields: dict[str, Any] = signature_of(record)
    for key in ("scorer", "tokeniser"):  # the two scorers agree on what both measure
        fields.pop(key, None)
    fields |= {key: value for key, value in record.training.items() if key == "vocabulary"}
    return fields | {"parameters": record.training.get("parameters"), "recipe": recipe_of(record)}


def _differing(one: Any, other: Any, where: str = "") -> list[str]:
    if not isinstance(one, dict) or not isinstance(other, dict):
        return [] if one == other else [where.lstrip(".")]
    # A setting that only one has came with a later release, whose default changes nothing.
    return [
        k for key in one if key in other for k in _differing(one[key], other[key], f"{where}.{key}")
    ]


class Study:
    def __init__(self, scores: Iterable[Path | ScoreRecord], settings: ReportSettings) -> None:
        self.settings = settings
        grouped: dict[str, list[ScoreRecord]] = {}
        records = [
            (s, ScoreRecord.load(s)) if isinstance(s, Path) else (f"{s.variant}.seed{s.seed}", s)
            for s in scores
        ]
        if not records:
            raise InputError("there are no score files to report on")
        first_path, first = records[0]
        self.split, self.image_ids, self.images = first.split, first.image_ids, len(first.image_ids)
        by_image: dict[str | None, str] = {}
        for path, record in records:
            if (record.split, record.image_ids) != (first.split, first.image_ids):
                raise InputError(
                    f"{path}: scored on other images than {first_path}, so the two cannot be "
                    "compared. Run both again on one split."
                )
            ours, theirs = (signature_of(run).get("references") for run in (record, first))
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
        self.runs = table = runs_table(record for _, record in records)
        self.variants = {
            name: Variant(name, runs, table[table.variant == name])
            for name, runs in grouped.items()
        }
        # A score whose metric's plugin is absent is still shown, though it cannot be tested.
        known = columns(name for _, record in records for name in record.per_image.rows)
        scored = (key for _, record in records for key in record.scores if key != "CIDEr_shuffled")
        self.scores = every = {key: known.get(key, Column(key)) for key in scored}
        self.columns = {key: column for key, column in every.items() if not column.is_control}

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        """By variant and metric. One image alone has none."""
        return {
            name: intervals(variant.per_image, self.settings.resamples) if self.images > 1 else {}
            for name, variant in self.variants.items()
        }

    @cached_property
    def ablation(self) -> list[Contrast]:
        return self.contrasts(self.settings.ablation_pairs(list(self.variants)))

    @cached_property
    def pairs(self) -> list[Contrast]:
        return self.contrasts(self.settings.further_pairs(list(self.variants)))

    @cached_property
    def leader(self) -> list[Contrast]:
        """The best CIDEr against the next. A two-sided test allows for their being chosen so."""
        names = sorted(self.variants, key=lambda v: -(self.variants[v].score(VERDICT_METRIC) or 0))
        return self.contrasts([PairSettings(variant=names[0], against=v) for v in names[1:2]])

    def against_zero(self, name: str, metric: str) -> Difference | None:
        """For a score that is itself a gain. Such gains differ too much in size to pool seeds."""
        runs = self._resampled[name].get(metric)
        return None if runs is None else difference(runs, None, self.images)

    def _ancestor(self, name: str) -> str:
        """The first variant whose trained models this one comes from, as far as the scores tell."""
        for _ in self.variants:  # bounded, since renamed score files could name each other
            if name in self.variants:
                name = self.variants[name].parent or name
        if not (root := self.variants.get(name)) or not root.family:
            return name
        return next(other for other, v in self.variants.items() if v.is_trained_as(root))

    def _resample(self, variant: Variant) -> dict[str, Runs]:
        runs = sorted(variant.runs, key=lambda run: run.seed)
        # The seeds of a system that was trained elsewhere are mere numbers.
        seeds = () if "system" in variant.signature else tuple(run.seed for run in runs)
        ancestor = self._ancestor(variant.name)
        origin = Origin(ancestor, variant.family or ancestor, seeds)
        found = resample([run.per_image for run in runs], self.settings.resamples)
        return {key: replace(found[key], origin=origin) for key in found if key in self.columns}

    @cached_property
    def _resampled(self) -> dict[str, dict[str, Runs]]:
        return {name: self._resample(variant) for name, variant in self.variants.items()}

    def _contrast(self, pair: PairSettings) -> Contrast:
        one, other = (self.variants[name] for name in (pair.variant, pair.against))
        margins = {
            VERDICT_METRIC: self.settings.margins.cider_points,
            "perplexity": self.settings.margins.perplexity_percent
            * (other.score("perplexity") or 0),
        }
        ours, theirs = self._resampled[one.name], self._resampled[other.name]
        followed = [run for run in other.runs if run.seed in (r.seed for r in one.runs)]
        if one.parent == other.name and len(followed) == len(one.runs):
            theirs = self._resample(replace(other, runs=followed))
        differences = {}
        for key in (key for key in ours if key in theirs and one.basis(key) == other.basis(key)):
            alike = (name for name, v in self.variants.items() if v.basis(key) == one.basis(key))
            pool = [self._resampled[name][key] for name in alike if key in self._resampled[name]]
            margin = margins.get(key, 0) / 100
            differences[key] = difference(ours[key], theirs[key], self.images, pool, margin)
        return Contrast(pair, differences)

    def contrasts(self, pairs: list[PairSettings]) -> list[Contrast]:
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
