"""Delimited tables as people save them."""

import re

from attncap.config.data import CaptionOptions
from attncap.data.captions.cells import Line, split_lines
from attncap.data.captions.columns import (
    SAMPLE_ROWS,
    Columns,
    choose_columns,
    holds_objects,
    is_sentence,
    mostly_prose,
)
from attncap.data.captions.layout import column_names, find_header, find_separator, is_key
from attncap.data.captions.records import read_records
from attncap.data.captions.roles import Role, names_caption
from attncap.data.captions.rows import BrokenRow, ColumnError, Reading, is_image_name, nested
from attncap.util.text import some

_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)


def read_table(text: str, options: CaptionOptions, role: Role = "captions") -> Reading:
    separator = options.separator
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or find_separator(text, options)
    return read_lines(list(split_lines(text, separator)), separator, options, role)


def read_lines(lines: list[Line], separator: str, options: CaptionOptions, role: Role) -> Reading:
    header, body = find_header(lines, options)
    reading = Reading("table", [], separator)
    if not body:
        return reading
    names = column_names(header, body, separator)
    width = len(names)
    cells = _sample(body, names, separator)
    objects = any(holds_objects(nested(cell)) for row in cells for cell in row)
    if objects and not any(any(line.cells[width:]) for line in body):
        return _as_records(body, names, separator, options, role)
    try:
        columns = choose_columns(names, cells, options, role)
    except ColumnError:
        if all(isinstance(nested(cell), str) for row in cells for cell in row):
            raise
        return _as_records(body, names, separator, options, role)
    columns.announce(reading, names)
    used = {index for found in columns.by_role().values() for index in found}
    other_prose = any(mostly_prose([r[i] for r in cells]) for i in range(width) if i not in used)
    padding = min(max(0, min(len(line.cells) - width, line.blank_at_end)) for line in body)
    keyed = 2 * sum(is_key(row[columns.id]) for row in cells) >= len(cells)

    # Above a header, a line is a title. With none, it may be a row that is broken.
    skipped = [] if header else [line.number for line in lines[: len(lines) - len(body)]]
    for line in body:
        if _is_remark(line, columns, header):
            skipped.append(line.number)
            continue
        where = f"line {line.number}"
        try:
            row = _fit(line, width, padding, columns, separator, other_prose)
            name = row[columns.id]
            is_words = is_sentence(name) or (columns.id == columns.file and " " in name)
            if keyed and is_words and not is_image_name(name) and not is_key(name):
                raise BrokenRow(f"{where}: {name[:80]!r} is not an image's name or number")
            reading.add(columns.row(row, where), dict(zip(names, row, strict=True)))
        except BrokenRow as error:
            reading.broken.append(str(error))
    if header is not None and any(len(name.split()) > 3 or '"' in name for name in names):
        reading.notes.append(f"took line {header.number} for the header: {some(names)}")
    if header is None and (joined := [line.number for line in body if _runs_on(line, width)]):
        reading.notes.append(
            f"read the rest of these lines as one caption: {some(joined)}. If they hold several, "
            "add a header such as image,caption_1,caption_2"
        )
    if skipped:
        reading.notes.append(f"skipped lines that are not rows of the table: {some(skipped)}")
    return reading


def _as_records(
    body: list[Line], names: list[str], separator: str, options: CaptionOptions, role: Role
) -> Reading:
    """For cells that hold JSON, into which a path may lead."""
    width = len(names)
    whole = [line for line in body if line.filled > 1 and not any(line.cells[width:])]
    whole = [line for line in whole if line.cells[:width] != names]
    records = [dict(zip(names, _padded(line.cells, width), strict=True)) for line in whole]
    reading = read_records(records, [f"line {line.number}" for line in whole], options, role)
    reading.format, reading.separator = "table", separator
    kept = {line.number for line in whole}
    reading.broken += [
        f"line {line.number}: not a row of {width} cells"
        for line in body
        if line.number not in kept
    ]
    return reading


def _sample(body: list[Line], names: list[str], separator: str) -> list[list[str]]:
    """Rows that show what each column holds: whole ones if there are any, else roughly mended."""
    width, lines = len(names), body[:SAMPLE_ROWS]
    whole = [_padded(line.cells, width) for line in lines if not any(line.cells[width:])]
    if whole:
        return whole
    start = next((i for i, name in enumerate(names) if names_caption(name)), None)
    if start is None:
        start = width - 1 if is_key(lines[0].cells[0]) else 0
    mended = []
    for line in lines:
        stop = start + len(line.cells) - line.blank_at_end - width + 1
        cells = [*line.cells[:start], separator.join(line.raw[start:stop]), *line.cells[stop:]]
        mended.append(cells[:width])
    return mended


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _runs_on(line: Line, width: int) -> bool:
    """Whether a surplus cell looks like a caption of its own, and not the rest of a sentence."""
    return any(len(raw.split()) > 2 and not raw.startswith(" ") for raw in line.raw[width:])


def _is_remark(line: Line, columns: Columns, header: Line | None) -> bool:
    """A comment, a footer, or the header again where two files were joined."""
    if header is not None and line.cells == header.cells:
        return True
    if any(map(is_image_name, line.cells)):
        return False
    alone = len(line.cells) == 1 or (line.filled == 1 and columns.id == 0 and bool(line.cells[0]))
    may_be_caption = 0 in columns.captions and columns.file is None
    is_comment = line.cells[0].startswith("# ") and not (
        may_be_caption or (columns.id > 0 and any(map(is_key, line.cells[1:])))
    )
    return is_comment or (alone and not is_key(line.cells[0]))


def _fit(
    line: Line, width: int, padding: int, columns: Columns, separator: str, other_prose: bool
) -> list[str]:
    """The line as `width` cells, with any surplus given back to its caption."""
    start = columns.captions[0]
    if len(line.cells) <= start and line.filled > 1:
        raise BrokenRow(f"line {line.number}: {len(line.cells)} cells for {width} columns")
    blank = min(line.blank_at_end, max(0, len(line.cells) - width))
    if blank > padding and separator in ",;":
        # Spaces tell punctuation from separators: `a dog ,` or `a dog, wet,` before a blank cell.
        if start == width - 1:
            blank -= line.raw[-blank - 1].endswith(" ") and '"' not in line.raw[start][:1]
        elif line.raw[start + 1].startswith(" ") and line.cells[start + 1]:
            blank = padding
    end = len(line.cells) - blank
    if end <= width:
        return _padded(line.cells, width)
    stop = start + end - width + 1
    if len(columns.captions) > 1 or other_prose:
        raise BrokenRow(
            f"line {line.number}: {end} cells for {width} columns, and more than one column holds "
            f"text; put quotes around any cell with {separator!r} in it"
        )
    caption = separator.join(line.raw[start:stop])
    return [*line.cells[:start], caption, *line.cells[stop:end]]
