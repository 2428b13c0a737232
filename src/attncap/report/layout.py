"""What tables for people show: their columns, which cells compete for bold, titles and labels."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from string import ascii_uppercase

from attncap.config.checking import suggest
from attncap.config.metrics import OF_MODELS
from attncap.errors import ConfigError
from attncap.metrics.metric import Column
from attncap.metrics.statistics import columns
from attncap.report.study import Study
from attncap.report.table import MISSING, Cell, Result, Row, count_cell, fixed, mark_best, points
from attncap.report.variant import Variant
from attncap.util.text import duration

SPLITS = {"train": "training", "val": "validation", "test": "test"}
# What a table can show of a variant, other than its scores.
FACTS = {
    "seeds": Column("Seeds", has_best=False),
    "CIDEr_shuffled": Column("Shuffled", has_best=False),
    "parameters": Column("Parameters", has_best=False),
    "frozen_parameters": Column("Frozen", has_best=False),
    "training_seconds": Column("Training", has_best=False),
    "decoding": Column("Decoding", has_best=False),
}
# The columns whose values compare only on the same `Variant.basis`.
BASES = {
    "perplexity": "Perplexity is for each token of the vocabulary",
    "training_seconds": "Training time is for one seed, on",
    "decoding": "Decoding time is for one image, on",
}


def chosen_columns(study: Study, default: Iterable[str]) -> dict[str, Column]:
    """The columns of `report.columns`, each named by its key or its heading."""
    known = columns(OF_MODELS) | study.scores | FACTS
    keys = {name.casefold(): key for key, col in known.items() for name in (col.label, key)}
    for name in study.settings.columns:
        if name.casefold() not in keys:
            raise ConfigError(
                f"report.columns: no column is called '{name}'{suggest(name, known)}. These scores "
                f"have {', '.join([*study.columns, *FACTS])}; `metrics` adds others"
            )
    chosen = [keys[name.casefold()] for name in study.settings.columns]
    return {key: known[key] for key in chosen or [key for key in default if known[key].is_shown]}


def chosen_scores(study: Study) -> dict[str, Column]:
    chosen = chosen_columns(study, study.columns)
    return {key: column for key, column in chosen.items() if key in study.columns}


def cost_columns(variants: list[Variant]) -> list[str]:
    """Those that only some experiments have."""
    is_frozen = any(variant.score("frozen_parameters") for variant in variants)
    timed = ["decoding"] if any(variant.timing for variant in variants) else []
    return ["parameters", "frozen_parameters", *timed] if is_frozen else timed


def cost_fields(variant: Variant, keys: Iterable[str]) -> Row:
    """These costs for a CSV, where a time never stands without its hardware."""
    counts = {key: variant.score(key) for key in keys if key.endswith("parameters")}
    row: Row = {key: None if count is None else round(count) for key, count in counts.items()}
    if timing := variant.timing:
        row |= {f"decoding_{key}": value for key, value in timing._asdict().items()}
        row["decoding_shared"] = int(timing.shared)
    return row


def grouped(variants: Iterable[Variant], key: Callable[[Variant], Hashable]) -> list[list[Variant]]:
    groups: dict[Hashable, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(key(variant), []).append(variant)
    return list(groups.values())


def by_regime(variants: Iterable[Variant]) -> list[list[Variant]]:
    """The largest group first."""
    return sorted(grouped(variants, lambda variant: variant.regime), key=len, reverse=True)


def score_cell(variant: Variant, key: str, scale: float = 100, places: int | None = None) -> Cell:
    score, spread = variant.score(key), variant.spread(key)
    if score is None:
        return Cell(MISSING)
    shown = (points(value, False, scale, places) for value in (score, spread) if value is not None)
    return Cell(" ±".join(shown), score)


def _cell(variant: Variant, key: str, column: Column) -> Cell:
    if key == "seeds":
        return count_cell(len(variant.runs))
    if key.endswith("parameters") and (count := variant.score(key)) is not None:
        return Cell(f"{fixed(count / 1e6, 2)} M" if count else "0", count)
    if key == "training_seconds" and (seconds := variant.score("seconds")) is not None:
        return Cell(duration(seconds), seconds)
    if key == "decoding" and (timing := variant.timing):
        text = f"{fixed(1000 * timing.seconds_per_image, 1)} ms"
        return Cell(f"{text} (shared)") if timing.shared else Cell(text, timing.seconds_per_image)
    return score_cell(variant, key, column.scale, column.places)


def _bases(variants: list[Variant], key: str) -> dict[str, str]:
    """A letter for each vocabulary or machine in a column, if there are several."""
    measured = (v for v in variants if _cell(v, key, Column(key)).text != MISSING)
    bases = list(dict.fromkeys(variant.basis(key) for variant in measured))
    letters = [ascii_uppercase[n % 26] * (1 + n // 26) for n in range(len(bases))]
    return dict(zip(bases, letters if len(bases) > 1 else [""], strict=False))


def lettered(cells: list[Cell], variants: list[Variant], key: str) -> list[Cell]:
    """Cells on different bases say so, and lose the values that a page would sort them by."""
    letters = _bases(variants, key) if key in BASES else {}
    return [
        Cell(f"{cell.text} ({letter})", None, cell.mark)
        if cell.text != MISSING and (letter := letters.get(variant.basis(key)))
        else cell
        for cell, variant in zip(cells, variants, strict=True)
    ]


def basis_notes(variants: list[Variant], shown: Iterable[str]) -> list[str]:
    notes = []
    for key in (key for key in shown if key in BASES):
        if len(bases := _bases(variants, key)) > 1:
            listed = "; ".join(f"({mark}) {basis or 'unknown'}" for basis, mark in bases.items())
            notes.append(f"{BASES[key]}: {listed}. Only those with the same letter compare.")
        elif any(bases) and key != "perplexity":
            notes.append(f"{BASES[key]}: {min(bases)}.")
        if key == "decoding" and any(v.timing and v.timing.shared for v in variants):
            notes.append("A shared time was taken beside other work, and compares with no other.")
    return notes


def score_rows(
    study: Study, variants: list[Variant], shown: dict[str, Column], second: bool = False
) -> list[list[Cell]]:
    """A row for each variant, with the best of like rows marked, and perhaps the second best."""
    table = [[Cell(study.settings.shown(variant.name)) for variant in variants]]
    for key, column in shown.items():
        cells = {variant.name: _cell(variant, key, column) for variant in variants}
        measured = [v for v in variants if cells[v.name].value is not None]
        for rivals in grouped(measured, lambda v, key=key: (v.regime, v.basis(key))):  # type: ignore[misc]
            if column.has_best and not column.is_control and len(rivals) > 1:
                own = [cells[variant.name] for variant in rivals]
                own = mark_best(own, column.scale, column.higher_is_better, column.places)
                cells |= {variant.name: cell for variant, cell in zip(rivals, own, strict=True)}
        marked = [
            c if second or c.mark == "best" else replace(c, mark=None) for c in cells.values()
        ]
        table.append(lettered(marked, variants, key))
    return [list(row) for row in zip(*table, strict=True)]


def bold_notes(study: Study, variants: list[Variant], second: bool = False) -> list[str]:
    alike, *apart = by_regime(variants)
    marks = "bold and the second best underlined" if second else "bold"
    notes = [f"The best figure is {marks}, whatever the noise."] if alike[1:] else []
    if apart:
        names = "; ".join(", ".join(study.settings.shown(v.name) for v in g) for g in apart)
        notes.append(
            "Rows compete for bold only if they were trained here, share a backbone and an "
            "objective, and are both single models or both ensembles. "
            + (f"That sets apart: {names}." if alike[1:] else "No two of these do.")
        )
    return notes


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
