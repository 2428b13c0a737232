"""The JSON formats: Karpathy's, COCO's, a mapping, and records in an array or on lines."""

from typing import Any

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.columns import (
    Role,
    holds_objects,
    is_for,
    mostly_image_names,
    names_caption,
    names_image,
    split_named,
)
from attncap.data.captions.json_text import pairs_of, parse_json
from attncap.data.captions.records import read_pairs, read_records
from attncap.data.captions.rows import (
    ReadError,
    Reading,
    Record,
    Row,
    caption_texts,
    first_of,
    identifier,
)
from attncap.util.text import some

_WRAPPERS = ("annotations", "data", "records", "captions", "predictions", "results", "images")
_CHATS = ("conversations", "messages")


def read_document(text: str, options: CaptionOptions, role: Role) -> Reading:
    values, lines, broken = parse_json(text)
    if len(values) > 1 or broken:
        if options.format not in (None, "records"):
            raise ReadError(f"the {options.format} format is one JSON object, which this is not")
        entries = [(f"line {n}", _as_record(v)) for n, v in zip(lines, values, strict=True)]
        reading = read_records("records", entries, options, role)
        reading.broken += broken
        return reading
    document = _part_for_role(values[0], role)
    kind = options.format or _find_format(document, options)
    if kind == "records":
        records = _unwrap(document)
        records = list(map(_as_record, [document] if records is None else records))
        return read_records(kind, _numbered("record", records), options, role)
    if not isinstance(document, dict):
        raise ReadError(f"the {kind} format is one JSON object, which this file is not")
    return {"karpathy": _karpathy, "coco": _coco}.get(kind, _mapping)(document, options, role)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and holds_objects(value)


def _part_for_role(document: Any, role: Role) -> Any:
    """Of {"references": ..., "predictions": ...}, the one that is wanted."""
    if not isinstance(document, dict) or len(document) > 20:
        return document
    if any(names_image(key) and not _is_records(value) for key, value in document.items()):
        return document  # one record, or columns
    parts = [value for key, value in document.items() if is_for(key, role)]
    return parts[0] if len(parts) == 1 and holds_objects(parts[0]) else document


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
    found = list(filter(_name_their_images, map(_members, document.values())))
    return found[0] if len(found) == 1 else None


def _members(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value


def _name_their_images(value: Any) -> bool:
    """Whether these are records with an image. A bare `id` or `name` may be the caption's."""
    keys = [key for key in value[0] if key not in ("id", "name")] if _is_records(value) else []
    return any(map(names_image, keys)) and any(map(names_caption, keys))


def _as_record(value: Any) -> Any:
    """A list is a row of a table that has no header."""
    return {str(n): cell for n, cell in enumerate(value, 1)} if isinstance(value, list) else value


def _numbered(what: str, records: list[Any]) -> list[tuple[str, Any]]:
    return [(f"{what} {number}", record) for number, record in enumerate(records, 1)]


def _images(document: Record) -> list[tuple[str, Record]]:
    images = document.get("images", [])
    if not isinstance(images, list) or not all(isinstance(image, dict) for image in images):
        raise ReadError("'images' must be a list of JSON objects")
    return _numbered("image", images)


def _karpathy(document: Record, options: CaptionOptions, role: Role) -> Reading:
    images, tokens = _images(document), {}
    for where, image in images:
        image.setdefault("filename", image.get("file_name"))
        if not isinstance(image.get("sentences"), list):
            raise ReadError(f"{where} ({image['filename']}): 'sentences' must be a list")
        tokens[where] = [_joined_tokens(sentence, where) for sentence in image["sentences"]]
        for sentence, joined in zip(image["sentences"], tokens[where], strict=True):
            if joined is not None:
                sentence.setdefault("raw", joined)  # some copies keep only the tokens
    reading = read_records(
        "karpathy", images, options, role, image_column="filename", caption_column="sentences"
    )
    for row in reading.rows:
        image, where = row.record, row.where
        if row.file is None or reading.columns["image"] == ["filename"]:
            folder = f"{identifier(image['filepath'], where)}/" if image.get("filepath") else ""
            row.file = folder + identifier(image["filename"], where)
        if not options.image_column:
            row.id = identifier(image.get("cocoid", row.id), where)
            row.imgid = str(image["imgid"]) if "imgid" in image else None
        is_as_written = not options.caption_column and len(row.captions) == len(tokens[where])
        if is_as_written and None not in tokens[where]:
            row.tokenised = caption_texts(tokens[where], where)
    return reading


def _joined_tokens(sentence: Any, where: str) -> str | None:
    tokens = sentence.get("tokens") if isinstance(sentence, dict) else None
    if not isinstance(tokens, list):
        return None
    try:
        return " ".join(" ".join(tokens).split())
    except TypeError:
        raise ReadError(f"{where}: 'tokens' must be a list of words") from None


def _coco(document: Record, options: CaptionOptions, role: Role) -> Reading:
    rows: dict[str, Row] = {}
    for where, image in _images(document):
        key = first_of(image, ("file_name", "filename"))
        file = identifier(image[key], where) if key else None
        split = None if image.get("split") is None else str(image["split"])
        row = Row(where, identifier(image.get("id"), where), file, [], split, image)
        if rows.setdefault(row.id, row).file != file:
            raise ReadError(f"{where}: the id {row.id} is both {rows[row.id].file} and {file}")
    annotations = document.get("annotations")
    if not isinstance(annotations, list):
        raise ReadError("'annotations' must be a list")
    keys = annotations[0] if _is_records(annotations) else ()
    if "bbox" in keys and not any(map(names_caption, keys)):
        raise ReadError("the key 'caption' is missing; this looks like COCO's instances file")
    entries = _numbered("annotation", annotations)
    if options.image_column or (options.split_column or "none").lower() != "none":
        # The option may name a key of the image, so each annotation gets its image's keys.
        for where, record in entries:
            if isinstance(record, dict) and record.get("image_id") is not None:
                found = rows.get(identifier(record["image_id"], where))
                record.update((found.record if found else {}) | record)
        return read_records("coco", entries, options, role)
    reading = read_records(
        "coco", entries, options, role, image_column="image_id", split_column="none"
    )
    captioned, reading.rows = reading.rows, list(rows.values())
    for row in captioned:
        if rows and row.id not in rows:
            cause = f"its image {row.id} is not among the file's 'images'"
            reading.broken.append(f"{row.where}: {cause}")
        else:
            row.file = rows[row.id].file if rows else None
            reading.rows.append(row)
    return reading


def _mapping(document: Record, options: CaptionOptions, role: Role) -> Reading:
    pairs = [
        (f"key '{key[:80]}'", key, item)
        for key, value in pairs_of(document)
        for item in (value if _is_records(value) else [value])
    ]
    if 2 * sum(isinstance(item, dict) for *_, item in pairs) > len(pairs):
        entries = [
            (where, (item if isinstance(item, dict) else {"caption": item}) | {"key": key})
            for where, key, item in pairs
        ]
        return read_records("mapping", entries, options, role, image_column="key")
    if mostly_image_names([item for *_, item in pairs]):
        raise ReadError("its values are names of images; the images must be the keys")
    return read_pairs("mapping", pairs, options, role)
