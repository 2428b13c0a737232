"""The table of every variant's scores beside the published ones, and that of their intervals."""

import re
from collections.abc import Callable, Collection

from attncap.config.metrics import OF_MODELS
from attncap.metrics.statistics import columns
from attncap.report.estimates import finding
from attncap.report.layout import (
    SPLITS,
    basis_notes,
    bold_notes,
    chosen_columns,
    chosen_scores,
    cost_columns,
    cost_fields,
    lettered,
    score_cell,
    score_rows,
)
from attncap.report.mechanisms import mechanism_tables
from attncap.report.published import published_rows
from attncap.report.study import VERDICT_METRIC, Study
from attncap.report.table import (
    Cell,
    Result,
    Row,
    Table,
    counted,
    interval_cell,
    points_cell,
)
from attncap.report.variant import Variant

WHY_EMPTY = {
    "perplexity": "Perplexity is empty for a self-critical model, one that was not trained here, "
    "or where it was not recorded.",
    "METEOR": "METEOR is empty where the fast scorer ran: it needs the official one, and Java.",
}
MEANINGS = {
    "novel": "Novel is the share of captions that are not in the training split.",
    "CHAIRs": "CHAIRs is the share of captions that name an absent object. Lower is better.",
    "CHAIRi": "CHAIRi is the share of named objects that are absent. Lower is better.",
    "grounding_gain": "Grounding gain is a phrase's attention inside its own boxes, less that of "
    "the sentence's other phrases.",
    "frozen_parameters": "Parameters counts the trained ones, and Frozen the rest.",
    "CIDEr_shuffled": "Shuffled is the CIDEr of the same captions against other images' "
    "references. A model that ignores the image shows no gap.",
}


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


def column_notes(study: Study, variants: list[Variant], shown: Collection[str]) -> list[str]:
    """What a reader must know of single columns and rows."""

    def names(applies: Callable[[Variant], bool]) -> str:
        return ", ".join(study.settings.shown(v.name) for v in variants if applies(v))

    notes = [MEANINGS[key] for key in shown if key in MEANINGS]
    for key, why in WHY_EMPTY.items():
        if key in shown and any(variant.score(key) is None for variant in variants):
            notes.append(why)
    if {"CLIPScore", "RefCLIPScore"}.intersection(shown) and (judged := names(_judges_itself)):
        notes.append(
            f"CLIPScore judges {judged} by the model's own backbone, or by a network "
            "of the same kind and size, which may favour it."
        )
    if zero_shot := names(lambda variant: variant.signature.get("system") == "pretrained"):
        notes.append(f"Not trained here, and may have seen the test photos: {zero_shot}.")
    return notes + basis_notes(variants, shown)


def _judges_itself(variant: Variant) -> bool:
    fields = variant.signature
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
    variants = list(study.variants.values())
    costs = cost_columns(variants)
    shown = chosen_columns(study, ["seeds", *study.columns, "CIDEr_shuffled", *costs])
    published, published_notes = published_rows(study, dataset_name, list(shown))
    table = Table(
        f"Scores on {dataset_name}",
        ["Variant", *(column.label for column in shown.values())],
        score_rows(study, variants, shown),
        [
            scale_note(study, variants),
            *bold_notes(study, variants),
            *column_notes(study, variants, shown),
            *control_warning(study),
            *published_notes,
            *signature_notes(variants, study.settings.shown),
            *notes,
        ],
        published,
    )
    rows: list[Row] = [
        {
            "variant": variant.name,
            **{key: variant.score(key) for key in [*study.scores, "CIDEr_shuffled"]},
            "seeds": len(variant.runs),
            **cost_fields(variant, costs),
        }
        for variant in variants
    ]
    return Result(
        "comparison",
        ["variant", *columns(), "CIDEr_shuffled", "seeds", *OF_MODELS],
        rows,
        [table, *_grounding(study), *mechanism_tables(study)],
    )


def interval_table(study: Study) -> Result:
    variants, csv_rows = list(study.variants.values()), []
    # Some scores have no interval, whatever the images.
    drawn = {key for found in study.intervals.values() for key in found}
    shown = {k: c for k, c in chosen_scores(study).items() if k in drawn or not drawn}
    cells: dict[str, list[Cell]] = {metric: [] for metric in study.columns}
    for variant in variants:
        row: Row = {"variant": variant.name}
        for metric, column in study.columns.items():
            interval = study.intervals[variant.name].get(metric)
            low, high = (interval.low, interval.high) if interval else (None, None)
            row[metric], row[f"{metric}_sd"] = variant.score(metric), variant.spread(metric)
            row[f"{metric}_low"], row[f"{metric}_high"] = low, high
            cells[metric].append(interval_cell(low, high, scale=column.scale))
        csv_rows.append(row)
    names = [Cell(study.settings.shown(variant.name)) for variant in variants]
    by_column = [names, *(lettered(cells[metric], variants, metric) for metric in shown)]
    rows = [list(row) for row in zip(*by_column, strict=True)]
    note = (
        f"On the scale of the scores, from {study.settings.resamples:,} bootstrap resamples of the "
        f"{SPLITS[study.split]} images, for the mean over seeds. These intervals leave out the "
        "noise between seeds. Two that overlap can still differ in a paired test."
    )
    header = ["Variant", *(column.label for column in shown.values())]
    table = Table(
        "95% intervals of the scores", header, rows, [note, *basis_notes(variants, shown)]
    )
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
