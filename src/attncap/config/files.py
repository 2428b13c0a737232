"""Finding the packaged workflow, and reading a config as a person saved it."""

import json
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from attncap.errors import ConfigError
from attncap.util.text import read_text

MOST_VALUES = 100_000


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

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.MarkedYAMLError(None, None, f"'{key}' is set twice", node.start_mark)
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_config(path: Path) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", read_text(path))
    # Editors and web pages leave tabs and no-break spaces where YAML wants plain ones.
    indent = min(map(len, re.findall(r"(?m)^ +(?=[^\s#])", text)), default=4)
    text = re.sub(
        r"(?m)^[ \t\xa0]+|(?<=[:,-])[ \t\xa0]+|[ \t\xa0]+(?=$|#)",
        lambda blank: blank[0].replace("\xa0", " ").expandtabs(indent),
        text.rstrip("\x1a"),
    )
    try:
        values = yaml.load(text, _Loader)
        _count(values, [0])
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, OverflowError) as error:
        reason = error if isinstance(error, yaml.YAMLError) else "it is too large or too deep"
        raise ConfigError(f"{path}: not a usable config: {reason}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: a config holds `key: value` settings, and this holds none")
    return dict(json.loads(json.dumps(values, default=str)))


def find_plugins(values: dict[str, Any], files: Iterable[str | Path]) -> dict[str, Any]:
    """A plugin's path starts at the working folder, or else beside one of the config's files."""
    folders = [Path(), *(Path(file).parent for file in files)]

    def find(name: object) -> str:
        places = (folder / str(name) for folder in folders)
        return str(next((place.absolute() for place in places if place.is_file()), name))

    names = values.get("plugins")
    return values | {"plugins": list(map(find, names))} if isinstance(names, list) else values


def _count(value: Any, seen: list[int]) -> None:
    """Aliases let a few lines stand for billions of values."""
    seen[0] += 1
    if seen[0] > MOST_VALUES:
        raise OverflowError
    for inner in (
        value.values() if isinstance(value, dict) else value if type(value) is list else ()
    ):
        _count(inner, seen)
