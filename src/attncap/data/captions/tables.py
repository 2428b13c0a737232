"""Turning tables into records: delimited text, Flickr's token files, Excel and Parquet."""

import re
from pathlib import Path

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.columns import Role, best_named, is_sentence, mostly_prose, names_caption
from attncap.data.captions.layout import (
    Line,
    column_names,
    find_header,
    find_separator,
    is_key,
    split_lines,
)
from attncap.data.captions.records import read_pairs, read_records, sample_of
from attncap.data.captions.rows import (
    SAMPLE_ROWS,
    BrokenRow,
    ReadError,
    Reading,
    is_image_name,
    nested,
)
from attncap.util.text import some

_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_TOKEN_LINE = re.compile(r"\s*([^\t,;|\"]+?)(?:#[A-Za-z]+)?#\d+(?:\s+(.*))?")
_SPREADSHEET_QUOTES = re.compile(r'"(?! )((?:[^"]|"")*+)"')
_SIGNATURES: dict[bytes, CaptionFormat] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}


def binary_format(path: Path) -> CaptionFormat | None:
    if not path.is_file():  # a pipe can be read only once
        return None
    with path.open("rb") as file:
        return _SIGNATURES.get(file.read(4))


def read_parquet(path: Path, options: CaptionOptions, role: Role) -> Reading:
    import pandas as pd

    try:
        frame = pd.read_parquet(path, dtype_backend="pyarrow")
        frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        raise ReadError(f"not a whole Parquet file ({error})") from error
    entries = [(f"row {n}", record) for n, record in enumerate(frame.to_dict("records"), 1)]
    return read_records("parquet", entries, options, role)


def read_workbook(path: Path, options: CaptionOptions, role: Role) -> Reading:
    """The first sheet that holds captions."""
    sheets, faults = _sheets(path), []
    for name, lines in sheets.items():
        try:
            reading = _read_sheet(lines, options, role)
        except ReadError as error:
            faults.append(f"sheet {name}: {error}")
            continue
        if any(text for row in reading.rows for text in row.captions):
            if others := [other for other in sheets if other != name]:
                reading.notes.append(f"read the sheet {name}, and left out {some(others)}")
            reading.format, reading.separator = "excel", None
            return reading
    raise ReadError("; ".join(faults) or "holds no captions")


def _read_sheet(lines: list[Line], options: CaptionOptions, role: Role) -> Reading:
    """A cell beyond the header is someone's remark, and not the rest of a caption."""
    header, body = find_header(lines, options)
    width = len(header.cells) - header.blank_at_end if header else None
    beyond = [line for line in body if width and any(line.cells[width:])]
    for line in beyond:
        line.cells = line.raw = line.cells[:width]
    reading = _read_lines(lines, "\t", options, role)
    if beyond:
        reading.notes.append(f"left out cells beyond the header: {some(n.number for n in beyond)}")
    return reading


def _sheets(path: Path) -> dict[str, list[Line]]:
    import pandas as pd
    from python_calamine import CalamineError

    try:
        with path.open("rb") as file:
            frames = pd.read_excel(
                file, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
            )
    except (CalamineError, ValueError) as error:
        raise ReadError(
            f"not a text file or a whole workbook ({error}); unpack it or save it as CSV"
        ) from error
    sheets = {}
    for name, frame in frames.items():
        rows = ([cell.strip() for cell in row] for row in frame.fillna("").to_numpy().tolist())
        if lines := [Line(n, cells, cells) for n, cells in enumerate(rows, 1) if any(cells)]:
            sheets[str(name)] = lines
    return sheets


def is_token_file(text: str) -> bool:
    lines = [line for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    matches = [_TOKEN_LINE.fullmatch(line) for line in lines]
    plain_rows = [m for m in matches if m and "\t" not in (m[2] or "").strip()]
    has_header = bool(lines) and not matches[0] and "\t" in lines[0]
    return not has_header and 2 * len(plain_rows) > len(matches)


def read_token_file(text: str, options: CaptionOptions, role: Role) -> Reading:
    """Each line is IMAGE#NUMBER, a tab, and a caption that only a spreadsheet puts in quotes."""
    pairs, broken = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            caption = (match[2] or "").strip()
            if quoted := _SPREADSHEET_QUOTES.fullmatch(caption):
                caption = quoted[1].replace('""', '"')
            pairs.append((f"line {number}", match[1], caption))
        elif line.strip():
            broken.append(
                f"line {number}: expected IMAGE#NUMBER, a tab and a caption: {line[:80]!r}"
            )
    reading = read_pairs("flickr", pairs, options, role)
    reading.separator, reading.broken = "\t", broken + reading.broken
    return reading


def read_table(text: str, options: CaptionOptions, role: Role) -> Reading:
    separator = options.separator
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or find_separator(text, options)
    return _read_lines(list(split_lines(text, separator)), separator, options, role)


def _read_lines(lines: list[Line], separator: str, options: CaptionOptions, role: Role) -> Reading:
    header, body = find_header(lines, options)
    if not body:
        return Reading("table", [], separator)
    names = column_names(header, body, separator)
    width, texts = len(names), _text_columns(body, names, separator)
    padding = min(max(0, min(len(line.cells) - width, line.blank_at_end)) for line in body)

    # Above a header, a line is a title. With none, it may be a row that is broken.
    skipped = [] if header else [line.number for line in lines[: len(lines) - len(body)]]
    entries, broken = [], []
    for line in body:
        if _is_remark(line, header, 0 in texts):
            skipped.append(line.number)
            continue
        try:
            cells = _fit(line, width, padding, texts, separator)
            entries.append((f"line {line.number}", dict(zip(names, cells, strict=True))))
        except BrokenRow as error:
            broken.append(str(error))
    reading = read_records("table", entries, options, role)
    reading.separator, reading.broken = separator, broken + reading.broken
    _skip_fragments(reading)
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


def _text_columns(body: list[Line], names: list[str], separator: str) -> list[int]:
    """The positions of the columns whose cells may hold the separator."""
    width, lines = len(names), body[:SAMPLE_ROWS]
    unnamed = width - 1 if is_key(lines[0].cells[0]) else 0
    likely = next((i for i, name in enumerate(names) if names_caption(name)), unnamed)
    rows = [_padded(line.cells, width) for line in lines if not any(line.cells[width:])]
    if not rows:
        for line in lines:
            end = len(line.cells) - line.blank_at_end
            rows.append(_rejoined(line, likely, end, width, separator))
    named = best_named(
        sample_of([dict(zip(names, r, strict=True)) for r in rows], names), "captions"
    )
    prose = [i for i in range(width) if mostly_prose([nested(row[i]) for row in rows])]
    return sorted({*prose, *map(names.index, named)}) or [likely]


def _skip_fragments(reading: Reading) -> None:
    """Among file names or numbers, words in the image column are the rest of a broken line."""
    first = reading.rows[:SAMPLE_ROWS]
    if 2 * sum(is_key(row.id) for row in first) < len(first):
        return
    rows, reading.rows = reading.rows, []
    for row in rows:
        is_words = is_sentence(row.id) or (row.id == row.file and " " in row.id)
        if is_words and not is_image_name(row.id) and not is_key(row.id):
            reading.broken.append(f"{row.where}: {row.id[:80]!r} is not an image's name or number")
        else:
            reading.rows.append(row)


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _runs_on(line: Line, width: int) -> bool:
    """Whether a surplus cell looks like a caption of its own, and not the rest of a sentence."""
    return any(len(raw.split()) > 2 and not raw.startswith(" ") for raw in line.raw[width:])


def _is_remark(line: Line, header: Line | None, begins_with_text: bool) -> bool:
    """A comment, a footer, or the header again where two files were joined."""
    first, *rest = line.cells
    if header is not None and line.cells == header.cells:
        return True
    if any(map(is_image_name, line.cells)):
        return False
    if first.startswith("# "):
        return not (begins_with_text and any(map(is_key, rest)))
    return not (any(rest) or (rest and begins_with_text) or is_key(first))


def _fit(line: Line, width: int, padding: int, texts: list[int], separator: str) -> list[str]:
    """The line as `width` cells, with any surplus given back to its one column of text."""
    start = texts[0]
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
    if len(texts) > 1:
        raise BrokenRow(
            f"line {line.number}: {end} cells for {width} columns, and more than one column holds "
            f"text; put quotes around any cell with {separator!r} in it"
        )
    return _rejoined(line, start, end, width, separator)


def _rejoined(line: Line, start: int, end: int, width: int, separator: str) -> list[str]:
    """The first `end` cells, with those from `start` joined until `width` are left."""
    stop = start + end - width + 1
    return [*line.cells[:start], separator.join(line.raw[start:stop]), *line.cells[stop:end]]
