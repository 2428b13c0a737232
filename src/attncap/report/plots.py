"""Score bars, learning curves, differences with their intervals, and sweeps."""

import math
import textwrap
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attncap.config.training import DecodingSettings
from attncap.report.layout import SPLITS, chosen_columns, chosen_scores
from attncap.report.plot_style import (
    BLUE,
    GREY,
    INK,
    NARROW,
    ORANGE,
    bar,
    figure,
    legend,
    mark,
    name_rows,
    panels,
)
from attncap.report.study import JUDGED, Study, Variant
from attncap.report.sweeps import Outcome, as_text

HEADLINE = ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
CURVES_ACROSS = 5
VERDICT_LOOKS = {  # colour and fill
    "better": (BLUE, BLUE),
    "worse": (ORANGE, ORANGE),
    "equivalent": (INK, INK),
    "undecided": (GREY, "white"),
}


def _headline(study: Study) -> list[str]:
    variants, chosen = study.variants.values(), chosen_columns(study, list(HEADLINE))
    shares = [key for key, col in chosen.items() if key in study.columns and col.scale == 100]
    measured = [m for m in shares if any(variant.score(m) is not None for variant in variants)]
    return measured[: len(HEADLINE)] or ["CIDEr"]


def _score_bars(study: Study, path: Path, narrow: bool) -> None:
    metrics, names = _headline(study), list(map(study.settings.shown, study.variants))
    title = f"Scores on the {SPLITS[study.split]} split, times 100"
    with panels(path, title, len(metrics), 3 + 2 * len(metrics), len(names), narrow) as made:
        for axes, metric in zip(made, metrics, strict=True):
            for row, variant in enumerate(study.variants.values()):
                if (score := variant.score(metric)) is None:
                    continue
                found = study.intervals[variant.name].get(metric)
                bar(axes, row, score, *((found.low, found.high) if found else (None, None)))
                for value in variant.by_seed(metric) if len(variant.runs) > 1 else []:
                    mark(axes, row - 0.25, value, "one seed", INK, "v")
                if metric == "CIDEr":
                    shuffled = variant.score("CIDEr_shuffled")
                    mark(axes, row, shuffled, "shuffled references", ORANGE, "D")
            name_rows(axes, names)
            axes.set_title(study.columns[metric].label)


def _curves(variant: Variant, split: str, measure: str) -> list[pd.Series]:
    """For each seed, a measure by epoch."""
    table = variant.table.dropna()
    rows = table[(table.split == split) & (table.measure == measure)]
    return [run.set_index("epoch").value for _, run in rows.groupby("seed", sort=False)]


def _draw_curves(left: Axes, right: Axes, variant: Variant) -> str:
    """Returns what the right axis shows."""
    for metric, name, colour in ("CIDEr", "CIDEr", BLUE), ("Bleu_4", "B-4", ORANGE):
        kept = variant.by_seed("best_epoch")
        for scores, best in zip_longest(_curves(variant, "val", metric), kept):
            left.plot(100 * scores, ".-", color=colour, ms=4, label=f"validation {name}")
            if best in scores.index:
                left.plot(best, 100 * scores[best], "o", color=INK, mfc="none", label="epoch kept")
    # The self-critical loss only carries a gradient. Its value says nothing of progress.
    key, line = ("reward", ".:") if _curves(variant, "train", "reward") else ("loss", ".-")
    for values in _curves(variant, "train", key):
        right.plot(values, line, color=GREY, ms=4, label=f"training {key}")
    return key


def _decoding(variant: Variant) -> str:
    if not (recipe := variant.runs[0].training.get("recipe")):
        return "decoding not recorded"
    used = DecodingSettings(**recipe["training"]["validation"])
    search = "sampled" if used.samples else "greedy" if used.beam == 1 else f"beam {used.beam}"
    parts = [search, f"up to {used.max_length} words"]
    if used.length_normalisation:
        parts.append(f"normalised by {used.length_normalisation:g}")
    if used.no_repeat_ngram:
        parts.append(f"no repeated {used.no_repeat_ngram}-gram")
    return ", ".join(parts)


def _learning_curves(study: Study, trained: list[Variant], path: Path, narrow: bool) -> None:
    columns = 1 if narrow else min(len(trained), CURVES_ACROSS)
    rows, decodings = math.ceil(len(trained) / columns), set(map(_decoding, trained))
    size = (NARROW, 1.2 + 1.7 * rows) if narrow else (max(7.5, 2.5 * columns), 0.9 + 2.2 * rows)
    title = "Learning curves: validation times 100 (left), training (right)"
    if len(decodings) == 1:
        title += f"\nValidation: {min(decodings)}"
    with figure(path, title, *size) as canvas:
        first, alike = None, dict[str, Axes]()
        for place, variant in enumerate(trained, 1):
            axes = canvas.add_subplot(rows, columns, place, sharex=first, sharey=first)
            first = first or axes
            right = axes.twinx()
            if (other := alike.setdefault(_draw_curves(axes, right, variant), right)) is not right:
                right.sharey(other)
                right.autoscale(axis="y")
            decoding = textwrap.wrap(_decoding(variant), 28) if len(decodings) > 1 else []
            axes.set_title(textwrap.fill(study.settings.shown(variant.name), 28))
            axes.set_xlabel("\n".join(["epoch", *decoding]))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.grid(axis="y")
            right.yaxis.set_major_locator(MaxNLocator(3))
            right.tick_params(colors=GREY)
        canvas.axes[0].set_ylim(bottom=0)
        legend(canvas)


def _differences(study: Study, path: Path, narrow: bool) -> None:
    contrasts, margins = study.ablation + study.pairs, study.settings.margins
    wanted = [m for m in JUDGED if m == "CIDEr" or m in chosen_scores(study)]
    metrics = [m for m in wanted if any(m in contrast.differences for contrast in contrasts)]
    noise = "images and seeds" if contrasts[0].noise == "images and seeds" else "images alone"
    title = f"Differences, with 95% intervals over {noise}"
    shown = study.settings.shown
    names = [f"{shown(c.pair.variant)} − {shown(c.pair.against)}" for c in contrasts]
    with panels(path, title, len(metrics), 4 + 3 * len(metrics), len(names), narrow) as made:
        for axes, metric in zip(made, metrics, strict=True):
            is_cider = metric == "CIDEr"
            margin = margins.cider_points if is_cider else margins.perplexity_percent
            axes.axvspan(-margin, margin, color="#eef1f4", label="too small to matter")
            axes.axvline(0, color=INK, linewidth=0.8)
            for row, contrast in enumerate(contrasts):
                if found := contrast.differences.get(metric):
                    base = 1 if is_cider else study.variants[contrast.pair.against].score(metric)
                    low, value, high = (
                        100 * x / (base or 1) for x in (found.low, found.value, found.high)
                    )
                    colour, fill = VERDICT_LOOKS[verdict := contrast.verdicts[metric]]
                    axes.plot([low, high], [row, row], color=colour)
                    axes.plot(value, row, "o", color=colour, mfc=fill, label=verdict)
            if study.ablation and study.pairs:
                axes.axhline(len(study.ablation) - 0.5, color=GREY, linewidth=0.8, linestyle=":")
            name_rows(axes, names)
            axes.set_title(
                "CIDEr, in points" if is_cider else "Perplexity, in %\n(lower is better)"
            )


def plot_scores(study: Study, folder: Path, narrow: bool = False) -> None:
    _score_bars(study, folder / "scores.png", narrow)
    curves = folder / "learning_curves.png"
    curves.unlink(missing_ok=True)
    if trained := [variant for variant in study.variants.values() if variant.table.epoch.any()]:
        _learning_curves(study, trained, curves, narrow)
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
