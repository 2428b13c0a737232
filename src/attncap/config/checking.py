"""Merging settings, and refusing bad ones by name."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from attncap.config.base import Settings
from attncap.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)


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


def checked(kind: type[Model], values: Any, where: str = "") -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = (_explain(dict(problem), values, where) for problem in error.errors())
        raise ConfigError("\n".join(dict.fromkeys(problems))) from None


def _explain(problem: dict[str, Any], values: Any, where: str) -> str:
    path = [where] if where else []
    for key in problem["loc"]:
        # pydantic's path also holds the members of unions that it tried.
        if (isinstance(values, Mapping) and key in values) or isinstance(values, list):
            path.append(str(key))
            values = values[key] if isinstance(values, Mapping) or isinstance(key, int) else None
    name, last = ".".join(path), str(problem["loc"][-1]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        return f"{name}: unknown setting{suggest(last, _setting_names(Settings))}"
    if problem["type"] == "missing":
        return f"{'.'.join([*path, last])}: this setting is required"
    if problem["type"] == "value_error":
        return f"{name}: {problem['ctx']['error']}"
    return f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}; got {problem['input']!r:.80}"


def _setting_names(kind: type[Settings]) -> set[str]:
    return set(kind.model_fields).union(*map(_setting_names, kind.__subclasses__()))
