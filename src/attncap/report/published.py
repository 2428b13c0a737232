"""The papers' own scores, to stand under those measured on the same test images."""

import csv
from importlib.resources import files
from string import ascii_lowercase

from attncap.data.names import without_suffix
from attncap.report.study import Study
from attncap.report.table import MISSING, Cell
from attncap.util.digests import digest

# Karpathy's test splits: their sizes, and where the list is known the digest of their sorted ids.
TEST_SPLITS = {"flickr8k": (1000, "b1b9e1f2"), "flickr30k": (1000, ""), "coco": (5000, "55ed9918")}
XU_NOTE = (
    "The BLEU of Xu et al. is generally understood to have no brevity penalty, so it is not the "
    "official scorer's and can read higher."
)


def is_papers_split(study: Study, dataset_name: str) -> bool:
    images, known = TEST_SPLITS.get(dataset_name, (0, ""))
    ids = sorted(without_suffix(str(image)) for image in study.image_ids)
    return (study.split, study.images) == ("test", images) and digest(ids).startswith(known)


def published_rows(
    study: Study, dataset_name: str, keys: list[str]
) -> tuple[list[list[Cell]], list[str]]:
    """The rows, with their scores as printed, and their notes."""
    wanted, is_theirs = study.settings.published, is_papers_split(study, dataset_name)
    lines = files("attncap.report").joinpath("published.csv").read_text("utf-8").splitlines()
    entries = [
        entry
        for entry in csv.DictReader(lines)
        if entry["dataset"] == dataset_name
        and any(map(entry.get, keys))
        and (is_theirs and "another split" not in entry["label"] if wanted is None else wanted)
    ]
    if not entries:
        return [], []
    marks = dict(zip(dict.fromkeys(e["source"] for e in entries), ascii_lowercase, strict=False))
    rows = [
        [
            Cell(f"{entry['label']} (published {marks[entry['source']]})"),
            *(
                Cell(entry[k], float(entry[k]) / 100) if entry.get(k) else Cell(MISSING)
                for k in keys
            ),
        ]
        for entry in entries
    ]
    where = "were not measured here" if is_theirs else "were measured on other images"
    cited = "; ".join(f"{mark}, {source}" for source, mark in marks.items())
    note = f"Published rows {where}, and their settings differ. Sources: {cited}."
    return rows, [note, *([XU_NOTE] if any(source.startswith("Xu") for source in marks) else [])]
