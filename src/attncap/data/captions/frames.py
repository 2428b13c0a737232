"""Excel and Parquet files, which pandas opens."""

from pathlib import Path
from typing import Any

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.cells import Line
from attncap.data.captions.layout import find_header
from attncap.data.captions.records import read_records
from attncap.data.captions.roles import Role
from attncap.data.captions.rows import ReadError, Reading
from attncap.data.captions.tables import read_lines
from attncap.util.text import some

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
    records: list[Any] = frame.to_dict("records")
    reading = read_records(records, [f"row {n + 1}" for n in range(len(records))], options, role)
    reading.format = "parquet"
    return reading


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
    reading = read_lines(lines, "\t", options, role)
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
