"""Flickr's token files: IMAGE#NUMBER, a tab, and a caption that is never quoted."""

import re

from attncap.data.captions.columns import SAMPLE_ROWS
from attncap.data.captions.rows import BrokenRow, Reading, Row, caption_texts, identifier

_TOKEN_LINE = re.compile(r"\s*([^\t,;|\"]+?)(?:#[A-Za-z]+)?#\d+(?:\s+(.*))?")
_SPREADSHEET_QUOTES = re.compile(r'"(?! )((?:[^"]|"")*+)"')


def is_token_file(text: str) -> bool:
    lines = [line for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    matches = [_TOKEN_LINE.fullmatch(line) for line in lines]
    plain_rows = [m for m in matches if m and "\t" not in (m[2] or "").strip()]
    has_header = bool(lines) and not matches[0] and "\t" in lines[0]
    return not has_header and 2 * len(plain_rows) > len(matches)


def read_token_file(text: str) -> Reading:
    reading = Reading("flickr", [], separator="\t")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                reading.rows.append(_row(line, f"line {number}"))
        except BrokenRow as error:
            reading.broken.append(str(error))
    return reading


def _row(line: str, where: str) -> Row:
    match = _TOKEN_LINE.fullmatch(line)
    if match is None:
        raise BrokenRow(f"{where}: expected IMAGE#NUMBER, a tab and a caption: {line[:80]!r}")
    name, caption = identifier(match[1], where), (match[2] or "").strip()
    if quoted := _SPREADSHEET_QUOTES.fullmatch(caption):
        caption = quoted[1].replace('""', '"')
    return Row(where, name, name, caption_texts(caption, where))
