"""One long table of an experiment's runs. The report's scores and curves are views of it."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from attncap.metrics.score_file import ScoreRecord

COLUMNS = ["variant", "seed", "split", "epoch", "measure", "value"]


def runs_table(records: Iterable[ScoreRecord]) -> pd.DataFrame:
    """A row for each measured value. A run's final values have no epoch."""
    rows = [(run.variant, run.seed, *row) for run in records for row in _rows(run)]
    measured = [row for row in rows if isinstance(row[-1], int | float)]
    return pd.DataFrame(measured, columns=COLUMNS).astype({"epoch": "Int64", "value": float})


def _rows(run: ScoreRecord) -> Iterator[tuple[Any, ...]]:
    yield from ((run.split, None, *item) for item in run.scores.items())
    yield from (("train", None, *item) for item in run.training.items())
    for epoch in run.training.get("epochs", []):
        yield from (
            ("train", epoch["epoch"], *item) for item in epoch.items() if item[0] != "epoch"
        )
        yield from (("val", epoch["epoch"], *item) for item in epoch.get("validation", {}).items())
