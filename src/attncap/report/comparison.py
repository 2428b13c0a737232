"""The table of every variant's scores beside the published ones, and that of their intervals."""

import csv
from importlib.resources import files

from attncap.config.metrics import OF_MODELS
from attncap.metrics.metric import Column
from attncap.metrics.statistics import columns
from attncap.report.control import control_warning
from attncap.report.estimates import finding
from attncap.report.study import Study, Variant
from attncap.report.table import (
    MISSING,
    Cell,
    Result,
    Row,
    Table,
    count_cell,
    interval_cell,
    points,
    points_cell,
)

SPLITS = {"train": "training", "val": "validation", "test": "test"}
XU_NOTE = (
    "The BLEU of Xu et al. is generally understood to have no brevity penalty, so it is not the "
    "official scorer's and can read higher."
)


def score_cell(variant: Variant, key: str, scale: float = 100) -> Cell:
    score, spread = variant.score(key), variant.spread(key)
    if score is None:
        return Cell(MISSING)
    shown = (points(value, scale=scale) for value in (score, spread) if value is not None)
    return Cell(" ±".join(shown), score)


def scale_note(study: Study, variants: list[Variant]) -> str:
    images = f"{study.images:,} {SPLITS[study.split]} image{'s' * (study.images != 1)}"
    note = f"Scores are times 100, on {images}. B-n is BLEU-n."
    for column in study.columns.values():
        if column.scale != 100:
            scale = "not scaled" if column.scale == 1 else f"times {column.scale:g}"
            note += f" {column.label} is {scale}."
    if "perplexity" in study.columns and any(v.score("perplexity") is None for v in variants):
        note += " Perplexity is empty for a self-critical model, and for another vocabulary."
    if any(len(variant.runs) > 1 for variant in variants):
        note += " With several seeds, a score is their mean ± their standard deviation."
    if any(variant.score("METEOR") is None for variant in variants):
        note += " METEOR is empty where the fast scorer ran: it needs the official one, and Java."
    return note


def signature_notes(variants: list[Variant]) -> list[str]:
    """What all signatures share, once; then what sets each group of variants apart."""
    runs = [
        (variant, run, [part.strip() for part in run.signature.split("|")])
        for variant in variants
        for run in variant.runs
    ]
    shared = [part for part in runs[0][2] if all(part in parts for *_, parts in runs)]
    groups: dict[str, dict[str, None]] = {}
    for variant, run, parts in runs:
        alike = all(other.signature == run.signature for other in variant.runs)
        name = variant.name if alike else f"{variant.name} (seed {run.seed})"
        groups.setdefault("; ".join(p for p in parts if p not in shared), {})[name] = None
    return [
        *([f"Signature: {'; '.join(shared)}."] if shared else []),
        *(f"For {', '.join(names)}: {own}." for own, names in groups.items() if own),
    ]


def _published(dataset_name: str, keys: list[str]) -> tuple[list[list[Cell]], list[str]]:
    """The data set's published rows, with their figures as printed, and their notes."""
    lines = files("attncap.report").joinpath("published.csv").read_text("utf-8").splitlines()
    entries = [entry for entry in csv.DictReader(lines) if entry["dataset"] == dataset_name]
    sources = list(dict.fromkeys(entry["source"] for entry in entries))
    rows = [
        [
            Cell(f"{entry['label']} (published {'abcdefgh'[sources.index(entry['source'])]})"),
            Cell(MISSING),
            *(
                Cell(entry[k], float(entry[k]) / 100) if entry.get(k) else Cell(MISSING)
                for k in keys
            ),
        ]
        for entry in entries
    ]
    if not rows:
        return [], []
    cited = "; ".join(
        f"{mark}, {source}" for mark, source in zip("abcdefgh", sources, strict=False)
    )
    notes = [f"Published rows were not measured here, and their settings differ. Sources: {cited}."]
    return rows, notes + [XU_NOTE] * any(source.startswith("Xu") for source in sources)


def _grounding(study: Study) -> list[Table]:
    keys, rows = ["grounding", "grounding_uniform", "grounding_other", "region_recall"], []
    for name, variant in study.variants.items():
        if gain := study.against_zero(name, "grounding_gain"):
            *shares, recall = (score_cell(variant, key) for key in keys)
            interval = interval_cell(gain.low, gain.high, signed=True)
            claim = Cell(finding({"low": gain.low, "high": gain.high, "seeds": len(variant.runs)}))
            rows.append(
                [Cell(name), *shares, points_cell(gain.value, True), interval, claim, recall]
            )
    header = ["Variant", "Grounding", "Uniform", "Other phrases", "Gain", "95% interval", "Claim"]
    notes = [
        "The share of attention inside people's boxes for a phrase of a reference, at its best "
        "word (Flickr30k Entities, by Plummer et al.). Uniform is the boxes' area. Other phrases "
        "is the share that the sentence's other phrases put in the same boxes.",
        "Gain is a phrase's own share less the other phrases', where its sentence has any. Its "
        "interval is over images and seeds. Recall is the share of people's boxes that a region "
        "meets with an intersection over union of 0.5.",
    ]
    return [Table("Does it look at what it names? (%)", [*header, "Recall"], rows, notes)] * bool(
        rows
    )


def comparison(study: Study, dataset_name: str, notes: list[str]) -> Result:
    variants, shown = (
        list(study.variants.values()),
        study.columns | {"CIDEr_shuffled": Column("Shuffled")},
    )
    # The papers report on test images, so their rows do not belong beside any other split.
    published, published_notes = (
        _published(dataset_name, list(shown)) if study.split == "test" else ([], [])
    )
    table = Table(
        f"Scores on {dataset_name}",
        ["Variant", "Seeds", *(column.label for column in shown.values())],
        [
            [
                Cell(v.name),
                count_cell(len(v.runs)),
                *(score_cell(v, k, c.scale) for k, c in shown.items()),
            ]
            for v in variants
        ],
        [
            scale_note(study, variants),
            "Shuffled is the CIDEr of the same captions against other images' references. A model "
            "that ignores the image shows no gap.",
            *control_warning(study),
            *published_notes,
            *signature_notes(variants),
            *notes,
        ],
        published,
    )
    figures: list[Row] = [
        {
            "variant": v.name,
            **{key: v.score(key) for key in [*shown, *study.controls]},
            "seeds": len(v.runs),
        }
        for v in variants
    ]
    return Result(
        "comparison",
        ["variant", *columns(), "CIDEr_shuffled", "seeds", *OF_MODELS],
        figures,
        [table, *_grounding(study)],
    )


def interval_table(study: Study) -> Result:
    figures, rows = [], []
    for name, found in study.intervals.items():
        figure: Row = {"variant": name}
        row = [Cell(name)]
        for metric, column in study.columns.items():
            variant, interval = study.variants[name], found.get(metric)
            low, high = (interval.low, interval.high) if interval else (None, None)
            figure[metric], figure[f"{metric}_sd"] = variant.score(metric), variant.spread(metric)
            figure[f"{metric}_low"], figure[f"{metric}_high"] = low, high
            row.append(interval_cell(low, high, scale=column.scale))
        figures.append(figure)
        rows.append(row)
    note = (
        f"Times 100, from {study.settings.resamples:,} bootstrap resamples of the "
        f"{SPLITS[study.split]} images, for the mean over seeds. These intervals leave out the "
        "noise between seeds. Two that overlap can still differ in a paired test."
    )
    table = Table("95% intervals of the scores", ["Variant", *study.labels], rows, [note])
    return Result("intervals", [], figures, [table])
