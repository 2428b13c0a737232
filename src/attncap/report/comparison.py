"""The table of every variant's scores beside the published ones, and that of their intervals."""

import csv
import re
from collections.abc import Callable
from importlib.resources import files

from attncap.config.metrics import OF_MODELS
from attncap.metrics.statistics import columns
from attncap.report.estimates import finding
from attncap.report.layout import SPLITS, chosen_columns, chosen_scores, score_cell, score_rows
from attncap.report.mechanisms import mechanism_tables
from attncap.report.study import VERDICT_METRIC, Study, Variant
from attncap.report.table import (
    MISSING,
    Cell,
    Result,
    Row,
    Table,
    counted,
    interval_cell,
    points_cell,
)

WHY_EMPTY = {
    "perplexity": "Perplexity is empty for a self-critical model, another vocabulary, an outside "
    "system, or where it was not recorded.",
    "METEOR": "METEOR is empty where the fast scorer ran: it needs the official one, and Java.",
}
BOLD_NOTE = "The best measured figure is bold, whatever the noise."
SHUFFLED_NOTE = (
    "Shuffled is the CIDEr of the same captions against other images' references. A model that "
    "ignores the image shows no gap."
)
XU_NOTE = (
    "The BLEU of Xu et al. is generally understood to have no brevity penalty, so it is not the "
    "official scorer's and can read higher."
)


def scale_note(study: Study, variants: list[Variant]) -> str:
    images = counted(study.images, f"{SPLITS[study.split]} image")
    note, shown = f"Scores are times 100, on {images}.", chosen_scores(study)
    if any(key.startswith("Bleu") for key in shown):
        note += " B-n is BLEU-n."
    for column in shown.values():
        if column.scale != 100:
            scale = "not scaled" if column.scale == 1 else f"times {column.scale:g}"
            note += f" {column.label} is {scale}."
    if any(len(variant.runs) > 1 for variant in variants):
        note += " With several seeds, a score is their mean ± their standard deviation."
    return note


def column_notes(study: Study, variants: list[Variant]) -> list[str]:
    """What a reader must know of single columns."""
    shown, notes = chosen_scores(study), []
    for key, why in WHY_EMPTY.items():
        if key in shown and any(variant.score(key) is None for variant in variants):
            notes.append(why)
    if "novel" in shown:
        notes.append("Novel is the share of captions that are not in the training split.")
    judged = [study.settings.shown(v.name) for v in variants if _judges_itself(v.runs[0].signature)]
    if judged and shown.keys() & {"CLIPScore", "RefCLIPScore"}:
        notes.append(
            f"CLIPScore judges {', '.join(judged)} by the model's own backbone, or by a network "
            "of the same kind and size, which may favour it."
        )
    return notes


def _judges_itself(signature: str) -> bool:
    fields = dict(part.strip().partition(":")[::2] for part in signature.split("|"))
    judge, networks = fields.get("clipscore"), re.split(r"[+/@(]", fields.get("features", ""))
    return bool(judge) and _backbone(str(judge).partition("@")[0]) in map(_backbone, networks)


def _backbone(network: str) -> frozenset[str]:
    """timm's vit_base_patch32_clip_224.openai is the hub's clip-vit-base-patch32."""
    parts = set(re.findall(r"siglip|clip|base|large|huge|giant|so400m|patch\d+", network.lower()))
    return frozenset(parts if len(parts) >= 3 else [network])


def signature_notes(variants: list[Variant], shown: Callable[[str], str] = str) -> list[str]:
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
        name = shown(variant.name) + ("" if alike else f" (seed {run.seed})")
        groups.setdefault("; ".join(p for p in parts if p not in shared), {})[name] = None
    return [
        *([f"Signature: {'; '.join(shared)}."] if shared else []),
        *(f"For {', '.join(names)}: {fields}." for fields, names in groups.items() if fields),
    ]


def _published(dataset_name: str, keys: list[str]) -> tuple[list[list[Cell]], list[str]]:
    """The data set's published rows, with their scores as printed, and their notes."""
    lines = files("attncap.report").joinpath("published.csv").read_text("utf-8").splitlines()
    entries = [entry for entry in csv.DictReader(lines) if entry["dataset"] == dataset_name]
    entries = [entry for entry in entries if any(map(entry.get, keys))]
    sources = list(dict.fromkeys(entry["source"] for entry in entries))
    rows = [
        [
            Cell(f"{entry['label']} (published {'abcdefgh'[sources.index(entry['source'])]})"),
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
    if any(source.startswith("Xu") for source in sources):
        notes.append(XU_NOTE)
    return rows, notes


def _grounding(study: Study) -> list[Table]:
    keys, rows = ["grounding", "grounding_uniform", "grounding_other", "region_recall"], []
    for name, variant in study.variants.items():
        if gain := study.against_zero(name, "grounding_gain"):
            *shares, recall = (score_cell(variant, key) for key in keys)
            interval = interval_cell(gain.low, gain.high, signed=True)
            claim = Cell(finding({"low": gain.low, "high": gain.high, "seeds": len(variant.runs)}))
            label = Cell(study.settings.shown(name))
            rows.append([label, *shares, points_cell(gain.value, True), interval, claim, recall])
    header = ["Variant", "Grounding", "Uniform", "Other phrases", "Gain", "95% interval", "Claim"]
    notes = [
        "The share of attention inside people's boxes for a phrase of a reference, at its best "
        "word (Flickr30k Entities, by Plummer et al.). Uniform is the boxes' area. Other phrases "
        "is the share that the sentence's other phrases put in the same boxes.",
        "Gain is a phrase's own share less the other phrases', where its sentence has any. Its "
        "interval is over images and seeds. Recall is the share of people's boxes that a region "
        "meets with an intersection over union of 0.5.",
    ]
    title = "Does it look at what it names? (%)"
    return [Table(title, [*header, "Recall"], rows, notes)] if rows else []


def comparison(study: Study, dataset_name: str, notes: list[str]) -> Result:
    variants, measured = list(study.variants.values()), [*study.columns, "CIDEr_shuffled"]
    shown = chosen_columns(study, ["seeds", *measured])
    # The papers report on test images, so their rows do not belong beside any other split.
    published, published_notes = (
        _published(dataset_name, list(shown)) if study.split == "test" else ([], [])
    )
    table = Table(
        f"Scores on {dataset_name}",
        ["Variant", *(column.label for column in shown.values())],
        score_rows(study, variants, shown),
        [
            scale_note(study, variants),
            *([BOLD_NOTE] if len(variants) > 1 else []),
            *column_notes(study, variants),
            *([SHUFFLED_NOTE] if "CIDEr_shuffled" in shown else []),
            *control_warning(study),
            *published_notes,
            *signature_notes(variants, study.settings.shown),
            *notes,
        ],
        published,
    )
    rows: list[Row] = [
        {
            "variant": v.name,
            **{key: v.score(key) for key in [*measured, *study.controls]},
            "seeds": len(v.runs),
        }
        for v in variants
    ]
    return Result(
        "comparison",
        ["variant", *columns(), "CIDEr_shuffled", "seeds", *OF_MODELS],
        rows,
        [table, *_grounding(study), *mechanism_tables(study)],
    )


def interval_table(study: Study) -> Result:
    csv_rows, rows = [], []
    # Some scores have no interval, whatever the images.
    drawn = {key for found in study.intervals.values() for key in found}
    shown = {k: c for k, c in chosen_scores(study).items() if k in drawn or not drawn}
    for name, found in study.intervals.items():
        row: Row = {"variant": name}
        cells = {}
        for metric, column in study.columns.items():
            variant, interval = study.variants[name], found.get(metric)
            low, high = (interval.low, interval.high) if interval else (None, None)
            row[metric], row[f"{metric}_sd"] = variant.score(metric), variant.spread(metric)
            row[f"{metric}_low"], row[f"{metric}_high"] = low, high
            cells[metric] = interval_cell(low, high, scale=column.scale)
        csv_rows.append(row)
        rows.append([Cell(study.settings.shown(name)), *(cells[metric] for metric in shown)])
    note = (
        f"On the scale of the scores, from {study.settings.resamples:,} bootstrap resamples of the "
        f"{SPLITS[study.split]} images, for the mean over seeds. These intervals leave out the "
        "noise between seeds. Two that overlap can still differ in a paired test."
    )
    header = ["Variant", *(column.label for column in shown.values())]
    table = Table("95% intervals of the scores", header, rows, [note])
    return Result("intervals", [], csv_rows, [table])


def control_warning(study: Study) -> list[str]:
    """At most one warning, for the variants whose CIDEr is not clearly above their Shuffled."""
    suspects = [
        study.settings.shown(name)
        for name, variant in study.variants.items()
        if (interval := study.intervals[name].get(VERDICT_METRIC))
        and (shuffled := variant.score("CIDEr_shuffled")) is not None
        and interval.low <= shuffled
    ]
    if not suspects:
        return []
    return [
        f"{', '.join(suspects)} cannot be told from the shuffled control on these {study.images:,} "
        "images, and may ignore the picture. Try fine-tuning a trained model (attncap run --from "
        "ready), a stronger network (--backbone google/siglip-base-patch16-224) or more photos. "
        "attncap inspect shows how captions were matched to photos."
    ]
