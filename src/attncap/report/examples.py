"""The figure of examples for a paper: chosen photos, each over the chosen variants' captions."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import regex

from attncap.report.gallery import Exhibit
from attncap.report.plot_style import BLUE, GREY, INK, figure, with_fonts
from attncap.report.table import one_line

ACROSS = 4
# In inches. Four photos fill the width of a two-column page.
WIDTH, HEIGHT, GAP, LINE = 1.6, 1.3, 0.14, 0.125
POINTS, LETTERS = 7, 28


def _lines(text: str, letters: int) -> list[str]:
    is_wide = regex.search(r"\p{East_Asian_Width=Wide}", text)
    return textwrap.wrap(one_line(text), letters // 2 if is_wide else letters)


def draw_examples(exhibits: Sequence[Exhibit], shown: Callable[[str], str], path: Path) -> None:
    """A name stands at the same height under every photo of a row."""
    rows = [exhibits[i : i + ACROSS] for i in range(0, len(exhibits), ACROSS)]
    photos, texts, top = [], [], 0.0
    for row in rows:
        lefts = [GAP / 2 + place * (WIDTH + GAP) for place in range(len(row))]
        photos += [(left, top + GAP / 2, e.image) for left, e in zip(lefts, row, strict=True)]
        top += HEIGHT + GAP
        blocks = [(shown(v), BLUE, [e.captions[v] for e in row]) for v in row[0].captions]
        for name, colour, captions in [
            *blocks,
            ("A reference", GREY, [e.references[0] for e in row]),
        ]:
            heading, wrapped = _lines(name, LETTERS - 4), [_lines(c, LETTERS) for c in captions]
            for left, lines in zip(lefts, wrapped, strict=True):
                texts.append((left, top, heading, colour, "bold"))
                texts.append((left, top + LINE * len(heading), lines, INK, "normal"))
            top += LINE * (len(heading) + max(map(len, wrapped)) + 0.4)
    width = len(rows[0]) * (WIDTH + GAP)
    with figure(path, "", width, top, dpi=300) as canvas:
        canvas.set_layout_engine("none")
        for left, y, image in photos:
            axes = canvas.add_axes(
                (left / width, 1 - (y + HEIGHT) / top, WIDTH / width, HEIGHT / top)
            )
            axes.imshow(image)
            axes.set(anchor="SW")
            axes.set_axis_off()
        for left, y, lines, colour, weight in texts:
            for number, line in enumerate(lines):
                place = left / width, 1 - (y + LINE * (number + 0.8)) / top
                canvas.text(*place, line, size=POINTS, color=colour, weight=weight)
        with_fonts(canvas.texts)
