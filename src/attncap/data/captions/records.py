"""Records with named fields, flat or nested. Every format is read through these."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jmespath

from attncap.config.data import CaptionFormat, CaptionOptions
from attncap.data.captions.cleaning import are_token_lists, find_caption_separator, join_tokens
from attncap.data.captions.columns import (
    Columns,
    Role,
    Sample,
    best_named,
    choose_columns,
    first_item,
    is_for,
    is_for_other,
    mostly_image_names,
    mostly_prose,
    names_caption,
    plain,
)
from attncap.data.captions.rows import (
    SAMPLE_ROWS,
    BrokenRow,
    ColumnError,
    ReadError,
    Reading,
    Record,
    Row,
    caption_texts,
    identifier,
    nested,
    option,
)
from attncap.util.text import some

_ANSWER = "first answer"
_ASSISTANTS = ("gpt", "assistant", "model")
_FLAGS = ("is_rejected", "is_precanned")  # VizWiz's


def read_records(
    kind: CaptionFormat,
    entries: Sequence[tuple[str, Any]],
    options: CaptionOptions,
    role: Role,
    **defaults: str,
) -> Reading:
    """Each entry is a place in the file and its record. `defaults` stand in for unset options."""
    reading = Reading(kind, [])
    reading.broken = [f"{at} is not a JSON object" for at, r in entries if not isinstance(r, dict)]
    if not (entries := [entry for entry in entries if isinstance(entry[1], dict)]):
        return reading
    options = options.model_copy(update=defaults | options.model_dump(exclude_none=True))
    records = [record for _, record in entries]
    columns = _Chooser(records, role, reading.notes).choose(options)
    reading.columns, reading.rivals = columns.by_role(), columns.rivals
    reading.notes += columns.notes
    cells = [cell for column in sample_of(records, columns.captions).values() for cell in column]
    separator = options.caption_separator
    if separator != "none" and are_token_lists(cells):
        reading.notes.append("joined each list of words into one caption")
        for record in records:
            record |= {n: join_tokens(nested(record[n])) for n in columns.captions if n in record}
    if not separator and role != "predictions" and (separator := find_caption_separator(cells)):
        reading.notes.append(f"split the captions at {separator!r}")
    flagged = 0
    for where, record in entries:
        try:
            reading.rows.append(row := _row(where, record, columns))
        except BrokenRow as error:
            reading.broken.append(str(error))
            continue
        if separator and separator != "none":
            parts = (part.strip() for text in row.captions for part in text.split(separator))
            row.captions = list(filter(None, parts)) or row.captions
        if any(str(record[flag]).lower() in ("true", "1") for flag in record.keys() & _FLAGS):
            flagged += len(row.captions)
            row.captions = []
    if flagged:
        reading.notes.append(f"left out {flagged:,} captions marked {' or '.join(_FLAGS)}")
    return reading


def read_pairs(
    kind: CaptionFormat, pairs: Sequence[tuple[str, Any, Any]], options: CaptionOptions, role: Role
) -> Reading:
    """For formats that hold only images and captions: each pair follows its place in the file."""
    entries = [(where, {"image": image, "caption": texts}) for where, image, texts in pairs]
    return read_records(
        kind, entries, options, role, image_column="image", caption_column="caption"
    )


def sample_of(records: Sequence[Record], names: Sequence[str]) -> Sample:
    first = records[:SAMPLE_ROWS]
    return {n: [nested(r[n]) for r in first if r.get(n) not in (None, "", [])] for n in names}


def _row(where: str, record: Record, columns: Columns) -> Row:
    def name_in(column: str) -> str:
        return identifier(first_item(nested(record.get(column))), where)

    if record.keys().isdisjoint(columns.captions):
        raise BrokenRow(f"{where}: the key '{columns.captions[0]}' is missing")
    image = name_in(columns.id)
    file = image if columns.file == columns.id else columns.file and name_in(columns.file)
    captions = [t for name in columns.captions for t in caption_texts(record.get(name), where)]
    split = None if columns.split is None else record.get(columns.split)
    return Row(where, image, file, captions, None if split is None else str(split).strip(), record)


class _Chooser:
    """Chooses the columns. What a path or a chat gives is added to the records as one more."""

    def __init__(self, records: list[Record], role: Role, notes: list[str]) -> None:
        self.records, self.role, self.notes = records, role, notes
        self.sample = sample_of(records, list(dict.fromkeys(k for r in records for k in r)))
        texts = _nested_texts(self.sample)
        self.image_paths = [path for path in texts if mostly_image_names(texts[path])]
        self.caption_paths = [path for path in texts if mostly_prose(texts[path])]

    def choose(self, options: CaptionOptions) -> Columns:
        """If no column fits, take a path that has no rival, and otherwise suggest them all."""
        # Label Studio's `file_upload` repeats the name under `data`, but without its folder.
        flat = [values for name, values in self.sample.items() if name != "file_upload"]
        if len(self.image_paths) == 1 and not (
            options.image_column or any(map(mostly_image_names, flat))
        ):
            self.sample.pop("file_upload", None)
            self._follow(self.image_paths[0], "image_column")
        options = self._with_chat(options)
        with suppress(ColumnError):
            return self._choose(options)
        path = options.caption_column or self._caption_path()
        try:
            return self._choose(options.model_copy(update={"caption_column": path}))
        except ColumnError as error:
            problem = str(error)
        hints = [f"--image-column {shlex.quote(path)}" for path in self.image_paths[:5]]
        hints += [f"--caption-column {shlex.quote(path)}" for path in self.caption_paths[:5]]
        raise ReadError(f"{problem}. Try a path: {' or '.join(hints)}" if hints else problem)

    def _choose(self, options: CaptionOptions) -> Columns:
        for setting in ("image_column", "caption_column", "split_column"):
            self._follow(getattr(options, setting) or "", setting)
        return choose_columns(self.sample, options, self.role)

    def _add(self, name: str, values: list[Any]) -> None:
        for record, value in zip(self.records, values, strict=True):
            record[name] = value
        self.sample |= sample_of(self.records, [name])

    def _follow(self, path: str, setting: str) -> None:
        """A path that finds nothing adds no column, and so is refused as an unknown name."""
        if path in self.sample or not re.search(r"[.\[(|]", path):
            return
        try:
            search = jmespath.compile(path).search
            values = [search({key: nested(r[key]) for key in r}) for r in self.records]
        except (ValueError, TypeError, RecursionError) as error:
            if set(map(plain, path.split(","))) <= set(map(plain, self.sample)):
                return  # a name such as `Caption (EN)`
            cause = str(error).splitlines()[0].rstrip(":")
            raise ColumnError(
                f"{option(setting)}: {path!r} is no column, and no JMESPath to follow ({cause})"
            ) from error
        if any(value not in (None, []) for value in values):
            self._add(path, values)

    def _with_chat(self, options: CaptionOptions) -> CaptionOptions:
        """Unless a column is named as the captions, they are a chat's first answers."""
        chats = [name for name, values in self.sample.items() if any(map(_answers, values))]
        others = {name: values for name, values in self.sample.items() if name not in chats}
        if options.caption_column or len(chats) != 1 or best_named(others, self.role):
            return options
        answers = [_answers(nested(record.get(chats[0]))) for record in self.records]
        self._add(_ANSWER, [texts[:1] for texts in answers])
        if longer := [number for number, texts in enumerate(answers, 1) if len(texts) > 1]:
            self.notes.append(
                f"took only the first answer of records with several: {some(longer)}; for others, "
                f"give a path in {option('caption_column')}"
            )
        return options.model_copy(update={"caption_column": _ANSWER})

    def _caption_path(self) -> str | None:
        keys = {path: re.findall(r"\w+", path) for path in self.caption_paths}
        fitting = [p for p in keys if not any(is_for_other(key, self.role) for key in keys[p])]
        best = [p for p in fitting if any(is_for(key, self.role) for key in keys[p])] or fitting
        return best[0] if len(best) == 1 and any(map(names_caption, keys[best[0]])) else None


def _answers(turns: Any) -> list[str]:
    """What the assistant says in a chat, in LLaVA's layout or in that of `messages`."""
    answers = []
    for turn in turns if isinstance(turns, list) else ():
        speaker = turn.get("from") or turn.get("role") if isinstance(turn, dict) else None
        if str(speaker).lower() in _ASSISTANTS:
            said = turn.get("value") or turn.get("content")
            parts = said if isinstance(said, list) else [said]
            texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
            answers.append(" ".join(text for text in texts if isinstance(text, str)))
    return answers


def _nested_texts(sample: Sample) -> Sample:
    """Every JMESPath to text inside an object, with the text found there."""
    found = defaultdict(list)

    def walk(value: Any, path: str, depth: int) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                walk(inner, f"{path}.{_quoted(key)}", depth + 1)
        elif isinstance(value, list):
            for inner in value:
                walk(inner, f"{path}[]" if isinstance(inner, dict | list) else path, depth)
        elif isinstance(value, str) and value and depth:
            found[path].append(value)

    for name, values in sample.items():
        for value in values:
            walk(value, _quoted(name), 0)
    return found


def _quoted(key: object) -> str:
    is_bare = re.fullmatch(r"[A-Za-z_]\w*", str(key), re.ASCII)
    return str(key) if is_bare else json.dumps(str(key), ensure_ascii=False)
