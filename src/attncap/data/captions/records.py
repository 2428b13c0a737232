"""Records with named fields, flat or nested, whichever kind of file they came from."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from attncap.config.data import CaptionOptions
from attncap.data.captions.columns import (
    SAMPLE_ROWS,
    Columns,
    choose_columns,
    mostly_image_names,
    mostly_prose,
)
from attncap.data.captions.paths import follow, is_path, nested_texts
from attncap.data.captions.roles import Role, best_named, is_for, is_for_other, names_caption, plain
from attncap.data.captions.rows import (
    BrokenRow,
    ColumnError,
    ReadError,
    Reading,
    nested,
    option,
)
from attncap.util.text import some

Record = dict[str, Any]

_ANSWER = "first answer"
_ANSWERERS = ("gpt", "assistant", "model")


def read_records(
    records: list[Record], places: Sequence[str], options: CaptionOptions, role: Role
) -> Reading:
    reading = Reading("records", [])
    if not records:
        return reading
    table = _Table(records, role)
    try:
        columns = table.choose(table.with_chat(table.with_paths(options), reading))
    except ColumnError as error:
        columns = table.choose_nested(options, error)
    names = table.names
    columns.announce(reading, names)
    used = [index for found in columns.by_role().values() for index in found]
    for record, where in zip(records, places, strict=True):
        try:
            if not any(names[index] in record for index in columns.captions):
                raise BrokenRow(f"{where}: the key '{names[columns.captions[0]]}' is missing")
            reading.add(columns.row({i: record.get(names[i]) for i in used}, where), record)
        except BrokenRow as error:
            reading.broken.append(str(error))
    return reading


class _Table:
    """Whatever is found inside the records becomes one more column of them."""

    def __init__(self, records: list[Record], role: Role) -> None:
        self.records, self.sample, self.role = records, records[:SAMPLE_ROWS], role
        self.names = list(dict.fromkeys(key for record in records for key in record))

    def add(self, name: str, values: list[Any]) -> None:
        self.names += [name] * (name not in self.names)
        for record, value in zip(self.records, values, strict=True):
            record[name] = value

    def values(self, name: str) -> list[Any]:
        return [nested(record[name]) for record in self.sample if record.get(name)]

    def choose(self, options: CaptionOptions) -> Columns:
        rows = [[record.get(name) for name in self.names] for record in self.sample]
        return choose_columns(self.names, rows, options, self.role)

    def with_paths(self, options: CaptionOptions) -> CaptionOptions:
        """A path that finds nothing is left to be refused as an unknown name is."""
        for setting in ("image_column", "caption_column", "split_column"):
            path, known = getattr(options, setting) or "", set(map(plain, self.names))
            if not is_path(path) or path in self.names:
                continue
            try:
                values = follow(path, self.records, setting)
            except ColumnError:
                if known.issuperset(map(plain, path.split(","))):  # such as `Caption (EN)`
                    continue
                raise
            if any(value not in (None, []) for value in values):
                self.add(path, values)
        return options

    def with_chat(self, options: CaptionOptions, reading: Reading) -> CaptionOptions:
        """Unless a column is named as the captions, they are a chat's first answers."""
        chats = [name for name in self.names if any(map(_answers, self.values(name)))]
        if options.caption_column or len(chats) != 1:
            return options
        others = [name for name in self.names if name not in chats]
        if best_named(others, [n for n in others if mostly_prose(self.values(n))], self.role):
            return options
        answers = [_answers(nested(record.get(chats[0]))) for record in self.records]
        self.add(_ANSWER, [own[:1] for own in answers])
        if longer := [number for number, own in enumerate(answers, 1) if len(own) > 1]:
            reading.notes.append(
                f"took only the first answer of records with several: {some(longer)}; for others, "
                f"give a path in {option('caption_column')}"
            )
        return options.model_copy(update={"caption_column": _ANSWER})

    def choose_nested(self, options: CaptionOptions, error: Exception) -> Columns:
        """Take a path that has no rival, and otherwise suggest them all."""
        texts, chosen = nested_texts(self.sample), {}
        images = [path for path, found in texts.items() if mostly_image_names(found)]
        prose = [path for path, found in texts.items() if mostly_prose(found)]
        if not options.image_column and len(images) == 1 and not self._has_files():
            chosen["image_column"] = images[0]
        if not options.caption_column and (path := self._caption_path(prose)):
            chosen["caption_column"] = path
        try:
            if chosen:
                return self.choose(self.with_paths(options.model_copy(update=chosen)))
        except ColumnError as second:
            error = second
        hints = [
            f"--{kind}-column {shlex.quote(path)}"
            for kind, paths in (("image", images), ("caption", prose))
            for path in paths[:5]
        ]
        raise ReadError(f"{error}. Try a path: {' or '.join(hints)}" if hints else str(error))

    def _has_files(self) -> bool:
        return any(mostly_image_names(self.values(name)) for name in self.names)

    def _caption_path(self, paths: list[str]) -> str | None:
        if _ANSWER in self.names:
            return _ANSWER
        keys = {path: re.findall(r"\w+", path) for path in paths}
        fitting = [p for p in paths if not any(is_for_other(key, self.role) for key in keys[p])]
        own = [p for p in fitting if any(is_for(key, self.role) for key in keys[p])] or fitting
        return own[0] if len(own) == 1 and any(map(names_caption, keys[own[0]])) else None


def _answers(turns: Any) -> list[str]:
    """What the assistant says in a chat, in LLaVA's layout or in that of `messages`."""
    answers = []
    for turn in turns if isinstance(turns, list) else ():
        speaker = turn.get("from") or turn.get("role") if isinstance(turn, dict) else None
        if str(speaker).lower() in _ANSWERERS:
            said = turn.get("value") or turn.get("content")
            parts = said if isinstance(said, list) else [said]
            texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
            answers.append(" ".join(text for text in texts if isinstance(text, str)))
    return answers
