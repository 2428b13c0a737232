"""Each paper's claim beside the comparison that tests it, from an experiment's committed tables."""

import csv
from pathlib import Path

from attncap.report.table import fixed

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


def findings(tables: Path) -> str:
    tested = {}
    for name in ("ablation", "pairs"):
        rows = list(csv.DictReader((tables / f"{name}.csv").read_text("utf-8").splitlines()))
        # The ablation's first row is its baseline.
        tested |= {(row["variant"], row.get("against", rows[0]["variant"])): row for row in rows}
    lines = ["| Paper | Claim | Test | CIDEr | Perplexity |", "| --- " * 5 + "|"]
    for paper, claim, variant, against in CLAIMS:
        test, found = f"`{variant}` against `{against}`", ["not run", "not run"]
        if row := tested.get((variant, against)):
            found = [_in_words(row, "CIDEr", 100, 1), _in_words(row, "perplexity", 1, 2)]
            test += f" ({row['confounds']})" if row["confounds"] else ""
        cells = [paper, claim, test, *found]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _in_words(row: dict[str, str], metric: str, scale: float, decimals: int) -> str:
    if not (verdict := row.get(f"{metric}_verdict")):
        return "not measured"
    value, low, high = (
        fixed(scale * float(row[f"{metric}_{part}"]), decimals, signed=True)
        for part in ("difference", "low", "high")
    )
    shown = verdict if verdict == "undecided" else f"**{verdict}**"
    unused = f", with {row['unused_mechanisms']}" if row["unused_mechanisms"] else ""
    return f"{shown}{unused}: {value} ({low} to {high})"
