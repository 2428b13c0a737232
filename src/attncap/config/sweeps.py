"""A variant's sweep: the points to try, each of which is a variant of its own."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt

from attncap.config.base import Settings
from attncap.config.checking import checked, merge, suggest
from attncap.config.variants import Ensemble, Entry, Outside, Trained, Variant
from attncap.errors import ConfigError

MOST_POINTS = 200
# The scores that need no further metric.
_USUAL_SCORES = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "perplexity")
_NOT_SWEPT = (
    "extends",
    "seeds",
    "predictions",
    "file",
    "sweep",
    "pretrained",
    "prompt",
    "processor",
)

Point = dict[str, Any]  # values by their settings' paths, such as training.learning_rate


class _Options(Settings):
    draws: PositiveInt | None = None
    by: str = "CIDEr"


@dataclass(frozen=True)
class Sweep:
    by: str
    points: dict[str, Point]  # by their names as variants
    grid: int  # how many points there were to draw from


def plan_sweeps(entries: Mapping[str, Entry]) -> dict[str, Sweep]:
    for name in (name for name, entry in entries.items() if entry.sweep and entry.pretrained):
        raise ConfigError(
            f"variants.{name}.sweep: make each prompt a variant, and compare them with "
            "`evaluate_on: val`"
        )
    sweeps = {
        name: _plan(name, entry.sweep) for name, entry in entries.items() if entry.sweep is not None
    }
    for name, sweep in sweeps.items():
        if taken := sweep.points.keys() & entries.keys():
            raise ConfigError(f"variants.{min(taken)}: the sweep of {name} needs this name")
    return sweeps


def with_winners(
    entries: Mapping[str, Entry], sweeps: Mapping[str, Sweep], winners: Mapping[str, str]
) -> dict[str, Entry]:
    """A swept variant takes its winner's values. Until that is known, its first point stands in."""
    return dict(entries) | {
        name: _at(name, entries[name], sweep.points[winners.get(name) or next(iter(sweep.points))])
        for name, sweep in sweeps.items()
    }


def sweeps_before(
    entries: Mapping[str, Entry], sweeps: Mapping[str, Sweep]
) -> dict[str, frozenset[str]]:
    """For each variant and point, the sweeps whose winners decide its settings or its models."""
    uses = {name: _uses(entry) for name, entry in entries.items()}
    for name, sweep in sweeps.items():
        uses |= {p: _uses(_at(name, entries[name], values)) for p, values in sweep.points.items()}
        uses[name] = list(sweep.points)
    found = {}
    for name in uses:
        reached, waiting = set(), [name]
        while waiting:
            if (used := waiting.pop()) not in reached:
                reached.add(used)
                waiting += uses.get(used, [])
        found[name] = frozenset(reached & sweeps.keys())
    return found


def check_score(name: str, by: str, has_further_metrics: bool, scorer: str) -> None:
    # A further metric's scores are known only once its code is loaded, which planning avoids.
    if by not in _USUAL_SCORES and not has_further_metrics:
        raise ConfigError(
            f"variants.{name}.sweep.by: '{by}' is not one of {', '.join(_USUAL_SCORES)}"
        )
    if by == "METEOR" and scorer == "fast":
        raise ConfigError(f"variants.{name}.sweep.by: the fast scorer leaves out METEOR")


def resolve_points(
    name: str, sweep: Sweep, resolve: Callable[[str, Mapping[str, str]], Variant]
) -> dict[str, Variant]:
    """Each point is the variant as it will be if that point wins."""
    where, points = f"variants.{name}", {}
    for point, values in sweep.points.items():
        try:
            points[point] = resolve(name, {name: point})
            if isinstance(points[point], Outside):
                raise ConfigError(f"{where}.sweep: only a model that attncap trains can be swept")
        except ConfigError as error:
            swept = rf"(?m)^{where}(?=\.({'|'.join(map(re.escape, values))})\b)"
            raise ConfigError(re.sub(swept, f"{where}.sweep", str(error))) from None
    return points


def as_resolved(point: Point, variant: Trained | Ensemble) -> Point:
    """The values as the variant took them, so that 1e-3 and 0.001 read alike in a table."""
    recipe = variant.recipe.model_dump(mode="json") if isinstance(variant, Trained) else {}
    taken = dict(_leaves(recipe | {"decoding": variant.decoding.model_dump(mode="json")}))
    return {path: taken.get(path, value) for path, value in point.items()}


def _at(name: str, entry: Entry, point: Point) -> Entry:
    values = merge(entry.model_dump(exclude_unset=True), _nested(point))
    return checked(Entry, values, f"variants.{name}.sweep")


def _uses(entry: Entry) -> list[str]:
    return [*filter(None, [entry.extends, entry.follows]), *(entry.ensemble or [])]


def _plan(name: str, given: Mapping[str, Any]) -> Sweep:
    where = f"variants.{name}.sweep"
    options = checked(_Options, {k: given[k] for k in _Options.model_fields if k in given}, where)
    pairs = list(_leaves({k: v for k, v in given.items() if k not in _Options.model_fields}))
    if not (axes := dict(pairs)):
        raise ConfigError(f"{where}: lists no values, as `decoding: {{beam: [1, 3]}}` would")
    known = [key for key in (*Entry.model_fields, *_Options.model_fields) if key not in _NOT_SWEPT]
    for path, values in pairs:
        if (section := path.partition(".")[0]) not in known:
            close = suggest(section, known) or f". A sweep takes {', '.join(known)}"
            raise ConfigError(f"{where}.{section}: cannot be swept{close}")
        if axes[path] is not values:
            raise ConfigError(f"{where}.{path} is listed twice")
        if not isinstance(values, list) or not values:
            raise ConfigError(
                f"{where}.{path}: expected a list of values to try; got {values!r:.80}"
            )
        if len(set(map(repr, values))) < len(values):
            raise ConfigError(f"{where}.{path}: a value is listed twice")
    # By name, so that the order in which a config's keys are written or merged changes no draw.
    paths = sorted(axes)
    sizes = [len(axes[path]) for path in paths]
    grid = math.prod(sizes)
    if (count := min(grid, options.draws or grid)) > MOST_POINTS:
        raise ConfigError(
            f"{where}: {count:,} points are more than the {MOST_POINTS} that a sweep may have; "
            "list fewer values, or set fewer `draws`"
        )
    chosen = _draws(sizes) if options.draws else itertools.product(*map(range, sizes))
    points = {
        f"{name}-point{number}": {p: axes[p][i] for p, i in zip(paths, places, strict=True)}
        for number, places in enumerate(itertools.islice(chosen, count), 1)
    }
    return Sweep(options.by, points, grid)


def _draws(sizes: list[int]) -> Iterator[tuple[int, ...]]:
    """Without repeats, and always the same, so that more draws begin with the earlier ones."""
    generator, seen = random.Random(0), set()
    while True:
        # Only random() gives the same numbers in every release of Python.
        if (places := tuple(int(generator.random() * size) for size in sizes)) not in seen:
            seen.add(places)
            yield places


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting's path and values. A null takes a setting out of a sweep."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{path}", leaf) for path, leaf in _leaves(value))
        elif value not in (None, "null"):
            yield str(key), value


def _nested(point: Point) -> dict[str, Any]:
    sections = []
    for path, value in point.items():
        for key in reversed(path.split(".")):
            value = {key: value}
        sections.append(value)
    return merge(*sections)
