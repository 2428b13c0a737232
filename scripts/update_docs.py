"""Copies the committed tables into the README and the docs, between their markers.

<!-- rows: results/ready/tables/comparison.md ready B-4,CIDEr -->   these variants and columns
<!-- published: results/coco50k/tables Bleu_4,CIDEr -->             ours beside the papers' scores
<!-- findings: CIDEr Flickr8k=flickr8k COCO=coco50k -->             each claim and its verdicts
<!-- code: examples/own_family/experiment.yaml -->                  the file as a block of code
<!-- end -->
"""

import re
from pathlib import Path

from findings import beside_published, findings

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?s)(<!-- (rows|published|findings|code): ([^\n]+?) -->\n).*?(<!-- end -->)")


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def excerpt(markdown: str, variants: str, columns: str) -> str:
    """Part of a file's first table. Commas separate the names. Bold would need all the rows."""
    table = next(part for part in markdown.split("\n\n") if part.startswith("|")).replace("**", "")
    header, rule, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    kept = [0, *map(header.index, columns.split(","))]
    by_variant = {row[0]: row for row in rows}
    chosen = [header, rule, *(by_variant[name] for name in variants.split(","))]
    return "\n".join(f"| {' | '.join(row[n] for n in kept)} |" for row in chosen)


def with_current_tables(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        opening, kind, arguments, closing = block.groups()
        name, *chosen = arguments.split()
        path = ROOT / name
        if kind == "findings":
            studies = (each.split("=") for each in chosen)
            text = findings(name, {shown: ROOT / "results" / n / "tables" for shown, n in studies})
        elif kind == "published":
            text = beside_published(path, chosen[0].split(","))
        elif kind == "code":
            text = f"```{path.suffix[1:]}\n{path.read_text('utf-8').strip()}\n```"
        else:
            text = excerpt(path.read_text("utf-8"), *chosen)
        return f"{opening}\n{text}\n\n{closing}"

    return BLOCK.sub(fill, page)


if __name__ == "__main__":
    for page in pages():
        old = page.read_text("utf-8")
        if (new := with_current_tables(old)) != old:
            page.write_text(new, "utf-8")
            print(f"updated {page.relative_to(ROOT)}")
