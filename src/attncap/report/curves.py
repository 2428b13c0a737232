"""Learning curves: a row of panels for each family, and a colour for each of its variants."""

import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attncap.config.training import DecodingSettings
from attncap.report.layout import grouped
from attncap.report.plot_style import INK, NARROW, PALETTE, figure, with_fonts
from attncap.report.study import Study
from attncap.report.table import one_line
from attncap.report.variant import Variant

# A panel's split, measure and scale. The self-critical loss only carries a gradient.
VALIDATION = {
    "validation CIDEr": ("val", "CIDEr", 100),
    "validation perplexity": ("val", "perplexity", 1),
}
LOSS, REWARD = {"training loss": ("train", "loss", 1)}, {"training reward": ("train", "reward", 1)}


def _decoding(variant: Variant) -> str:
    if not variant.recipe:
        return "decoding not recorded"
    used = DecodingSettings(**variant.recipe["training"]["validation"])
    search = "sampled" if used.samples else "greedy" if used.beam == 1 else f"beam {used.beam}"
    parts = [search, f"up to {used.max_length} words"]
    if used.length_normalisation:
        parts.append(f"normalised by {used.length_normalisation:g}")
    if used.no_repeat_ngram:
        parts.append(f"no repeated {used.no_repeat_ngram}-gram")
    return ", ".join(parts)


def _by_seed(variant: Variant, split: str, measure: str) -> pd.DataFrame:
    """A row for each epoch, and a column for each seed."""
    rows = variant.table[(variant.table.split == split) & (variant.table.measure == measure)]
    return rows.dropna().pivot(index="epoch", columns="seed", values="value")


def _draw(axes: Axes, curves: pd.DataFrame, variant: Variant, start: int, colour: str) -> None:
    epochs = start + curves.index.to_numpy(int)
    axes.plot(epochs, curves.to_numpy(), color=colour, alpha=0.3, linewidth=0.7)
    axes.plot(epochs, curves.mean(axis=1, skipna=False), ".-", color=colour, ms=5, gid=variant.name)
    for run in variant.runs:
        kept = run.training.get("best_epoch") or 0
        if kept in curves.index and kept != len(run.training["epochs"]):
            axes.plot(start + kept, curves.loc[kept, run.seed], "o", color=INK, mfc="none", ms=5)


def plot_curves(study: Study, trained: list[Variant], path: Path, narrow: bool) -> None:
    def scales(variant: Variant) -> tuple[bool, str]:
        return variant.regime.is_self_critical, variant.basis("perplexity")

    families = grouped(trained, lambda v: (scales(v), v.regime.is_self_critical or v.family))
    most = len(PALETTE)
    rows = [group[i : i + most] for group in families for i in range(0, len(group), most)]
    rows.sort(key=lambda row: row[0].regime.is_self_critical)
    decodings = set(map(_decoding, trained))
    title = (
        "Learning curves: the mean, each seed faintly, and a ring where an earlier epoch was kept"
    )
    if len(decodings) == 1:
        title += f"\nValidation: {min(decodings)}"
    legends = 0.1 * len(trained) * (1 if len(decodings) == 1 else 3)
    size = (NARROW, 0.5 + 5 * len(rows) + 2 * legends) if narrow else (11, 0.6 + 2.1 * len(rows))
    with figure(path, title, *size) as canvas:
        shape = (3 * len(rows), 1) if narrow else (len(rows), 3)
        first: dict[object, Axes] = {}
        for row, panels in zip(
            rows, canvas.subplots(*shape, squeeze=False).reshape(-1, 3), strict=True
        ):
            starts: dict[str | None, int] = {}  # a child's curve goes on from its parent's
            for variant in row:
                kept = round(variant.score("best_epoch") or 0)
                starts[variant.name] = starts.get(variant.parent, 0) + kept
            measures = VALIDATION | (REWARD if row[0].regime.is_self_critical else LOSS)
            for axes, (label, (split, measure, scale)) in zip(
                panels, measures.items(), strict=True
            ):
                if (alike := first.setdefault((label, scales(row[0])), axes)) is not axes:
                    axes.sharey(alike)
                for variant, colour in zip(row, PALETTE, strict=False):
                    curves = scale * _by_seed(variant, split, measure)
                    _draw(axes, curves, variant, starts.get(variant.parent, 0), colour)
                axes.set(xlabel="epoch", ylabel=label)
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
                axes.yaxis.set_major_locator(MaxNLocator(4))
                axes.grid(axis="y")
            names = [one_line(study.settings.shown(variant.name)) for variant in row]
            if len(decodings) > 1:
                names = [f"{name} ({_decoding(v)})" for name, v in zip(names, row, strict=True)]
            axes, corner = (panels[0], (0, 1)) if narrow else (panels[-1], (1, 1))
            key = axes.legend(
                [line for line in axes.lines if line.get_gid()],
                [textwrap.fill(name, 36) for name in names],
                loc="lower left" if narrow else "upper left",
                bbox_to_anchor=corner,
            )
            with_fonts(key.get_texts())
