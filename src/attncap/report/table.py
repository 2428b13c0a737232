"""A table as data, and its CSV, Markdown, LaTeX and PDF. Whatever a cell holds stays text."""

import csv
import io
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from attncap.errors import AttncapError
from attncap.util.files import atomic_path, write_text

MISSING, TICK = "–", "✓"
NOTES_IN_A_FLOAT = 300  # characters
Row = dict[str, str | int | float | None]
_PREAMBLE = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what a number sorts by
    mark: Literal["best", "second"] | None = None


@dataclass(frozen=True)
class Table:
    """A table for people to read."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    published: list[list[Cell]] = field(default_factory=list)  # set apart, under the rows
    label: str = ""  # for LaTeX's \ref

    @property
    def numeric(self) -> list[bool]:
        rows = self.rows + self.published
        return [
            any(row[i].value is not None or row[i].text == MISSING for row in rows)
            for i in range(len(self.header))
        ]


@dataclass(frozen=True)
class Result:
    """What one name's three files hold: CSV rows for programs, and tables for people."""

    name: str
    columns: list[str]
    rows: list[Row]
    tables: list[Table]

    def write(self, folder: Path) -> None:
        further = (key for row in self.rows for key in row)  # last, so that no column moves
        header = list(dict.fromkeys([*self.columns, *further]))
        write_text(folder / f"{self.name}.csv", to_csv(header, self.rows))
        write_text(folder / f"{self.name}.md", "\n".join(map(to_markdown, self.tables)))
        write_text(folder / f"{self.name}.tex", "\n".join(map(to_latex, self.tables)))


def fixed(value: float, places: int, signed: bool = False) -> str:
    """A rounded number. What rounds to zero has no sign."""
    # Rounding twice keeps a last-bit difference between machines from tipping a final 5.
    rounded = round(round(float(value), 9), places) + 0.0
    return f"{rounded:{'+' if signed and rounded else ''}.{places}f}"


def decimals(scale: float, places: int | None = None) -> int:
    return (1 if scale >= 100 else 2) if places is None else places


def points(
    share: float, signed: bool = False, scale: float = 100, places: int | None = None
) -> str:
    """A score on the 0-1 scale as papers print it."""
    return fixed(scale * share, decimals(scale, places), signed).replace("-", "−")


def points_cell(share: float | None, signed: bool = False, scale: float = 100) -> Cell:
    return Cell(MISSING) if share is None else Cell(points(share, signed, scale), share)


def interval_cell(
    low: float | None, high: float | None, signed: bool = False, scale: float = 100
) -> Cell:
    if low is None or high is None:
        return Cell(MISSING)
    return Cell(f"{points(low, signed, scale)} to {points(high, signed, scale)}", (low + high) / 2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def count_cell(count: int) -> Cell:
    return Cell(f"{count:,}", count)


def mark_best(
    column: list[Cell], scale: float = 100, highest: bool = True, places: int | None = None
) -> list[Cell]:
    """Mark the best and second best values as printed. All that tie share the mark."""
    places = decimals(scale, places)
    printed = [None if c.value is None else float(fixed(scale * c.value, places)) for c in column]
    best, second, *_ = [*sorted({p for p in printed if p is not None}, reverse=highest), None, None]
    return [
        cell
        if value is None or value not in (best, second)
        else replace(cell, mark="best" if value == best else "second")
        for cell, value in zip(column, printed, strict=True)
    ]


def _csv_field(value: str | int | float | None) -> str:
    if isinstance(value, str):
        # A spreadsheet would run these as formulas.
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, float):
        return fixed(value, 6)
    return "" if value is None else str(value)


def to_csv(columns: list[str], rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_field(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _markdown_text(text: str) -> str:
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is plain already, which keeps variants' names searchable.
    return re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def to_markdown(table: Table) -> str:
    marks = {"best": "**{}**", "second": "<ins>{}</ins>", None: "{}"}
    lines = [
        [_markdown_text(name) for name in table.header],
        ["---:" if numeric else "---" for numeric in table.numeric],
    ]
    for row in table.rows + table.published:
        lines.append([marks[cell.mark].format(_markdown_text(cell.text)) for cell in row])
    blocks = [
        f"**{_markdown_text(table.title)}**",
        "\n".join(f"| {' | '.join(line)} |" for line in lines),
        "\n".join(f"- {_markdown_text(note)}" for note in table.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's \\, a bare [ or * would be read as its option.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": r"\textendash{}",
        "—": r"\textemdash{}",
        "×": r"$\times$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        TICK: r"$\surd$",  # \checkmark would need a further package
    }
)


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))


def to_latex(table: Table) -> str:
    marks = {"best": r"\textbf{{{}}}", "second": r"\underline{{{}}}", None: "{}"}

    def line(row: list[Cell]) -> str:
        return " & ".join(marks[cell.mark].format(_latex_text(cell.text)) for cell in row) + r" \\"

    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    # A float cannot break across pages, so the notes that do not fit in it follow it as text.
    fitting = sum(length <= NOTES_IN_A_FLOAT for length in accumulate(map(len, table.notes)))
    notes = list(map(_latex_text, table.notes))
    which = rf"Table~\ref{{{table.label}}}" if table.label else "the table"
    after = [rf"{{\footnotesize\raggedright\noindent Notes to {which}.", *notes[fitting:], r"\par}"]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_latex_text(table.title)}}}",
        *([rf"\label{{{table.label}}}"] if table.label else []),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([Cell(name) for name in table.header]),
        r"\midrule",
        *map(line, table.rows),
        *([r"\midrule", *map(line, table.published)] if table.published else []),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\raggedright\footnotesize",
        *(note + r"\par" for note in notes[:fitting]),
        r"\end{table*}",
        *(["", *after] if notes[fitting:] else []),
    ]
    return "\n".join(lines) + "\n"


def compile_tables(tables: Sequence[Path], output: Path) -> None:
    """Compile LaTeX tables into one PDF, as they would be in a paper."""
    if not shutil.which("pdflatex"):
        raise AttncapError(f"{output} needs pdflatex, with the packages booktabs and graphicx")
    pages = [path.read_text("utf-8") + r"\clearpage" for path in tables]
    with TemporaryDirectory() as folder:
        source = Path(folder, "tables.tex")
        source.write_text("\n".join([_PREAMBLE, *pages, r"\end{document}"]), "utf-8")
        for _ in "labels", "references":
            command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", source.name]
            if subprocess.run(command, cwd=folder, capture_output=True).returncode:
                log = source.with_suffix(".log").read_text("utf-8", "replace")
                cause = " ".join(log.partition("\n! ")[2].splitlines()[:2])
                raise AttncapError(f"{output}: pdflatex stopped: {cause}")
        with atomic_path(output) as temporary:
            shutil.copyfile(source.with_suffix(".pdf"), temporary)
