"""The look that all plots share. A plot does not depend on the user's matplotlibrc or the date."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from attncap.report.fonts import font_families
from attncap.report.table import one_line, points
from attncap.util.files import atomic_path

# Distinguishable with any common colour blindness.
BLUE, ORANGE, GREY, INK = "#2f6fad", "#d9730d", "#7f8995", "#1f2933"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#b59f00", INK, GREY)
NARROW = 3.6  # inches: on a phone, its letters are then as large as the page's

STYLE = {
    "text.parse_math": False,  # a $ in a word is a $
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.hinting": "no_hinting",  # text is then as wide in the PNG as in the PDF
    "font.size": 9,
    "figure.titlesize": 11,
    "figure.labelsize": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def figure(path: Path, title: str, width: float, height: float, dpi: int = 130) -> Iterator[Figure]:
    """Saved as a PNG, and unless it is for a phone also as a PDF beside it."""
    with matplotlib.style.context(["default", STYLE]):
        lines = [
            part for line in title.split("\n") for part in textwrap.wrap(line, int(11 * width))
        ]
        canvas = Figure(figsize=(width, height + 0.2 * len(lines[1:])))
        canvas.suptitle("\n".join(lines))
        yield canvas
        with atomic_path(path) as temporary:
            canvas.savefig(temporary, format="png", dpi=dpi, metadata={"Software": None})
        if width != NARROW:
            canvas.set_layout_engine("none")  # it is laid out already, which takes the longest
            with atomic_path(path.with_suffix(".pdf")) as temporary:
                undated = dict.fromkeys(["CreationDate", "Creator", "Producer"])
                canvas.savefig(temporary, format="pdf", dpi=dpi, metadata=undated)


def remove(path: Path) -> None:
    """A plot left from an earlier run would look current."""
    for file in path, path.with_suffix(".pdf"):
        file.unlink(missing_ok=True)


def nothing_to_show(path: Path) -> None:
    with figure(path, f"{path.name}: these runs have nothing to show here", 6, 0.4):
        pass


@contextmanager
def panels(
    path: Path, title: str, count: int, width: float, rows: int, narrow: bool
) -> Iterator[list[Axes]]:
    """Panels with the same named rows: side by side, or for a phone one under another."""
    size = (NARROW, 0.9 + count * (0.6 + 0.34 * rows)) if narrow else (width, 1.4 + 0.32 * rows)
    with figure(path, title, *size) as canvas:
        shape = (count, 1) if narrow else (1, count)
        made = canvas.subplots(*shape, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.06})
        yield list(made.flat)
        legend(canvas)


def with_fonts(texts: Iterable[Text]) -> None:
    for text in texts:
        text.set_fontfamily(font_families(text.get_text()))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label one row for each name, from the top down."""
    letters = 24 if axes.figure.bbox.width <= NARROW * axes.figure.dpi else 48
    axes.set_yticks(range(len(names)), [textwrap.fill(one_line(name), letters) for name in names])
    with_fonts(axes.get_yticklabels())
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def legend(canvas: Figure) -> None:
    """One entry for each label in any panel, under the plot."""
    entries: dict[str, Artist] = {}
    for axes in canvas.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        across = len(entries) if canvas.get_figwidth() > NARROW else 2
        canvas.legend(handles=list(entries.values()), loc="outside lower center", ncols=across)


def bar(axes: Axes, row: int, value: float, low: float | None, high: float | None) -> None:
    """A share as a bar out of 100, with its interval and its value."""
    axes.barh(row, 100 * value, height=0.66, color=BLUE, alpha=0.8)
    if low is not None and high is not None:
        axes.plot([100 * low, 100 * high], [row, row], color=INK, label="95% interval")
    label_row(axes, row, points(value))


def label_row(axes: Axes, row: int, text: str, colour: str = "black") -> None:
    """To the right of the panel."""
    axes.annotate(
        text,
        (1, row),
        xycoords=axes.get_yaxis_transform(),
        xytext=(3, 0),
        textcoords="offset points",
        va="center",
        color=colour,
    )


def mark(axes: Axes, row: float, value: float | None, label: str, colour: str, shape: str) -> None:
    """A control's value beside a bar."""
    if value is not None:
        axes.plot(100 * value, row, shape, color=colour, markeredgecolor="white", label=label)
