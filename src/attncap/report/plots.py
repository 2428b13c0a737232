"""Scores and differences with their intervals, and sweeps."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attncap.report.curves import plot_curves
from attncap.report.differences import caveats, judged
from attncap.report.layout import SPLITS, by_regime, chosen_columns, grouped
from attncap.report.plot_style import (
    BLUE,
    GREY,
    INK,
    NARROW,
    ORANGE,
    figure,
    label_row,
    legend,
    name_rows,
    panels,
    remove,
)
from attncap.report.study import Study
from attncap.report.sweeps import Outcome, as_text
from attncap.report.table import points
from attncap.report.variant import Variant

HEADLINE = ("Bleu_4", "METEOR", "CIDEr", "perplexity", "ROUGE_L")  # the first four measured
SHADE = "#eef1f4"
VERDICT_LOOKS = {  # colour, fill and shape
    "better": (BLUE, BLUE, "o"),
    "worse": (ORANGE, ORANGE, "o"),
    "negligible": (INK, "white", "s"),
    "equivalent": (INK, INK, "s"),
    "undecided": (GREY, "white", "o"),
}


def _headline(study: Study) -> dict[str, set[str]]:
    """For each score to draw, the variants whose values can stand on one axis."""
    drawn = {}
    for key in (key for key in chosen_columns(study, HEADLINE) if key in study.columns):
        measured = [v for v in study.variants.values() if v.score(key) is not None]
        if groups := grouped(measured, lambda v, key=key: v.basis(key)):  # type: ignore[misc]
            drawn[key] = {variant.name for variant in max(groups, key=len)}
    return dict(list(drawn.items())[:4]) or {"CIDEr": set(study.variants)}


def _dot(axes: Axes, row: int, study: Study, variant: Variant, metric: str) -> None:
    column, score = study.columns[metric], variant.score(metric) or 0
    if found := study.intervals[variant.name].get(metric):
        ends = [column.scale * found.low, column.scale * found.high]
        axes.plot(ends, [row, row], color=BLUE, alpha=0.45, lw=2, label="95% interval")
    if len(seeds := column.scale * variant.by_seed(metric)) > 1:
        axes.plot(seeds, [row] * len(seeds), "|", color=INK, ms=9, mew=0.8, label="one seed")
    axes.plot(column.scale * score, row, "o", color=BLUE, ms=5, label="score")
    label_row(axes, row, points(score, False, column.scale, column.places))


def _scores(study: Study, path: Path, narrow: bool) -> None:
    """Rows of another regime get axes of their own, or they would squeeze the rest together."""
    metrics, variants = _headline(study), list(study.variants.values())
    alike, *apart = by_regime(variants)
    blocks = [alike, [v for group in apart for v in group]] if alike[1:] and apart else [variants]
    title = f"Scores on the {SPLITS[study.split]} split, with intervals over images"
    heights = [len(block) + 0.4 for block in blocks]
    tall = 0.24 * sum(heights) + 0.45 * len(blocks)
    size = (
        (NARROW, 1.1 + len(metrics) * (tall + 0.3))
        if narrow
        else (3 + 2 * len(metrics), 1.1 + tall)
    )
    with figure(path, title, *size) as canvas:
        stacked = len(metrics) if narrow else 1
        shape = stacked * len(blocks), len(metrics) // stacked
        made = canvas.subplots(*shape, squeeze=False, height_ratios=heights * stacked)
        columns = made.T.reshape(len(metrics), len(blocks))
        for place, (column, (metric, drawn)) in enumerate(
            zip(columns, metrics.items(), strict=True)
        ):
            for axes, block in zip(column, blocks, strict=True):
                for row, variant in enumerate(block):
                    if variant.name in drawn:
                        _dot(axes, row, study, variant, metric)
                name_rows(axes, [study.settings.shown(variant.name) for variant in block])
                axes.tick_params(labelleft=narrow or place == 0)
                axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
                if not axes.lines:
                    axes.set_xticks([])
                    axes.set_frame_on(False)
                elif axes is not column[0] and column[0].lines:
                    axes.axvspan(*column[0].get_xlim(), color=SHADE, label="the range above")
            heading = study.columns[metric]
            lower = "" if heading.higher_is_better else "\n(lower is better)"
            column[0].set_title(heading.label + lower)
        legend(canvas)


def _differences(study: Study, path: Path, narrow: bool) -> None:
    contrasts, margins = study.ablation + study.pairs, study.settings.margins
    metrics, notes = judged(contrasts, study), [caveats(c, study) for c in contrasts]
    width = 4 + 3 * len(metrics) + (1.5 if any(notes) else 0)
    noise = "images and seeds" if contrasts[0].noise == "images and seeds" else "images alone"
    title = f"Differences, with 95% intervals over {noise}"
    shown = study.settings.shown
    names = [f"{shown(c.pair.variant)} − {shown(c.pair.against)}" for c in contrasts]
    with panels(path, title, len(metrics), width, len(names), narrow) as made:
        for axes, metric in zip(made, metrics, strict=True):
            is_cider = metric == "CIDEr"
            margin = margins.cider_points if is_cider else margins.perplexity_percent
            axes.axvspan(-margin, margin, color=SHADE, label="too small to matter")
            axes.axvline(0, color=INK, linewidth=0.8)
            for row, contrast in enumerate(contrasts):
                if found := contrast.differences.get(metric):
                    base = 1 if is_cider else study.variants[contrast.pair.against].score(metric)
                    low, value, high = (
                        100 * x / (base or 1) for x in (found.low, found.value, found.high)
                    )
                    colour, fill, shape = VERDICT_LOOKS[verdict := contrast.verdicts[metric]]
                    axes.plot([low, high], [row, row], color=colour)
                    axes.plot(value, row, shape, color=colour, mfc=fill, label=verdict)
            if study.ablation and study.pairs:
                axes.axhline(len(study.ablation) - 0.5, color=GREY, linewidth=0.8, linestyle=":")
            name_rows(axes, names)
            axes.set_title(
                "CIDEr, in points" if is_cider else "Perplexity, in %\n(lower is better)"
            )
        for row, note in enumerate([] if narrow else notes):  # a page has the table just above
            label_row(made[-1], row, textwrap.fill(note, 34), GREY)


def plot_scores(study: Study, folder: Path, narrow: bool = False) -> None:
    _scores(study, folder / "scores.png", narrow)
    curves = folder / "learning_curves.png"
    remove(curves)
    if trained := [variant for variant in study.variants.values() if variant.table.epoch.any()]:
        plot_curves(study, trained, curves, narrow)
    if study.ablation or study.pairs:
        _differences(study, folder / "differences.png", narrow)


def _sweep(sweep: Outcome, name: str, path: Path, narrow: bool) -> None:
    """A panel for each setting, with every point at its value of that setting."""
    headings, column = sweep.headings, sweep.column
    across = 1 if narrow else min(len(headings), 3)
    down = math.ceil(len(headings) / across)
    size = NARROW if narrow else max(5.5, 3.4 * across), 0.9 + 2.2 * down
    with figure(path, f"The sweep of {name}, on the validation split", *size) as canvas:
        first = None
        for place, (setting, heading) in enumerate(headings.items(), 1):
            axes = canvas.add_subplot(down, across, place, sharey=first)
            first = first or axes
            values = [point.settings[setting] for point in sweep.points]
            numbers = sorted(value for value in values if isinstance(value, int | float))
            ticks = list(dict.fromkeys(map(as_text, [*numbers, *values])))
            for point, value in zip(sweep.points, values, strict=True):
                where = ticks.index(as_text(value)), column.scale * point.scores[sweep.by]
                if point.name == sweep.winner:
                    axes.plot(*where, "*", color=ORANGE, ms=13, zorder=3, label="chosen")
                else:
                    axes.plot(*where, "o", color=BLUE, alpha=0.7, label="other points")
            labels = [textwrap.fill(tick, 14) for tick in ticks]
            is_crowded = len(ticks) * max(min(len(tick), 14) for tick in ticks) > 36
            axes.set_xticks(range(len(ticks)), labels, rotation=90 if is_crowded else 0)
            axes.set(xlabel=heading, ylabel=column.label, xlim=(-0.5, len(ticks) - 0.5))
            axes.margins(y=0.12)
            axes.grid(axis="y")
        legend(canvas)


def plot_sweeps(
    sweeps: list[Outcome], shown: Callable[[str], str], folder: Path, narrow: bool = False
) -> None:
    for sweep in sweeps:
        _sweep(sweep, shown(sweep.variant), folder / f"sweep_{sweep.variant}.png", narrow)
