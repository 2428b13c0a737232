"""Finding the table in a text file: its cells, its separator, its header and its width.

The csv module will not do: it drops the quotes from `"Stop" on a sign`, lets one stray quote
swallow the lines below it, and loses the raw text that a caption with unquoted commas needs.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from attncap.config.data import SEPARATORS, CaptionOptions
from attncap.data.captions.columns import mostly_image_names, names_caption, names_image, plain
from attncap.data.captions.rows import (
    SAMPLE_ROWS,
    ReadError,
    is_address,
    is_image_name,
    nested,
    option,
)

_LINES_ABOVE_HEADER = 30
_SAMPLE_CHARACTERS = 200_000


@dataclass(slots=True)
class Line:
    number: int
    cells: list[str]  # without quotes or surrounding spaces
    raw: list[str]  # as in the file

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def blank_at_end(self) -> int:
        return next((i for i, cell in enumerate(reversed(self.cells)) if cell), len(self.cells))


def split_lines(text: str, separator: str) -> Iterator[Line]:
    """The rows that hold anything. A quote counts only if it encloses a whole cell."""
    mark = re.escape(separator)
    gap = "" if separator == " " else " *+"
    end = rf"{gap}(?={mark}|\n|\Z)"
    quoted = re.compile(rf'{gap}"((?:[^"]++|"")*+)"{end}|{gap}"((?:[^"\\\n]++|\\.)*+)"{end}')
    bare = re.compile(rf"[^{mark}\n]*")
    position, number = 0, 1
    while position < len(text):
        line = Line(number, [], [])
        while True:
            match = quoted.match(text, position)
            if match is None or _swallows_a_row(match[0], separator, line.cells):
                match = bare.match(text, position)
                assert match is not None
                cell = match[0]
            elif match[1] is not None:
                cell = match[1].replace('""', '"')
            else:
                cell = re.sub(r'\\(["\\])', r"\1", match[2])
            line.cells.append(cell.strip())
            line.raw.append(match[0])
            number += match[0].count("\n")
            position = match.end() + 1
            if not text.startswith(separator, match.end()):
                break
        number += 1
        if line.filled:
            yield line


def _swallows_a_row(quoted: str, separator: str, cells_before: list[str]) -> bool:
    """Whether two stray quotes on different rows only look like one cell with line breaks."""
    numbered = bool(cells_before) and cells_before[0].isdecimal()
    first, *rest = quoted.split("\n")
    if rest and any(map(is_address, first.split(separator)[1:])):
        return True
    for line in rest:
        cells = line.split(separator)
        if len(cells) > 1 and (
            any(map(is_image_name, cells)) or (numbered and cells[0].isdecimal())
        ):
            return True
    return False


def find_separator(text: str, options: CaptionOptions) -> str:
    """The separator that gives a header, or else an image's name on most rows."""
    scores = {}
    for separator in SEPARATORS.values():
        lines = list(islice(split_lines(text[:_SAMPLE_CHARACTERS], separator), SAMPLE_ROWS))
        cut = [line for line in lines if len(line.cells) > 1]
        headed = any(_is_header(line, options) for line in lines[:_LINES_ABOVE_HEADER])
        named = 2 * sum(any(map(_is_bare_name, line.cells)) for line in cut) > len(lines)
        keyed = 2 * sum(any(map(_is_whole, line.cells)) for line in cut) > len(lines)
        if separator == " ":
            # Any sentence has spaces, so the rows must begin with something like an id.
            keyed = 2 * sum(is_key(line.cells[0]) for line in cut) > len(lines)
            headed, named = headed and keyed, named and keyed
        scores[separator] = (headed, named, keyed)
    if any(any(score) for mark, score in scores.items() if mark != " ") and not scores[" "][1]:
        del scores[" "]
    best = max(scores, key=lambda separator: scores[separator])
    if not any(scores[best]):
        raise ReadError(
            "found no columns of images and captions; if this is a table, give its "
            f"{option('separator')}"
        )
    return best


def _is_bare_name(cell: str) -> bool:
    return is_image_name(cell) and not re.search(r"[\t,;|]", cell)


def _is_whole(cell: str) -> bool:
    """One word or one piece of JSON, as a wrong separator would seldom leave it."""
    return bool(cell) and (" " not in cell or _is_value(cell))


def _is_value(cell: str) -> bool:
    return is_key(cell) or nested(cell) is not cell


def is_key(cell: str) -> bool:
    numbered = re.fullmatch(r"[\w./#-]*\d[\w./#-]*", cell)
    return _is_bare_name(cell) or is_address(cell) or bool(numbered)


def _is_header(line: Line, options: CaptionOptions) -> bool:
    if line.filled < 2 or any(map(is_image_name, line.cells)):
        return False
    given = [options.image_column or "", *(options.caption_column or "").split(",")]
    wanted = {plain(name) for name in given if name and not name.isdecimal()}
    if wanted & set(map(plain, line.cells)):
        return True
    return any(map(names_image, line.cells)) and any(map(names_caption, line.cells))


def find_header(lines: list[Line], options: CaptionOptions) -> tuple[Line | None, list[Line]]:
    """The header, if there is one, and the rows below it. Titles above it are dropped."""
    top = lines[:_LINES_ABOVE_HEADER]
    rows = [i for i, line in enumerate(top) if len(line.cells) > 1]
    first = next((i for i in rows if any(map(is_image_name, top[i].cells))), None)
    headers = [i for i, line in enumerate(top[:first]) if _is_header(line, options)]
    if headers:
        # A title can pass for a header ("Images, captions"); the real one is nearest the rows.
        start = headers[0 if first is None else -1]
        while start + 1 in headers:
            start += 1
        return lines[start], lines[start + 1 :]
    if first is None:
        first = next((i for i in rows if any(map(_is_value, top[i].cells))), None)
        if first is not None and any(map(names_caption, top[first].cells)):
            first += 1  # caption_1 looks like an id
    if first is None:
        first = next((i for i in rows if top[i].filled > 1), 0)
        first += any(names_image(c) or names_caption(c) for c in top[first].cells) if top else 0
    while 0 < first < len(top) and _has_address(top[first - 1]) and _has_address(top[first]):
        first -= 1  # not every address ends in .jpg
    # A line of unknown names is the header if it is as wide as the rows, and otherwise a title.
    body = lines[first:]
    narrowest = min((_width(line) for line in body if line.filled > 1), default=2)
    return (lines[first - 1] if first and _width(lines[first - 1]) >= narrowest else None), body


def _has_address(line: Line) -> bool:
    return any(map(is_address, line.cells))


def _width(line: Line) -> int:
    """The number of cells, not counting blanks at the end or pieces cut off by `, `."""
    raw = line.raw[: len(line.raw) - line.blank_at_end]
    cut_off = [piece.startswith(" ") for piece in raw[1:]]
    return len(raw) if all(cut_off) else len(raw) - sum(cut_off)


def column_names(header: Line | None, body: Sequence[Line], separator: str) -> list[str]:
    if header is not None:
        names = header.cells[: len(header.cells) - header.blank_at_end]
        if _has_row_names(names, body[:SAMPLE_ROWS]):
            names = ["", *names]
        # A record needs a different name for each column.
        return [
            name if name and name not in names[: number - 1] else f"{name} ({number})".strip()
            for number, name in enumerate(names, 1)
        ]
    widths = {_width(line) for line in body if line.filled > 1}
    if separator == " " or not widths:
        return ["1", "2"]
    if len(widths) > 1 and min(widths) > 2 and separator == ",":
        raise ReadError(
            f"the rows have from {min(widths)} to {max(widths)} cells, and no header says which "
            "commas belong to a caption; add a header, or put the captions in quotes"
        )
    # Commas turn up inside captions; a tab or a bar means another column.
    width = (
        max(len(line.cells) - line.blank_at_end for line in body)
        if separator in "\t|"
        else min(widths)
    )
    return [str(number) for number in range(1, width + 1)]


def _has_row_names(names: Sequence[str], sample: Sequence[Line]) -> bool:
    """R's write.table numbers the rows, and gives that column no place in the header."""
    numbered = all(_width(line) > len(names) and line.cells[0].isdecimal() for line in sample)
    if not numbered:
        return False
    files = [i for i in range(len(names)) if mostly_image_names([r.cells[i + 1] for r in sample])]
    return any(names_image(names[i]) for i in files)
