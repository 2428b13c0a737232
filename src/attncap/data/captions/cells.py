"""Cutting delimited text into cells.

The csv module will not do: it drops the quotes from `"Stop" on a sign`, lets one stray quote
swallow the lines below it, and loses the raw text that mends a caption with unquoted commas.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from attncap.data.captions.rows import is_address, is_image_name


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
