"""The JSON formats: Karpathy's, COCO's, a mapping, and records in an array or on lines."""

from collections.abc import Sequence
from typing import Any

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.columns import (
    holds_objects,
    mostly_image_names,
    names_image,
    split_named,
)
from attncap.data.captions.json_text import is_json, pairs_of, parse_json
from attncap.data.captions.records import read_records
from attncap.data.captions.roles import Role, is_for, names_caption
from attncap.data.captions.rows import (
    BrokenRow,
    ReadError,
    Reading,
    Row,
    caption_texts,
    first_of,
    identifier,
)
from attncap.util.text import some

__all__ = ["is_json", "read_document"]

_WRAPPERS = ("annotations", "data", "records", "captions", "predictions", "results", "images")
_CHATS = ("conversations", "messages")


def read_document(text: str, options: CaptionOptions, role: Role = "captions") -> Reading:
    values, lines, broken = parse_json(text)
    if len(values) > 1 or broken:
        if options.format not in (None, "records"):
            raise ReadError(f"the {options.format} format is one JSON object, which this is not")
        reading = _records(values, [f"line {number}" for number in lines], options, role)
        reading.broken += broken
        return reading
    document = _own_part(values[0], role)
    kind = options.format or _find_format(document, options)
    if kind == "records":
        records = _unwrap(document)
        records = [document] if records is None else records
        return _records(records, [f"record {n + 1}" for n in range(len(records))], options, role)
    if not isinstance(document, dict):
        raise ReadError(f"the {kind} format is one JSON object, which this file is not")
    if kind == "karpathy":
        return _karpathy(document)
    return (_coco if kind == "coco" else _mapping)(document, options, role)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and holds_objects(value)


def _own_part(document: Any, role: Role) -> Any:
    """Of {"references": ..., "predictions": ...}, the one that is wanted."""
    if not isinstance(document, dict) or len(document) > 20:
        return document
    if any(names_image(key) and not _is_records(value) for key, value in document.items()):
        return document  # one record, or columns
    own = [value for key, value in document.items() if is_for(key, role)]
    return own[0] if len(own) == 1 and holds_objects(own[0]) else document


def _find_format(document: Any, options: CaptionOptions) -> CaptionFormat:
    if not isinstance(document, dict):
        return "records"
    images = document.get("images")
    if isinstance(images, list):
        if any(isinstance(image, dict) and "sentences" in image for image in images):
            return "karpathy"
        if "annotations" in document:
            return "coco"
    one_record = (
        options.caption_column in document
        or first_of(document, _CHATS)
        or (any(map(names_image, document)) and any(map(names_caption, document)))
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
        columns = [_members(column) for column in document.values()]
        if len(set(map(len, columns))) > 1:
            raise ReadError(f"the columns {some(document)} differ in length")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    # Beside a summary, as in {"overall": {...}, "imgToEval": {"7": {"image_id": 7, ...}}}.
    found = [own for own in map(_members, document.values()) if _name_their_images(own)]
    return found[0] if len(found) == 1 else None


def _members(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value


def _name_their_images(value: Any) -> bool:
    """A bare `id` or `name` may be a caption's own."""
    keys = [key for key in value[0] if key not in ("id", "name")] if _is_records(value) else []
    return any(map(names_image, keys)) and any(map(names_caption, keys))


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        raise ReadError(f"{what} must be a list")
    for number, item in enumerate(value, 1):
        if not isinstance(item, dict):
            raise ReadError(f"item {number} of {what} is not a JSON object")
    return value


def _records(
    records: list[Any], places: Sequence[str], options: CaptionOptions, role: Role
) -> Reading:
    if records and all(isinstance(record, list) for record in records):
        records = [{str(n): cell for n, cell in enumerate(record, 1)} for record in records]
    kept = [n for n, record in enumerate(records) if isinstance(record, dict)]
    reading = read_records([records[n] for n in kept], [places[n] for n in kept], options, role)
    others = sorted(set(range(len(records))).difference(kept))
    reading.broken += [f"{places[n]} is not a JSON object" for n in others]
    return reading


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


def _coco(document: dict[str, Any], options: CaptionOptions, role: Role) -> Reading:
    rows: dict[str, Row] = {}
    for number, image in enumerate(_objects(document.get("images", []), "'images'"), 1):
        where = f"image {number}"
        key = first_of(image, ("file_name", "filename"))
        file = identifier(image[key], where) if key else None
        split = None if image.get("split") is None else str(image["split"])
        row = Row(where, identifier(image.get("id"), where), file, [], split)
        if rows.setdefault(row.id, row).file != file:
            raise ReadError(f"{where}: the id {row.id} is both {rows[row.id].file} and {file}")
    notes, listed = document.get("annotations"), bool(rows)
    if not isinstance(notes, list):
        raise ReadError("'annotations' must be a list")
    if _is_records(notes) and "bbox" in notes[0] and not any(map(names_caption, notes[0])):
        raise ReadError("the key 'caption' is missing; this looks like COCO's instances file")
    own = options.model_copy(update={"image_column": "image_id", "split_column": "none"})
    reading = _records(notes, [f"annotation {n + 1}" for n in range(len(notes))], own, role)
    for note in reading.rows:
        if note.id in rows or not listed:
            rows.setdefault(note.id, Row(note.where, note.id, None, [])).captions += note.captions
        else:
            cause = f"its image {note.id} is not among the file's 'images'"
            reading.broken.append(f"{note.where}: {cause}")
    reading.format, reading.rows = "coco", list(rows.values())
    return reading


def _mapping(document: dict[str, Any], options: CaptionOptions, role: Role) -> Reading:
    entries = [
        (key, item, f"key '{key[:80]}'")
        for key, value in pairs_of(document)
        for item in (value if _is_records(value) else [value])
    ]
    if 2 * sum(isinstance(item, dict) for _, item, _ in entries) > len(entries):
        records = [
            (item if isinstance(item, dict) else {"caption": item}) | {"key": key}
            for key, item, _ in entries
        ]
        keyed = options.model_copy(update={"image_column": options.image_column or "key"})
        reading = read_records(records, [where for *_, where in entries], keyed, role)
        reading.format = "mapping"
        return reading
    if mostly_image_names([item for _, item, _ in entries]):
        raise ReadError("its values are names of images; the images must be the keys")
    reading = Reading("mapping", [])
    for key, item, where in entries:
        try:
            reading.rows.append(
                Row(where, identifier(key, where), None, caption_texts(item, where))
            )
        except BrokenRow as error:
            reading.broken.append(str(error))
    return reading
