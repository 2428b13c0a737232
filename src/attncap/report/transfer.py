"""The same models' scores on the experiment's own test photos and on those of `test_on`."""

from attncap.report.differences import difference_fields, difference_table
from attncap.report.layout import score_cell
from attncap.report.study import VERDICT_METRIC, Contrast, Study
from attncap.report.table import MISSING, Cell, Result, Row, Table, counted, interval_cell


def _tests(study: Study) -> list[Contrast]:
    """Each family was corrected apart, as in the tables of the experiment's own data."""
    return [*study.ablation, *study.pairs] or study.leader


def _rows(test_set: str, study: Study) -> list[Row]:
    rows: list[Row] = []
    for name, variant in study.variants.items():
        row: Row = {"test_set": test_set, "variant": name, "images": study.images}
        row |= {"seeds": len(variant.runs), **{key: variant.score(key) for key in study.scores}}
        row["CIDEr_shuffled"] = variant.score("CIDEr_shuffled")
        if interval := study.intervals[name].get(VERDICT_METRIC):
            row |= {"CIDEr_score_low": interval.low, "CIDEr_score_high": interval.high}
        tests = [
            {"against": contrast.pair.against, **difference_fields(contrast, study)}
            for contrast in _tests(study)
            if contrast.pair.variant == name
        ]
        rows += [row | test for test in tests or [{}]]
    return rows


def _cells(study: Study, name: str) -> list[Cell]:
    if name not in study.variants:
        return [Cell(MISSING), Cell(MISSING)]
    found = study.intervals[name].get(VERDICT_METRIC)
    interval = interval_cell(found.low, found.high) if found else Cell(MISSING)
    return [score_cell(study.variants[name], VERDICT_METRIC), interval]


def transfer(dataset_name: str, own: Study, others: dict[str, Study]) -> Result:
    studies = [(dataset_name, own), *others.items()]
    side_by_side = Table(
        "CIDEr on each test set",
        ["Variant", *(heading for name, _ in studies for heading in (name, "95% interval"))],
        [
            [Cell(own.settings.shown(name)), *(c for _, s in studies for c in _cells(s, name))]
            for name in own.variants
        ],
        [
            f"Times 100, with no training beyond {dataset_name}. The sets have "
            f"{', '.join(counted(study.images, 'image') for _, study in studies)}. The intervals "
            "count images alone. The CSV has the other scores.",
            "Compare within a column: CIDEr also depends on how a set's references were written.",
        ],
    )
    tested = [
        difference_table(f"Differences on {name}", _tests(study), study, against=True)
        for name, study in others.items()
        if _tests(study)
    ]
    rows = [row for name, study in studies for row in _rows(name, study)]
    return Result("transfer", [], rows, [side_by_side, *tested])
