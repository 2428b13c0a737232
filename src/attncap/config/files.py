"""Finding the packaged workflow, and reading a config as a person saved it."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from attncap.config.checking import merge
from attncap.errors import ConfigError
from attncap.util.text import read_text

MOST_VALUES = 100_000
MOST_BYTES = 1_000_000
MOST_LEVELS = 32


def workflow_folder() -> Path:
    """The folder of the Snakefile: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "_workflow"
    return packaged if packaged.is_dir() else package.parents[1]


class _Loader(yaml.SafeLoader):
    """Keeps every value but null as text, for the typed settings to read.

    YAML would make `experiment: 2024-05-01` a date and `seeds: [010]` eight, and would let the
    second of two equal keys win silently.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._level = 0
        self._sizes: dict[Any, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count values while parsing: with aliases, a few lines can expand to billions."""
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        self._level += 1
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if is_alias:
            self._values += self._sizes.get(node, MOST_VALUES)  # a recursive alias has no size yet
        else:
            self._values += 1 + (len(node.value) // 100 if isinstance(node.value, str) else 0)
            self._sizes[node] = self._values - before
        if self._values > MOST_VALUES or self._level > MOST_LEVELS:
            raise OverflowError
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, times in keys.items():
            if times > 1:
                raise yaml.MarkedYAMLError(None, None, f"'{key}' is set twice", node.start_mark)
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_config(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise ConfigError(f"{path}: too large for a config, at over {MOST_BYTES:,} bytes")
    text = read_text(path)
    # YAML would take it for a letter, and so change a key or a value without an error.
    if found := re.search(r"""(?m)^[^#"'\n]*\xa0""", text):
        number = text.count("\n", 0, found.end()) + 1
        raise ConfigError(f"{path}, line {number}: a no-break space; use a plain one, or quotes")
    try:
        values = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, OverflowError) as error:
        reason = error if isinstance(error, yaml.YAMLError) else "it is too large or too deep"
        raise ConfigError(f"{path}: not a usable config: {reason}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: a config holds `key: value` settings, and this holds none")
    return dict(json.loads(json.dumps(values, default=str)))


def as_typed(
    values: dict[str, Any], files: Iterable[str | Path], assignments: Iterable[str]
) -> dict[str, Any]:
    """Undo Snakemake's reading of names as numbers, by which `2024_01` is 202401.

    `values` came from `files`, and then from the `assignments` of `--config`.
    """

    def is_misread(value: Any) -> bool:
        return isinstance(value, int | float | date) and not isinstance(value, bool)

    def restored(parsed: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
        return parsed | {key: typed[key] for key in typed if is_misread(parsed.get(key))}

    dataset = values["dataset"] if isinstance(values.get("dataset"), dict) else {}
    if not any(map(is_misread, [*values.values(), *dataset.values()])):
        return values
    typed = merge(*(read_config(Path(file)) for file in files))
    if dataset:
        values = values | {"dataset": restored(dataset, typed.get("dataset", {}))}
    return restored(values, typed | dict(text.partition("=")[::2] for text in assignments))


def find_plugins(values: dict[str, Any], files: Iterable[str | Path]) -> dict[str, Any]:
    """Resolve the files that a config names: in the working folder, or else beside it."""
    folders = [Path(), *(Path(file).parent for file in files)]

    def find(name: object) -> str:
        places = (folder / str(name) for folder in folders)
        return str(next((place.absolute() for place in places if place.is_file()), name))

    if isinstance(variants := values.get("variants"), dict):
        for name, entry in variants.items():
            if isinstance(entry, dict) and (given := entry.get("predictions")):
                found = list(map(find, given)) if isinstance(given, list) else find(given)
                values = merge(values, {"variants": {name: {"predictions": found}}})
    if isinstance(dataset := values.get("dataset"), dict) and dataset.get("only"):
        values = merge(values, {"dataset": {"only": find(dataset["only"])}})
    if isinstance(test_sets := values.get("test_on"), dict):
        for name, entry in test_sets.items():
            if isinstance(entry, dict) and entry.get("only"):
                values = merge(values, {"test_on": {name: {"only": find(entry["only"])}}})
    names = values.get("plugins")
    return values | {"plugins": list(map(find, names))} if isinstance(names, list) else values
