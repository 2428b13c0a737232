"""Words, names and notes with markup in them. test_page.py does the same for HTML."""

import csv
import json
import shutil

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from report_samples import compile_latex, grid_boxes, write_score

from attncap.config.report import ReportSettings
from attncap.data.attention import Attention, save_attention
from attncap.report.plot_style import figure, name_rows
from attncap.stages import report

WORDS = [
    "<b>",
    "&amp;",
    "5%",
    "_a_",
    "$x^$",
    "=1+1",
    "@a",
    "a|b",
    "*a*",
    "[a](b)",
    "\\x{",
    "#~",
    "--",
    "é",
]
NOTE = " ".join(WORDS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    settings = ReportSettings(
        ablation={"baseline": "a_b", "rows": ["c"]},
        pairs=[{"variant": "c", "against": "a_b"}],
        claims={"min_count": 1},
        notes=[NOTE],
    )
    runs = [("a_b", 0, 0.5), ("a_b", 1, 0.5), ("c", 0, 0.4)]
    scores = [write_score(folder, name, [cider] * 20, seed) for name, seed, cider in runs]
    report.tables(scores, folder, "coco", settings)
    sentinel = {"sentinel": np.linspace(1, 0, len(WORDS))}
    record = Attention(0, WORDS, np.zeros((len(WORDS), 1)), grid_boxes(1, 1), None, sentinel)
    save_attention(folder / "c.seed0.npz", [record])
    report.measure_claims([folder / "c.seed0.npz"], [], folder / "claims.json", settings)
    report.claims(folder / "claims.json", folder, folder)
    return folder


def test_in_json_and_csv(folder):
    stored = json.loads((folder / "claims.json").read_bytes())["sentinel"]["c"]["words"]
    assert [entry["word"] for entry in stored] == WORDS
    rows = csv.DictReader((folder / "sentinel_words.csv").read_text("utf-8").splitlines())
    guarded = {"=1+1": "'=1+1", "@a": "'@a", "--": "'--"}
    assert [row["word"] for row in rows] == [guarded.get(word, word) for word in WORDS]


def test_in_markdown(folder):
    def plain_texts(name):
        tokens = MarkdownIt().enable("table").parse((folder / name).read_text("utf-8"))
        return [t.children[0].content for t in tokens if t.children and len(t.children) == 1]

    assert NOTE in plain_texts("comparison.md")
    cells = [text.partition(" ")[0] for text in plain_texts("sentinel_words.md")]
    assert cells[3:-1:2] == WORDS


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext",
)
def test_in_latex_which_compiles(folder):
    assert len(list(folder.glob("*.tex"))) == 7
    text = compile_latex(folder)
    # The default fonts draw _, ^ and ~ as rules and accents, which are not read back as typed.
    for word in ["<b>", "&amp;", "5%", "$x", "=1+1", "a|b", "*a*", "[a](b)", "\\x{", "--"]:
        assert word in text


def test_in_plots(folder, tmp_path):
    assert (folder / "sentinel.png").exists()  # as mathematics, $x^$ is an error

    def ink(word):
        with figure(tmp_path / "a.png", word, 2, 1) as canvas:
            name_rows(canvas.subplots(), [])
        return (np.asarray(Image.open(tmp_path / "a.png").convert("L")) < 128).sum()

    assert ink("$x$") == pytest.approx(ink("$$x"), rel=0.05)
