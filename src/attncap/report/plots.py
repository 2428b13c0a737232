"""Score bars, learning curves, and differences with their intervals."""

import math
from itertools import zip_longest
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attncap.report.comparison import SPLITS
from attncap.report.figures import BLUE, GREY, INK, ORANGE, bar, figure, legend, mark, name_rows
from attncap.report.study import JUDGED, Study, Variant

HEADLINE = ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
CURVES_ACROSS = 5
VERDICT_LOOKS = {  # colour and fill
    "better": (BLUE, BLUE),
    "worse": (ORANGE, ORANGE),
    "equivalent": (INK, INK),
    "undecided": (GREY, "white"),
}


def _headline(study: Study) -> list[str]:
    variants = study.variants.values()
    return [m for m in HEADLINE if any(variant.score(m) is not None for variant in variants)]


def _score_bars(study: Study, path: Path) -> None:
    metrics, names = _headline(study), list(study.variants)
    title = f"Scores on the {SPLITS[study.split]} split, times 100"
    with figure(path, title, 11, 1.4 + 0.3 * len(names)) as canvas:
        panels = canvas.subplots(1, len(metrics), sharey=True, gridspec_kw={"wspace": 0.06})
        for axes, metric in zip(panels, metrics, strict=True):
            for row, variant in enumerate(study.variants.values()):
                if (score := variant.score(metric)) is None:
                    continue
                found = study.intervals[variant.name].get(metric)
                bar(axes, row, score, *((found.low, found.high) if found else (None, None)))
                for value in variant.by_seed(metric) if len(variant.runs) > 1 else []:
                    mark(axes, row - 0.25, value, "one seed", INK, "v")
                if metric == "CIDEr":
                    shuffled = variant.score("CIDEr_shuffled")
                    mark(axes, row, shuffled, "against shuffled references", ORANGE, "D")
            name_rows(axes, names)
            axes.set_title(study.columns[metric].label)
        legend(canvas)


def _curves(variant: Variant, split: str, measure: str) -> list[pd.Series]:
    """For each seed, a figure by epoch."""
    table = variant.table.dropna()
    rows = table[(table.split == split) & (table.measure == measure)]
    return [own.set_index("epoch").value for _, own in rows.groupby("seed", sort=False)]


def _draw_curves(left: Axes, right: Axes, variant: Variant) -> None:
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


def _learning_curves(study: Study, path: Path) -> None:
    trained = [v for v in study.variants.values() if v.table.epoch.any()]
    columns = min(len(trained), CURVES_ACROSS) or 1
    rows = math.ceil(len(trained) / columns)
    size = max(7.5, 2.5 * columns), 0.9 + 2.1 * rows
    title = "Learning curves: validation times 100 (left), training (right)"
    with figure(path, title, *size) as canvas:
        if not trained:
            canvas.text(0.5, 0.3, "No variant here has epochs of its own.", ha="center")
        first = None
        for place, variant in enumerate(trained, 1):
            axes = canvas.add_subplot(rows, columns, place, sharey=first)
            first = first or axes
            right = axes.twinx()
            _draw_curves(axes, right, variant)
            axes.set(title=variant.name, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.grid(axis="y")
            right.yaxis.set_major_locator(MaxNLocator(3))
            right.tick_params(colors=GREY)
        if first:
            first.set_ylim(bottom=0)
        legend(canvas)


def _differences(study: Study, path: Path) -> None:
    contrasts, margins = study.ablation + study.pairs, study.settings.margins
    metrics = [m for m in JUDGED if any(m in contrast.differences for contrast in contrasts)]
    noise = "images and seeds" if contrasts[0].noise == "images and seeds" else "images alone"
    title = f"Differences, with 95% intervals over {noise}"
    with figure(path, title, 4 + 3 * len(metrics), 1.7 + 0.34 * len(contrasts)) as canvas:
        (panels,) = canvas.subplots(1, len(metrics), sharey=True, squeeze=False)
        for axes, metric in zip(panels, metrics, strict=True):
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
            name_rows(axes, [f"{c.pair.variant} − {c.pair.against}" for c in contrasts])
            axes.set_title("CIDEr, in points" if is_cider else "Perplexity, in % (lower is better)")
        legend(canvas)


def plot_scores(study: Study, folder: Path) -> None:
    _score_bars(study, folder / "scores.png")
    _learning_curves(study, folder / "learning_curves.png")
    if study.ablation or study.pairs:
        _differences(study, folder / "differences.png")
