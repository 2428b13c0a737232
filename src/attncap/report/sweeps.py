"""A sweep's outcome: its points' validation scores and the winner, as a file and as a table."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from attncap.config.checking import suggest
from attncap.errors import ConfigError, InputError
from attncap.metrics.metric import Column
from attncap.metrics.significance import RESAMPLES, paired_test
from attncap.report.study import Study
from attncap.report.table import (
    Cell,
    Result,
    Row,
    Table,
    count_cell,
    counted,
    interval_cell,
    points,
)
from attncap.util.files import read_stored, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Point:
    name: str
    settings: dict[str, Any]
    scores: dict[str, float]
    gap: tuple[float, float] | None  # the 95% interval of its score less the winner's


@dataclass(frozen=True)
class Outcome:
    variant: str
    by: str
    column: Column
    winner: str
    seed: int
    images: int
    grid: int  # how many points there were to draw from
    points: list[Point]

    @property
    def headings(self) -> dict[str, str]:
        """For each setting's path, its last part if that tells it from the others."""
        last = {path: path.rpartition(".")[2] for path in self.points[0].settings}
        return {p: key if [*last.values()].count(key) == 1 else p for p, key in last.items()}

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(self)}, indent=1)

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        stored = read_stored(path, "sweep", FORMAT_VERSION)
        del stored["format_version"]
        try:
            stored["points"] = [Point(**point) for point in stored["points"]]
            stored["column"] = Column(**stored["column"])
            return cls(**stored)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: not a whole sweep file ({error})") from error


def choose_winner(
    variant: str, by: str, settings: Mapping[str, dict[str, Any]], grid: int, study: Study
) -> Outcome:
    """`study` holds one run of each point. A tie goes to the earlier point."""
    if study.split != "val":
        raise InputError(f"the sweep of {variant} is decided on validation, not on {study.split}")
    runs = {name: study.variants[name].runs[0] for name in settings}
    scores = {n: {k: v for k, v in r.scores.items() if v is not None} for n, r in runs.items()}
    shared = [key for key in study.columns if all(key in point for point in scores.values())]
    if by not in shared:
        raise ConfigError(
            f"variants.{variant}.sweep.by: not every point has a score '{by}'"
            f"{suggest(by, shared)}. They all have {', '.join(shared)}"
        )
    if len({study.variants[name].basis(by) for name in runs}) > 1:
        raise ConfigError(
            f"variants.{variant}.sweep.by: the points have different vocabularies, so their "
            f"{by} cannot be compared"
        )
    column = study.columns[by]
    winner = (max if column.higher_is_better else min)(scores, key=lambda name: scores[name][by])

    def gap(name: str) -> tuple[float, float] | None:
        if name == winner or study.images < 2:
            return None
        found = paired_test([runs[name].per_image], [runs[winner].per_image], RESAMPLES).get(by)
        return None if found is None else (round(found.low, 6), round(found.high, 6))

    tried = [Point(name, settings[name], scores[name], gap(name)) for name in settings]
    return Outcome(variant, by, column, winner, runs[winner].seed, study.images, grid, tried)


def as_text(value: Any) -> str:
    """As it would be typed in a config."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def sweep_note(sweep: Outcome, shown: Callable[[str], str], split: str) -> str:
    """Whoever reads a tuned variant's score should know that it was tuned."""
    (winner,) = (point for point in sweep.points if point.name == sweep.winner)
    chosen = (f"{key} {as_text(winner.settings[path])}" for path, key in sweep.headings.items())
    warning = " It was chosen on these images, so its scores here read high."
    return (
        f"{shown(sweep.variant)} is the best of {len(sweep.points)} by validation "
        f"{sweep.column.label}: {', '.join(chosen)}.{warning if split == 'val' else ''}"
    )


def sweep_table(sweep: Outcome, shown: Callable[[str], str]) -> Result:
    column, rows, csv_rows = sweep.column, [], list[Row]()
    for number, point in enumerate(sweep.points, 1):
        is_winner, score = point.name == sweep.winner, point.scores[sweep.by]
        low, high = point.gap or (None, None)
        printed = points(score, False, column.scale, column.places)
        values = [point.settings[path] for path in sweep.headings]
        rows.append(
            [
                count_cell(number),
                *(Cell(as_text(v), v if type(v) in (int, float) else None) for v in values),
                Cell(printed, score, "best" if is_winner else None),
                Cell("chosen") if is_winner else interval_cell(low, high, True, column.scale),
            ]
        )
        csv_rows.append(
            {"point": point.name, **{path: as_text(v) for path, v in point.settings.items()}}
            | {"chosen": int(is_winner), **point.scores, "gap_low": low, "gap_high": high}
        )
    drawn = f", drawn at random from {sweep.grid:,}" if sweep.grid > len(rows) else ""
    scale = "not scaled" if column.scale == 1 else f"times {column.scale:g}"
    notes = [
        f"{counted(len(rows), 'point')}{drawn}, each with seed {sweep.seed} on "
        f"{counted(sweep.images, 'validation image')}. {column.label} is {scale}.",
        "The gap is a point's score less the chosen one's, as a 95% interval over images alone. "
        "Where it holds zero, that point may be as good.",
    ]
    header = ["Point", *sweep.headings.values(), column.label, "Gap"]
    table = Table(f"The sweep of {shown(sweep.variant)}", header, rows, notes)
    return Result(f"sweep_{sweep.variant}", [], csv_rows, [table])
