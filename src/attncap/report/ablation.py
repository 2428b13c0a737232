"""The ablation table: a tick for each switch, the scores, and differences from the baseline."""

from attncap.metrics.statistics import columns
from attncap.report.comparison import column_notes, scale_note, signature_notes
from attncap.report.differences import difference_columns, difference_fields, difference_table
from attncap.report.layout import bold_notes, chosen_columns, cost_columns, cost_fields, score_rows
from attncap.report.study import Study
from attncap.report.switches import switches
from attncap.report.table import MISSING, TICK, Cell, Result, Row, Table
from attncap.util.text import some

# The ticks need the room, and the table of all scores has these.
LEFT_OUT = ("Bleu_1", "Bleu_2", "Bleu_3")


def ablation(study: Study, dataset_name: str, notes: list[str]) -> Result:
    baseline = study.settings.ablation.baseline
    tested = {c.pair.variant: difference_fields(c, study) for c in study.ablation}
    variants = [study.variants[name] for name in (baseline, *tested)]
    costs, ticked = ["parameters", *cost_columns(variants)], switches(variants)
    usual = [key for key in study.columns if key not in LEFT_OUT]
    shown = chosen_columns(study, [*usual, *costs, "training_seconds"])
    cells = score_rows(study, variants, shown, second=True)
    for variant, row in zip(variants, cells, strict=True):
        off = "" if variant.family else MISSING
        row[1:1] = [Cell(TICK if variant.name in switch.rows else off) for switch in ticked]
    scores = Table(
        f"Ablations of {study.settings.shown(baseline)} on {dataset_name}",
        ["Variant", *(switch.label for switch in ticked), *(c.label for c in shown.values())],
        cells,
        [
            scale_note(study, variants),
            *bold_notes(study, variants, second=True),
            *(f"{s.label} also changes {some(s.companions)}." for s in ticked if s.companions),
            *column_notes(study, variants, shown),
            *signature_notes(variants, study.settings.shown),
            *notes,
        ],
    )
    title = f"Differences from {study.settings.shown(baseline)}"
    differences = difference_table(title, study.ablation, study, against=False)
    rows: list[Row] = [
        {
            "variant": variant.name,
            **{metric: variant.score(metric) for metric in study.columns},
            "seeds": len(variant.runs),
            "training_seconds": variant.score("seconds"),
            **cost_fields(variant, costs),
            "switches": "; ".join(s.label for s in ticked if variant.name in s.rows),
            **tested.get(variant.name, {}),
        }
        for variant in variants
    ]
    header = ["variant", *columns(), "seeds", "parameters", "training_seconds"]
    return Result("ablation", [*header, *difference_columns()], rows, [scores, differences])
