"""Score bars, learning curves, and differences with their intervals."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attncap.metrics.record import ScoreRecord
from attncap.report.comparison import SPLITS
from attncap.report.figures import BLUE, GREY, INK, ORANGE, bar, figure, legend, mark, name_rows
from attncap.report.study import LABELS, Study

HEADLINE = ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
CURVES_ACROSS = 5
# By the noise that a difference is beyond: its label, colour and fill.
FINDINGS = {
    "none": ("within noise", GREY, "white"),
    "images": ("beyond the noise of images", BLUE, BLUE),
    "images and seeds": ("beyond the noise of images and seeds", ORANGE, ORANGE),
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
                for run in variant.runs if len(variant.runs) > 1 else []:
                    mark(axes, row - 0.25, run.scores[metric], "one seed", INK, "v")
                if metric == "CIDEr":
                    shuffled = variant.score("CIDEr_shuffled")
                    mark(axes, row, shuffled, "against shuffled references", ORANGE, "D")
            name_rows(axes, names)
            axes.set_title(LABELS[metric])
        legend(canvas)


def _score_curve(axes: Axes, run: ScoreRecord, metric: str, colour: str) -> None:
    scores = {
        epoch["epoch"]: 100 * epoch["validation"][metric]
        for epoch in run.training.get("epochs", [])
        if metric in (epoch.get("validation") or {})
    }
    label = f"validation {LABELS[metric]}"
    axes.plot(list(scores), list(scores.values()), ".-", color=colour, ms=4, label=label)
    if (best := run.training.get("best_epoch") or 0) in scores:
        axes.plot(best, scores[best], "o", color=INK, mfc="none", ms=7, label="epoch kept")


def _training_curve(axes: Axes, run: ScoreRecord) -> None:
    epochs = run.training.get("epochs", [])
    # The self-critical loss only carries a gradient. Its value says nothing of progress.
    key, line = ("reward", ".:") if all("reward" in epoch for epoch in epochs) else ("loss", ".-")
    numbers, values = [epoch["epoch"] for epoch in epochs], [epoch[key] for epoch in epochs]
    axes.plot(numbers, values, line, color=GREY, ms=4, label=f"training {key}")


def _learning_curves(study: Study, path: Path) -> None:
    trained = [v for v in study.variants.values() if any(r.training.get("epochs") for r in v.runs)]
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
            for run in variant.runs:
                _score_curve(axes, run, "CIDEr", BLUE)
                _score_curve(axes, run, "Bleu_4", ORANGE)
                _training_curve(right, run)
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
    contrasts, metrics = study.ablation + study.pairs, _headline(study)
    title = (
        "Differences times 100. Lines: uncorrected 95% intervals, with seeds if there are several. "
        "Colours: after Holm's correction."
    )
    with figure(path, title, 11, 1.4 + 0.34 * len(contrasts)) as canvas:
        panels = canvas.subplots(1, len(metrics), sharey=True)
        for axes, metric in zip(panels, metrics, strict=True):
            axes.axvline(0, color=INK, linewidth=0.8)
            for row, contrast in enumerate(contrasts):
                if not (found := contrast.differences.get(metric)):
                    continue
                label, colour, fill = FINDINGS[contrast.exceeds(metric)]
                axes.plot([100 * found.low, 100 * found.high], [row, row], color=colour)
                axes.plot(100 * found.value, row, "o", color=colour, mfc=fill, label=label)
            if study.ablation and study.pairs:
                axes.axhline(len(study.ablation) - 0.5, color=GREY, linewidth=0.8, linestyle=":")
            name_rows(axes, [f"{c.pair.variant} − {c.pair.against}" for c in contrasts])
            axes.set_title(LABELS[metric])
        legend(canvas)


def plot_scores(study: Study, folder: Path) -> None:
    _score_bars(study, folder / "scores.png")
    _learning_curves(study, folder / "learning_curves.png")
    if study.ablation or study.pairs:
        _differences(study, folder / "differences.png")
