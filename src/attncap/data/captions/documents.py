"""The JSON formats: Karpathy's, COCO's, a mapping, and records in an array or on lines."""

import json
import re
from collections.abc import Sequence
from typing import Any

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.columns import (
    SAMPLE_ROWS,
    choose_columns,
    names_caption,
    names_image,
    split_named,
)
from attncap.data.captions.rows import ReadError, Reading, Row, caption_texts, first_of, identifier
from attncap.util.text import some

MAX_JSON_DEPTH = 64

_WRAPPERS = ("annotations", "data", "records", "captions", "predictions", "results", "images")
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_TOO_DEEP = f"nested deeper than the limit of {MAX_JSON_DEPTH} levels"


class _Repeats(dict[str, Any]):
    """An object that gives a key twice. A plain dict would keep the last and say nothing."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def is_json(text: str) -> bool:
    """Judged by content, and so that a title such as `[Draft]` is still a table's."""
    return bool(re.match(r'\s*(?://.*+\s*+)*+(\{\s*(["\'{}/]|\Z)|\[\s*([\[\]{"\'/]|\Z))', text))


def read_document(text: str, options: CaptionOptions) -> Reading:
    values, lines = _parse(text)
    document = values[0]
    kind = options.format or ("records" if len(values) > 1 else _find_format(document, options))
    if kind == "records":
        if len(values) > 1:
            return _records(values, [f"line {number}" for number in lines], options)
        records = _unwrap(document)
        records = [document] if records is None else records
        return _records(records, [f"record {n + 1}" for n in range(len(records))], options)
    if len(values) > 1 or not isinstance(document, dict):
        raise ReadError(f"the {kind} format is one JSON object, which this file is not")
    reader = {"karpathy": _karpathy, "coco": _coco, "mapping": _mapping}[kind]
    return reader(document)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else _Repeats(pairs)


def _parse(text: str) -> tuple[list[Any], list[int]]:
    """Every value in the text, one for JSON and many for JSON Lines, and the line of each."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    values, lines = [], []
    previous, end, line = 0, 0, 1
    while (start := _BETWEEN_VALUES.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[max(0, error.pos - 20) : error.pos + 20]
            raise ReadError(
                f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}), near "
                f"{near!r}. JSON has no comments or trailing commas, and uses double quotes"
            ) from error
        except RecursionError:
            raise ReadError(_TOO_DEEP) from None
        except ValueError as error:
            raise ReadError(f"not valid JSON ({error})") from error
        values.append(value)
        lines.append(line)
        previous = start
    if not values:
        raise ReadError("holds no JSON")
    _check_depth(values)
    return values, lines


def _check_depth(values: list[Any]) -> None:
    level: list[Any] = [values]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, (dict, list))
        ]
    if level:
        raise ReadError(_TOO_DEEP)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _find_format(document: Any, options: CaptionOptions) -> CaptionFormat:
    if not isinstance(document, dict):
        return "records"
    images = document.get("images")
    if isinstance(images, list):
        if any(isinstance(image, dict) and "sentences" in image for image in images):
            return "karpathy"
        if "annotations" in document:
            return "coco"
    one_record = options.caption_column in document or (
        any(map(names_image, document)) and any(map(names_caption, document))
    )
    return "records" if one_record or _unwrap(document) is not None else "mapping"


def _unwrap(document: Any) -> list[Any] | None:
    """The records, whether bare, under a key, under their splits' names, or stored by column."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if document and all(split_named(k) and _is_records(v) for k, v in document.items()):
        return [
            {"split": split, **record} if isinstance(record, dict) else record
            for split, records in document.items()
            for record in records
        ]
    for key in _WRAPPERS:
        if _is_records(document.get(key)) and len(document[key][0]) > 1:
            return document[key]
    kinds = {type(column) for column in document.values()}
    if kinds in ({list}, {dict}) and any(map(names_caption, document)):
        columns = [list(c.values()) if isinstance(c, dict) else c for c in document.values()]
        if len(set(map(len, columns))) > 1:
            raise ReadError(f"the columns {some(document)} differ in length")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return None


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        raise ReadError(f"{what} must be a list")
    for number, item in enumerate(value, 1):
        if not isinstance(item, dict):
            raise ReadError(f"item {number} of {what} is not a JSON object")
    return value


def _records(records: list[Any], places: Sequence[str], options: CaptionOptions) -> Reading:
    if records and all(isinstance(record, list) for record in records):
        records = [{str(n): cell for n, cell in enumerate(record, 1)} for record in records]
    if not _objects(records, "the records"):
        return Reading("records", [])
    names = list(dict.fromkeys(key for record in records for key in record))
    sample = [[record.get(name) for name in names] for record in records[:SAMPLE_ROWS]]
    columns = choose_columns(names, sample, options)
    used = [index for found in columns.by_role().values() for index in found]
    rows = []
    for record, where in zip(records, places, strict=True):
        if not any(names[index] in record for index in columns.captions):
            raise ReadError(f"{where}: the key '{names[columns.captions[0]]}' is missing")
        rows.append(columns.row({index: record.get(names[index]) for index in used}, where))
    return Reading("records", rows, columns=columns.describe(names))


def _karpathy(document: dict[str, Any]) -> Reading:
    rows = []
    for number, image in enumerate(_objects(document.get("images"), "'images'"), 1):
        where = f"image {number}"
        name = identifier(image.get("filename", image.get("file_name")), where)
        file = f"{identifier(image['filepath'], where)}/{name}" if image.get("filepath") else name
        sentences = image.get("sentences")
        if not isinstance(sentences, list):
            raise ReadError(f"{where} ({name}): 'sentences' must be a list")
        tokens = [_joined_tokens(sentence, where) for sentence in sentences]
        # Some copies keep the tokens alone.
        written = [
            joined if joined is not None and "raw" not in sentence else sentence
            for sentence, joined in zip(sentences, tokens, strict=True)
        ]
        rows.append(
            Row(
                where,
                identifier(image["cocoid"], where) if "cocoid" in image else name,
                file,
                caption_texts(written, where),
                None if image.get("split") is None else str(image["split"]),
                None if None in tokens else caption_texts(tokens, where),
            )
        )
    return Reading("karpathy", rows)


def _joined_tokens(sentence: Any, where: str) -> str | None:
    tokens = sentence.get("tokens") if isinstance(sentence, dict) else None
    if not isinstance(tokens, list):
        return None
    try:
        return " ".join(" ".join(tokens).split())
    except TypeError:
        raise ReadError(f"{where}: 'tokens' must be a list of words") from None


def _coco(document: dict[str, Any]) -> Reading:
    rows: dict[str, Row] = {}
    for number, image in enumerate(_objects(document.get("images", []), "'images'"), 1):
        where = f"image {number}"
        key = first_of(image, ("file_name", "filename"))
        file = identifier(image[key], where) if key else None
        split = None if image.get("split") is None else str(image["split"])
        row = Row(where, identifier(image.get("id"), where), file, [], split)
        if rows.setdefault(row.id, row).file != file:
            raise ReadError(f"{where}: the id {row.id} is both {rows[row.id].file} and {file}")
    listed = bool(rows)
    for number, note in enumerate(_objects(document.get("annotations"), "'annotations'"), 1):
        where = f"annotation {number}"
        if "caption" not in note:
            hint = "; this looks like COCO's instances file" if "bbox" in note else ""
            raise ReadError(f"{where}: the key 'caption' is missing{hint}")
        image_id = identifier(note.get("image_id"), where)
        if image_id not in rows:
            if listed:
                raise ReadError(f"{where}: its image {image_id} is not among the file's 'images'")
            rows[image_id] = Row(where, image_id, None, [])
        rows[image_id].captions += caption_texts(note["caption"], where)
    return Reading("coco", list(rows.values()))


def _mapping(document: dict[str, Any]) -> Reading:
    rows = []
    for key, value in document.pairs if isinstance(document, _Repeats) else document.items():
        where, split = f"key '{key[:80]}'", None
        if isinstance(value, dict) and (inner := next(filter(names_caption, value), None)):
            value, split = value[inner], value.get("split")
        captions = caption_texts(value, where)
        rows.append(Row(where, identifier(key, where), None, captions, split and str(split)))
    return Reading("mapping", rows)
