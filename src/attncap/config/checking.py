"""Merging settings, and refusing bad ones by name."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from attncap.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)
Written = Sequence[tuple[str, Mapping[str, Any]]]  # settings, each with its place in the config


def merge(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """As Snakemake lays one config over another: mappings merge and all else replaces."""
    merged: dict[str, Any] = {}
    for source in sources:
        for key, value in source.items():
            if isinstance(value, Mapping):
                older = merged.get(key)
                value = merge(older if isinstance(older, Mapping) else {}, value)
            merged[key] = value
    return merged


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, [name for name in known if name != word], n=1)
    return f" (did you mean '{close[0]}'?)" if close else ""


def checked(
    kind: type[Model], values: Any, where: str = "", sections: Mapping[str, Written] | None = None
) -> Model:
    """`sections` holds what each key of `values` was merged from, or under "" the whole."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = (
            _explain(dict(found), kind, values, where, sections) for found in error.errors()
        )
        raise ConfigError("\n".join(dict.fromkeys(problems))) from None


def _explain(
    problem: dict[str, Any],
    kind: Any,
    values: Any,
    where: str,
    sections: Mapping[str, Written] | None,
) -> str:
    path, neighbours = [], dict[str, Any]()
    for key in problem["loc"]:
        # pydantic's path also holds the members of unions that it tried.
        if (isinstance(values, Mapping) and key in values) or isinstance(values, list):
            path.append(str(key))
            kind, neighbours = _step(kind, values, key)
            values = values[key] if isinstance(values, Mapping) or isinstance(key, int) else None
    name = _origin(path, sections or {}) or ".".join(filter(None, [where, *path]))
    last = str(problem["loc"][-1]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        listed = f". The settings here are {', '.join(neighbours)}" if neighbours else ""
        return f"{name}: unknown setting{suggest(last, neighbours) or listed}"
    if problem["type"] == "missing":
        return f"{'.'.join(filter(None, [where, *path, last]))}: this setting is required"
    if problem["type"] == "value_error":
        return f"{name}: {problem['ctx']['error']}"
    given = f"got {problem['input']!r:.80}"
    if isinstance(problem["input"], list) and name.startswith("variants.") and ".sweep" not in name:
        given += ". To try each value, list them under the variant's `sweep`"
    return f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}; {given}"


def _step(kind: Any, values: Any, key: Any) -> tuple[Any, dict[str, Any]]:
    """The type of `values[key]`, and the settings that `values` may hold."""
    for option in _options(kind):
        if get_origin(option) is type(values):
            return get_args(option)[-1], {}
        if hasattr(option, "model_fields") and isinstance(values, dict):
            chosen = option.chosen_by(values) if hasattr(option, "chosen_by") else option
            fields = {name: field.annotation for name, field in chosen.model_fields.items()}
            return fields.get(key), fields
    return None, {}


def _options(kind: Any) -> Iterator[Any]:
    """The types in a union, or under an annotation."""
    if get_origin(kind) in (None, dict, list):
        yield kind
    else:
        for inner in get_args(kind):
            yield from _options(inner)


def _origin(path: list[str], sections: Mapping[str, Written]) -> str:
    """Where the value that won the merge was written."""
    section, *keys = ["", *path] if "" in sections or not path else path
    for place, values in reversed(sections.get(section, ()) if keys else ()):
        inner: Any = values
        for key in keys[:-1]:
            inner = inner.get(key) if isinstance(inner, Mapping) else None
        if isinstance(inner, Mapping) and keys[-1] in inner:
            return ".".join([place, *keys])
    return ""
