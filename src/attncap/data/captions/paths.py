"""JMESPath expressions into nested records: following one, and finding those worth suggesting."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jmespath

from attncap.data.captions.rows import ColumnError, nested, option


def is_path(text: str) -> bool:
    return bool(re.search(r"[.\[(|]", text))


def follow(path: str, records: Sequence[dict[str, Any]], setting: str) -> list[Any]:
    """What the path gives for each record, with lists within lists made one."""
    try:
        search = jmespath.compile(path).search
        found = [search({key: nested(cell) for key, cell in r.items()}) for r in records]
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise ColumnError(
            f"{option(setting)}: {path!r} is no column, and no JMESPath to follow ({cause})"
        ) from error
    return [list(_flat(value)) if isinstance(value, list) else value for value in found]


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, list) else [value]


def nested_texts(records: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """Every path to text inside an object below a record's own keys, with the text found there."""
    found = defaultdict(list)

    def walk(value: Any, path: str, depth: int) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                walk(inner, f"{path}.{_quoted(key)}", depth + 1)
        elif isinstance(value, list):
            for inner in value:
                walk(inner, path + "[]" * isinstance(inner, dict | list), depth)
        elif isinstance(value, str) and value and depth:
            found[path].append(value)

    for record in records:
        for key, cell in record.items():
            walk(nested(cell), _quoted(key), 0)
    return found


def _quoted(key: object) -> str:
    plain = re.fullmatch(r"[A-Za-z_]\w*", str(key), re.ASCII)
    return str(key) if plain else json.dumps(str(key), ensure_ascii=False)
