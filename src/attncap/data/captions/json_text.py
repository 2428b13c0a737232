"""Parsing JSON and JSON Lines, keeping repeated keys and naming the line of an error."""

import json
import re
from collections.abc import Iterable
from typing import Any

from attncap.data.captions.rows import SAMPLE_ROWS, TOO_DEEP, ReadError, check_depth

_BETWEEN_VALUES = re.compile(r"[\s,]*")
_RECORD_LINE = re.compile(r'\{\s*".*\}\s*')


class _Repeats(dict[str, Any]):
    """An object that gives a key twice. A plain dict would keep the last and say nothing."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def is_json(text: str) -> bool:
    """Whether the text begins as JSON. A table's title such as `[Draft]` does not."""
    return _is_json_lines(text) or bool(
        re.match(r'\s*(?://.*+\s*+)*+(\{\s*(["\'{}/]|\Z)|\[\s*([\[\]{"\'/]|\Z))', text)
    )


def _is_json_lines(text: str) -> bool:
    """In one document, lines like these would be indented or end in commas."""
    lines = [line for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    return 2 * sum(bool(_RECORD_LINE.fullmatch(line)) for line in lines) >= max(len(lines), 1)


def pairs_of(document: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    return document.pairs if isinstance(document, _Repeats) else document.items()


def parse_json(text: str) -> tuple[list[Any], list[int], list[str]]:
    """Every value, one for JSON and many for JSON Lines; the line of each; and broken lines."""
    try:
        return *_values(text), []
    except ReadError:
        if not _is_json_lines(text):
            raise
    rows = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    values: list[Any] = []
    lines, broken = [], []
    for number, line in rows:
        try:
            found, _ = _values(line, number)
            values += found
            lines += [number] * len(found)
        except ReadError as error:
            broken.append(str(error))
    return values, lines, broken


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else _Repeats(pairs)


def _values(text: str, first_line: int = 1) -> tuple[list[Any], list[int]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    values, lines = [], []
    previous, end, line = 0, 0, first_line
    while (start := _BETWEEN_VALUES.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[max(0, error.pos - 20) : error.pos + 20]
            raise ReadError(
                f"line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
                f"({error.msg}), near {near!r}. JSON has no comments or trailing commas, and uses "
                "double quotes"
            ) from error
        except RecursionError:
            raise ReadError(TOO_DEEP) from None
        except ValueError as error:
            raise ReadError(f"line {line}: not valid JSON ({error})") from error
        values.append(value)
        lines.append(line)
        previous = start
    if not values:
        raise ReadError(f"line {line}: holds no JSON")
    check_depth(values)
    return values, lines
