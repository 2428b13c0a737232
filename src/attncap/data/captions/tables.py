"""Delimited tables as people save them, and Flickr's token files."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from attncap.config.data import SEPARATORS, CaptionOptions
from attncap.data.captions.cells import Line, split_lines
from attncap.data.captions.columns import (
    SAMPLE_ROWS,
    Columns,
    choose_columns,
    mostly_image_names,
    mostly_prose,
    names_caption,
    names_image,
    plain,
)
from attncap.data.captions.rows import (
    ReadError,
    Reading,
    Row,
    caption_texts,
    identifier,
    is_image_name,
    option,
    some,
)

_LINES_ABOVE_HEADER = 30
_SAMPLE_CHARACTERS = 200_000
_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_TOKEN_LINE = re.compile(r"\s*([^\t,;|\"]+?)#\d+(?:[\t ]+(.*))?")
_SPREADSHEET_QUOTES = re.compile(r'"(?! )((?:[^"]|"")*+)"')


def is_token_file(text: str) -> bool:
    lines = [line for line in text[:_SAMPLE_CHARACTERS].split("\n") if line.strip()]
    matches = [_TOKEN_LINE.fullmatch(line) for line in lines[:SAMPLE_ROWS]]
    plain_rows = [m for m in matches if m and "\t" not in (m[2] or "").strip()]
    return bool(matches and matches[0]) and 2 * len(plain_rows) > len(matches)


def read_token_file(text: str) -> Reading:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        where = f"line {number}"
        match = _TOKEN_LINE.fullmatch(line)
        if match is None:
            raise ReadError(f"{where}: expected IMAGE#NUMBER, a tab and a caption: {line[:80]!r}")
        name, caption = identifier(match[1], where), (match[2] or "").strip()
        if quoted := _SPREADSHEET_QUOTES.fullmatch(caption):
            caption = quoted[1].replace('""', '"')
        rows.append(Row(where, name, name, caption_texts(caption, where)))
    return Reading("flickr", rows, separator="\t")


def read_table(text: str, options: CaptionOptions) -> Reading:
    separator = options.separator
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or _find_separator(text[:_SAMPLE_CHARACTERS], options)
    header, body = _find_header(list(split_lines(text, separator)), options)
    reading = Reading("table", [], separator)
    if not body:
        return reading
    names = _column_names(header, body, separator)
    width = len(names)
    # Rows that need no mending show best what each column holds.
    sample = [line for line in body[:SAMPLE_ROWS] if not any(line.cells[width:])]
    cells = [_padded(line.cells, width) for line in sample or body[:SAMPLE_ROWS]]
    columns = choose_columns(names, cells, options)
    reading.columns = columns.describe(names)
    used = {index for found in columns.by_role().values() for index in found}
    other_prose = any(mostly_prose([r[i] for r in cells]) for i in range(width) if i not in used)
    padding = min(max(0, min(len(line.cells) - width, line.blank_at_end)) for line in body)

    skipped = []
    for line in body:
        if _is_remark(line, columns, header):
            skipped.append(line.number)
            continue
        row: list[object] = [*_fit(line, width, padding, columns, separator, other_prose)]
        for index in columns.captions:
            row[index] = _list_in_cell(str(row[index]))
        reading.rows.append(columns.row(row, f"line {line.number}"))
    if skipped:
        reading.notes.append(f"skipped lines that are not rows of the table: {some(skipped)}")
    return reading


def _find_separator(text: str, options: CaptionOptions) -> str:
    """The one that gives a header, or else that sets images' names apart on most rows."""
    scores = {}
    for separator in SEPARATORS.values():
        lines = list(islice(split_lines(text, separator), SAMPLE_ROWS))
        cut = [line for line in lines if len(line.cells) > 1]
        headed = any(_is_header(line, options) for line in lines[:_LINES_ABOVE_HEADER])
        named = 2 * sum(any(map(_is_bare_name, line.cells)) for line in cut) > len(lines)
        keyed = 2 * sum(any(" " not in c for c in line.cells if c) for line in cut) > len(lines)
        if separator == " ":
            # Any sentence has spaces, so the rows must begin with something like an id.
            keyed = 2 * sum(_is_key(line.cells[0]) for line in cut) > len(lines)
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


def _is_key(cell: str) -> bool:
    return _is_bare_name(cell) or bool(re.fullmatch(r"[\w./#-]*\d[\w./#-]*", cell))


def _is_header(line: Line, options: CaptionOptions) -> bool:
    if line.filled < 2 or any(map(is_image_name, line.cells)):
        return False
    given = [options.image_column or "", *(options.caption_column or "").split(",")]
    wanted = {plain(name) for name in given if name and not name.isdecimal()}
    if wanted & set(map(plain, line.cells)):
        return True
    return any(map(names_image, line.cells)) and any(map(names_caption, line.cells))


def _find_header(lines: list[Line], options: CaptionOptions) -> tuple[Line | None, list[Line]]:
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
        first = next((i for i in rows if any(map(_is_key, top[i].cells))), None)
        if first is not None and any(map(names_caption, top[first].cells)):
            first += 1  # caption_1 looks like an id
    if first is None:
        first = next((i for i in rows if top[i].filled > 1), 0)
        first += any(names_image(c) or names_caption(c) for c in top[first].cells) if top else 0
    above = lines[first - 1] if first else None
    return (above if above and above.filled > 1 else None), lines[first:]


def _column_names(header: Line | None, body: Sequence[Line], separator: str) -> list[str]:
    if header is not None:
        names = header.cells[: len(header.cells) - header.blank_at_end]
        if _has_row_names(names, body[:SAMPLE_ROWS]):
            names = ["", *names]
        return [name or f"({number})" for number, name in enumerate(names, 1)]
    widths = Counter(len(line.cells) - line.blank_at_end for line in body if line.filled > 1)
    if separator == " " or not widths:
        return ["1", "2"]
    if len(widths) > 1 and min(widths) > 2 and separator == ",":
        raise ReadError(
            f"the rows have from {min(widths)} to {max(widths)} cells, and no header says which "
            "commas belong to a caption; add a header, or put the captions in quotes"
        )
    # Commas turn up inside captions; a tab or a bar means another column.
    width = max(widths) if separator in "\t|" else min(widths)
    return [str(number) for number in range(1, width + 1)]


def _has_row_names(names: Sequence[str], sample: Sequence[Line]) -> bool:
    """R's write.table numbers the rows, and gives that column no place in the header."""
    numbered = all(len(line.cells) > len(names) and line.cells[0].isdecimal() for line in sample)
    if not numbered:
        return False
    files = [i for i in range(len(names)) if mostly_image_names([r.cells[i + 1] for r in sample])]
    return any(names_image(names[i]) for i in files)


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _is_remark(line: Line, columns: Columns, header: Line | None) -> bool:
    """A comment, a footer, or the header again where two files were joined."""
    if header is not None and line.cells == header.cells:
        return True
    if any(map(is_image_name, line.cells)):
        return False
    alone = len(line.cells) == 1 or (line.filled == 1 and columns.id == 0 and bool(line.cells[0]))
    return line.cells[0].startswith("# ") or (alone and not _is_key(line.cells[0]))


def _fit(
    line: Line, width: int, padding: int, columns: Columns, separator: str, other_prose: bool
) -> list[str]:
    """The line as `width` cells, with any surplus given back to its caption."""
    if not any(line.cells[width:]) and (
        len(line.cells) - padding <= width or columns.captions[-1] == width - 1
    ):
        return _padded(line.cells, width)
    start = columns.captions[0]
    end = len(line.cells) - (line.blank_at_end if start == width - 1 else padding)
    stop = start + end - width + 1
    if len(columns.captions) > 1 or other_prose:
        raise ReadError(
            f"line {line.number}: {end} cells for {width} columns, and more than one column holds "
            f"text; put quotes around any cell with {separator!r} in it"
        )
    caption = separator.join(line.raw[start:stop])
    return [*line.cells[:start], caption, *line.cells[stop:end]]


def _list_in_cell(cell: str) -> object:
    """pandas and Hugging Face write an image's captions into one cell, as a list."""
    if re.match(r"""\[\s*["']""", cell) and cell.endswith("]") and len(cell) < _SAMPLE_CHARACTERS:
        for parse in (json.loads, _python_list):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, RecursionError):
                continue
    return cell


def _python_list(cell: str) -> list[str]:
    # NumPy prints no commas between the items, so Python would run them together.
    item = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
    if re.sub(item, "", cell).strip("[], \n"):
        raise ValueError("not a list of strings")
    return [ast.literal_eval(text) for text in re.findall(item, cell)]
