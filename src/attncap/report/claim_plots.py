"""The plots of the papers' claims, from the measured claims file alone."""

import math
from pathlib import Path
from typing import Any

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
    remove,
)


def _sentinel(variants: dict[str, Any], path: Path, narrow: bool) -> None:
    remove(path)
    if not (
        variants := {name: measured for name, measured in variants.items() if measured["words"]}
    ):
        return
    columns = 1 if narrow else min(len(variants), 4)
    rows = math.ceil(len(variants) / columns)
    longest = max(len(measured["words"]) for measured in variants.values())
    size = NARROW if narrow else max(5.5, 3.2 * columns), 0.7 + rows * (0.9 + 0.19 * longest)
    with figure(path, "The sentinel's mean weight for each frequent word", *size) as canvas:
        for place, (variant, measured) in enumerate(variants.items(), 1):
            axes = canvas.add_subplot(rows, columns, place)
            for row, entry in enumerate(measured["words"]):
                colour, kind = (ORANGE, "function") if entry["function_word"] else (BLUE, "other")
                axes.barh(row, 100 * entry["weight"], color=colour, label=f"{kind} word")
            name_rows(axes, [entry["word"] for entry in measured["words"]])
            axes.set(title=variant, xlabel="weight on the sentinel (%)")
        legend(canvas)


def _shares(
    variants: dict[str, Any],
    key: str,
    controls: dict[str, tuple[str, str, str]],
    title: str,
    path: Path,
    narrow: bool,
) -> None:
    remove(path)
    if all(measured[key]["value"] is None for measured in variants.values()):
        return
    with panels(path, title, 1, 8, len(variants), narrow) as (axes,):
        for row, measured in enumerate(variants.values()):
            if measured[key]["value"] is None:
                axes.text(1, row, "nothing to count", va="center", color=GREY)
                continue
            bar(axes, row, *(measured[key][part] for part in ("value", "low", "high")))
            for control, look in controls.items():
                mark(axes, row, measured[control], *look)
        name_rows(axes, list(variants))
        axes.set(xlim=(0, 101), xlabel="%")


def plot_claims(claims: dict[str, Any], folder: Path, narrow: bool = False) -> None:
    _sentinel(claims["sentinel"], folder / "sentinel.png", narrow)
    if "grounding" in claims:
        controls = {
            "uniform": ("uniform attention", ORANGE, "D"),
            "other_shape": ("another shape", INK, "o"),
            "ceiling": ("ceiling", GREY, "s"),
        }
        title = "Share of attention inside the named shape"
        _shares(claims["grounding"], "named", controls, title, folder / "grounding.png", narrow)
        controls = {"chance": ("chance", ORANGE, "D")}
        title = "Share of stated relations that are true"
        stated = claims["relations"]["variants"]
        _shares(stated, "share", controls, title, folder / "relations.png", narrow)
