"""The files that each report stage writes, for rules to declare. Imports nothing heavy."""

import re
from collections.abc import Iterable
from pathlib import Path

from attncap.config.report import ReportSettings
from attncap.errors import InputError

TABLE_FORMATS = ("csv", "md", "tex")


def _in_every_format(names: list[str]) -> list[str]:
    return [f"{name}.{suffix}" for name in names for suffix in TABLE_FORMATS]


def _plots(names: list[str]) -> list[str]:
    return [f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")]


# What only some experiments write. Left from an earlier run, it would look current.
_CLAIMS = ["sentinel", "grounding", "relations"]
_TESTS = ["leader", "ablation", "pairs", "transfer"]
OPTIONAL = [
    *(f"tables/{name}" for name in _in_every_format([*_TESTS, "sentinel_words", *_CLAIMS])),
    *(f"plots/{name}" for name in _plots(["differences", *_CLAIMS])),
]


def table_files(variants: list[str], settings: ReportSettings, transfer: bool = False) -> list[str]:
    names = ["comparison", "intervals", *(["transfer"] if transfer else [])]
    names += ["leader"] if len(variants) > 1 else []
    names += ["ablation"] if settings.ablation_pairs(variants) else []
    names += ["pairs"] if settings.further_pairs(variants) else []
    return [*_in_every_format(names), "runs.csv", "mechanisms.csv"]


def plot_files(variants: list[str], settings: ReportSettings) -> list[str]:
    tested = settings.ablation_pairs(variants) or settings.further_pairs(variants)
    return _plots(["scores", "learning_curves", *(["differences"] if tested else [])])


def sweep_files(variants: Iterable[str]) -> tuple[list[str], list[str]]:
    """The tables and the plots of these variants' sweeps."""
    names = [f"sweep_{variant}" for variant in variants]
    return _in_every_format(names), _plots(names)


def claim_table_files(sentinel: bool, scenes: bool) -> list[str]:
    """`sentinel`: some variant has one. `scenes`: the claims were measured with a truth file."""
    words = ["sentinel_words"] if sentinel else []
    return _in_every_format(words + _claims(sentinel, scenes))


def claim_plot_files(sentinel: bool, scenes: bool) -> list[str]:
    return _plots(_claims(sentinel, scenes))


def _claims(sentinel: bool, scenes: bool) -> list[str]:
    return (["sentinel"] if sentinel else []) + (["grounding", "relations"] if scenes else [])


def picture_files(attention: Iterable[str | Path], examples: bool = False) -> list[str]:
    """One picture for each variant among these attention files, and the sheet of captions."""
    variants = by_variant(Path(path) for path in attention)
    figure = _plots(["examples"]) if examples else []
    return ["captions.png", *figure, *(f"attention/{variant}.png" for variant in variants)]


def by_variant(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Group files named <variant>.seed<N>.*, keeping their order."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        named = re.fullmatch(r"(.+)\.seed\d+\..+", path.name)
        if not named:
            raise InputError(f"{path}: expected a name such as updown.seed0{path.suffix}")
        groups.setdefault(named[1], []).append(path)
    return groups
