"""The papers' scores and claims beside ours, from the committed tables."""

import csv
from importlib.resources import files
from pathlib import Path

from attncap.metrics.statistics import columns
from attncap.report.table import fixed

# The Up-Down report's Table 1, then Anderson et al.'s rows, by their labels in published.csv.
PUBLISHED = {
    "Replication": "updown",
    "ARNet": "updown_arnet",
    "Adaptive attention": "updown_sentinel",
    "One-layer LSTM": "updown_one_layer",
    "ARNet and adaptive attention": "updown_arnet_sentinel",
    "Saliency map attention": "updown_saliency",
    "Up-Down": "updown",
    "Up-Down with CIDEr optimisation": "updown_scst",
}

# The paper, its claim, the variant and what it is set against.
CLAIMS = [
    ("Xu et al.", "attention helps", "soft", "no_attention"),
    ("Xu et al.", "hard attention beats soft", "hard", "soft"),
    ("Worked example", "tuning the CNN helps", "soft_finetuned", "soft"),
    ("Worked example", "so it does at equal epochs", "soft_finetuned", "soft_longer"),
    ("Lu et al.", "a sentinel beats spatial attention alone", "adaptive", "spatial"),
    ("Ghonim and Arafat", "BERT's embeddings may help", "adaptive_bert", "adaptive"),
    ("Anderson et al.", "regions beat a grid", "updown", "updown_grid"),
    ("Anderson et al.", "optimising CIDEr raises it", "updown_scst", "updown"),
    ("Suleymanzade and Ahmed", "ARNet helps", "updown_arnet", "updown"),
    ("Suleymanzade and Ahmed", "a sentinel helps", "updown_sentinel", "updown"),
    ("Suleymanzade and Ahmed", "both together help", "updown_arnet_sentinel", "updown"),
    ("Suleymanzade and Ahmed", "one layer costs little", "updown_one_layer", "updown"),
    ("Suleymanzade and Ahmed", "a saliency map may help", "updown_saliency", "updown"),
    ("Suleymanzade and Ahmed", "ARNet on both layers may help", "updown_arnet_both", "updown"),
    ("Ngo and Shim", "Spatial Cross-Attention helps", "transformer_sca", "transformer"),
]


def beside_published(tables: Path, metrics: list[str]) -> str:
    """Each cell has our score, and the published one in brackets."""
    ours = {row["variant"]: row for row in _rows((tables / "comparison.csv").read_text("utf-8"))}
    published = _rows(files("attncap.report").joinpath("published.csv").read_text("utf-8"))
    theirs = {row["label"]: row for row in published if row["dataset"] == "coco"}
    rows = []
    for label, variant in PUBLISHED.items():
        here, there = ours.get(variant), theirs[label]
        cells = [
            f"{fixed(100 * float(here[metric]), 1) if here else 'not run'} ({there[metric] or '-'})"
            for metric in metrics
        ]
        rows.append([f"`{variant}`", f"{there['source']}: {label}", *cells])
    header = ["Variant", "Published row", *(columns()[metric].label for metric in metrics)]
    return _table(header, rows, numbers=len(metrics))


def findings(metric: str, studies: dict[str, Path]) -> str:
    """A column of verdicts for each study."""
    tested = list(map(_comparisons, studies.values()))
    rows = [
        [paper, claim, "`{}` against `{}`".format(*pair)]
        + [_in_words(study.get(tuple(pair)), metric) for study in tested]
        for paper, claim, *pair in CLAIMS
    ]
    return _table(["Paper", "Claim", "Test", *studies], rows)


def _comparisons(tables: Path) -> dict[tuple[str, ...], dict[str, str]]:
    tested: dict[tuple[str, ...], dict[str, str]] = {}
    for path in filter(Path.exists, [tables / "ablation.csv", tables / "pairs.csv"]):
        rows = _rows(path.read_text("utf-8"))
        # The ablation's first row is its baseline.
        tested |= {(row["variant"], row.get("against", rows[0]["variant"])): row for row in rows}
    return tested


def _in_words(row: dict[str, str] | None, metric: str) -> str:
    if row is None:
        return "not run"
    if not (verdict := row.get(f"{metric}_verdict")):
        return "not measured"
    scale = columns([metric])[metric].scale
    value, low, high = (
        fixed(scale * float(row[f"{metric}_{part}"]), 2 if scale == 1 else 1, signed=True)
        for part in ("difference", "low", "high")
    )
    shown = verdict if verdict == "undecided" else f"**{verdict}**"
    one_seed = "one seed" if row["borrowed_spread"] == "1" else ""
    caveats = filter(None, [row["confounds"], row["unused_mechanisms"], one_seed])
    return "; ".join([f"{shown}: {value} ({low} to {high})", *caveats])


def _rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(text.splitlines()))


def _table(header: list[str], rows: list[list[str]], numbers: int = 0) -> str:
    rule = ["---"] * (len(header) - numbers) + ["---:"] * numbers
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])
