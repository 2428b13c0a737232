"""Copies the committed tables into the README and the docs, between their markers.

<!-- table: results/flickr8k/tables/ablation.md -->        the whole file
<!-- rows: results/flickr8k/tables/comparison.md -->       its measured rows alone
<!-- findings: results/flickr8k/tables -->                 each paper's claim and its verdict
<!-- code: examples/own_family/experiment.yaml -->         the file as a block of code
<!-- end -->
"""

import re
from pathlib import Path

from findings import findings

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(<!-- (table|rows|code|findings): (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def with_current_tables(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        opening, kind, path, closing = block.groups()
        if kind == "findings":
            return f"{opening}\n{findings(ROOT / path)}\n\n{closing}"
        text = (ROOT / path).read_text("utf-8").strip()
        if kind == "code":
            text = f"```{Path(path).suffix[1:]}\n{text}\n```"
        if kind == "rows":
            table = next(part for part in text.split("\n\n") if part.startswith("|"))
            text = "\n".join(row for row in table.splitlines() if "published" not in row.lower())
        return f"{opening}\n{text}\n\n{closing}"

    return BLOCK.sub(fill, page)


if __name__ == "__main__":
    for page in pages():
        old = page.read_text("utf-8")
        if (new := with_current_tables(old)) != old:
            page.write_text(new, "utf-8")
            print(f"updated {page.relative_to(ROOT)}")
