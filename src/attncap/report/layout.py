"""What tables for people show: their columns, the variants' display names, titles and labels."""

from dataclasses import replace

from attncap.config.checking import suggest
from attncap.config.metrics import OF_MODELS
from attncap.errors import ConfigError
from attncap.metrics.metric import Column
from attncap.metrics.statistics import columns
from attncap.report.study import Study, Variant
from attncap.report.table import MISSING, Cell, Result, count_cell, fixed, mark_best, points
from attncap.util.text import duration

SPLITS = {"train": "training", "val": "validation", "test": "test"}
# What a table can show of a variant, other than its scores.
FACTS = {
    "seeds": Column("Seeds", has_best=False),
    "CIDEr_shuffled": Column("Shuffled", has_best=False),
    "parameters": Column("Parameters", has_best=False),
    "training_seconds": Column("Training", has_best=False),
}


def chosen_columns(study: Study, default: list[str]) -> dict[str, Column]:
    """The columns of `report.columns`, each named by its key or its heading."""
    known = columns(OF_MODELS) | study.columns | study.controls | FACTS
    keys = {name.casefold(): key for key, col in known.items() for name in (col.label, key)}
    for name in study.settings.columns:
        if name.casefold() not in keys:
            raise ConfigError(
                f"report.columns: no column is called '{name}'{suggest(name, known)}. These scores "
                f"have {', '.join([*study.columns, *FACTS])}; `metrics` adds others"
            )
    chosen = [keys[name.casefold()] for name in study.settings.columns]
    return {key: known[key] for key in chosen or default}


def chosen_scores(study: Study) -> dict[str, Column]:
    chosen = chosen_columns(study, list(study.columns))
    return {key: column for key, column in chosen.items() if key in study.columns}


def score_cell(variant: Variant, key: str, scale: float = 100, places: int | None = None) -> Cell:
    score, spread = variant.score(key), variant.spread(key)
    if score is None:
        return Cell(MISSING)
    shown = (points(value, False, scale, places) for value in (score, spread) if value is not None)
    return Cell(" ±".join(shown), score)


def _cell(variant: Variant, key: str, column: Column) -> Cell:
    if key == "seeds":
        return count_cell(len(variant.runs))
    if key == "parameters" and (count := variant.score(key)) is not None:
        return Cell(f"{fixed(count / 1e6, 2)} M", count)
    if key == "training_seconds" and (seconds := variant.score("seconds")) is not None:
        return Cell(duration(seconds), seconds)
    return score_cell(variant, key, column.scale, column.places)


def score_rows(
    study: Study, variants: list[Variant], shown: dict[str, Column], second: bool = False
) -> list[list[Cell]]:
    """A row for each variant, with each column's best marked, and perhaps its second best."""
    table = [[Cell(study.settings.shown(variant.name)) for variant in variants]]
    for key, column in shown.items():
        cells = [_cell(variant, key, column) for variant in variants]
        if column.has_best and not column.is_control and len(variants) > 1:
            cells = mark_best(cells, column.scale, column.higher_is_better, column.places)
        table.append([c if second or c.mark == "best" else replace(c, mark=None) for c in cells])
    return [list(row) for row in zip(*table, strict=True)]


def titled(result: Result, experiment: str, split: str) -> Result:
    """Each table's title names the experiment and the split, and its LaTeX label is unique."""
    prefix = "-".join(filter(None, [experiment, "val" if split == "val" else "", result.name]))
    tables = []
    for number, table in enumerate(result.tables, 1):
        name = "" if table.title.endswith(f" on {experiment}") else experiment
        where = ", ".join(filter(None, [name, f"{SPLITS[split]} split"]))
        label = f"tab:{prefix}-{number}" if number > 1 else f"tab:{prefix}"
        tables.append(replace(table, title=f"{table.title} — {where}", label=label))
    return replace(result, tables=tables)
