"""Tables as they go into a paper."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
import toy
from report_samples import SIGNATURE, compile_latex, write_experiment, write_score

from attncap.config.report import ReportSettings
from attncap.data.dataset import load_captions
from attncap.errors import ConfigError
from attncap.report.differences import lead_in_words
from attncap.report.study import Study
from attncap.stages import report
from attncap.workflow.plan import Plan

BASE = np.linspace(0.2, 0.8, 40)
WOBBLE = np.tile([0.1, -0.1], 20)
NAMES = {"best": "Ours (R&D)", "updown": "Up-Down"}


def tables(folder, scores, dataset="flickr8k", **settings):
    settings = ReportSettings(resamples=200, **settings)
    report.tables(scores, folder / "tables", dataset, settings, experiment="my_paper")
    return {path.name: path.read_text("utf-8") for path in (folder / "tables").iterdir()}


@pytest.fixture
def scores(tmp_path):
    return [
        write_score(tmp_path, "updown", BASE, nats=BASE, parameters=2e6),
        write_score(tmp_path, "best", BASE + 0.1, nats=BASE + 1, signature=SIGNATURE[:-1] + "5"),
    ]


def test_names_and_columns_are_for_people_and_leave_the_csv_alone(tmp_path, scores):
    plain = tables(tmp_path, scores, ablation={"rows": ["best"]})
    chosen = {"names": NAMES, "columns": ["cider", "B-4", "perplexity", "Parameters"]}
    chosen |= {"published": True}
    files = tables(tmp_path, scores, ablation={"rows": ["best"]}, **chosen)
    assert files["comparison.md"].splitlines()[:7] == [
        "**Scores on flickr8k — my_paper, test split**",
        "",
        "| Variant | CIDEr | B-4 | Perplexity | Parameters |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| Up-Down | 50.0 | **46.7** | **1.65** | 2.00 M |",
        "| Ours (R&amp;D) | **60.0** | **46.7** | 4.48 | – |",
        "| Soft attention (published a) | – | 19.5 | – | – |",
    ]
    assert "For Ours (R&amp;D): beam:5" in files["comparison.md"]
    for name, text in files.items():
        if name.endswith(".csv"):
            assert text == plain[name]
        else:
            assert not re.search("updown|METEOR|Shuffled|NIC", text), name


def test_mistaken_names_and_columns_are_refused(tmp_path, scores):
    with pytest.raises(ConfigError, match=r"report\.columns: .*'CIDER-D'.*have Bleu_1"):
        tables(tmp_path, scores, columns=["CIDER-D"])
    for names, message in [
        ({"sotf": "A"}, "unknown variant 'sotf'"),
        ({"soft": "A", "hard": "A"}, "soft needs a name of its own"),
        ({"soft": "hard"}, "another variant is called 'hard'"),
    ]:
        with pytest.raises(ConfigError, match=rf"report\.names.*{message}"):
            toy.experiment({"report": {"names": names}})


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_paper_refers_to_tables_whose_long_notes_lie_outside_the_float(tmp_path, scores):
    long = "A caveat at length. " * 500 + "Finis."
    files = tables(tmp_path, scores, names=NAMES, notes=[long], ablation={"rows": ["best"]})
    inside, after = files["comparison.tex"].split(r"\end{table*}")
    assert "Scores are times 100" in inside and "Signature" in after and r"\textbf{60.0}" in inside
    cited = r"See \ref{tab:my_paper-comparison} and \ref{tab:my_paper-ablation-2}."
    text = compile_latex(tmp_path / "tables", cited)
    assert "See 3 and 2." in text and "Notes to Table 3." in text
    assert "Ours (R&D)" in text and "Finis." in text


@pytest.mark.parametrize(
    ("features", "judge", "noted"),
    [
        ("grid/siglip-base-patch16-224@224+grid/dinov2-base@224", "siglip-base-patch16-224", True),
        ("regions/detr@320x36/vit_base_patch32_clip_224.openai@224", "clip-vit-base-patch32", True),
        ("grid/mine@224", "mine", True),
        ("grid/siglip-base-patch16-224@224", "clip-vit-base-patch16", False),
        ("grid/resnet50.a1_in1k@224", "clip-vit-base-patch32", False),
    ],
)
def test_a_note_says_who_is_judged_by_its_own_backbone(tmp_path, features, judge, noted):
    rows = {"clipscore": np.column_stack([BASE, BASE])}
    signatures = {"a": f"clipscore:{judge}|features:{features}", "b": f"clipscore:{judge}"}
    scores = [write_score(tmp_path, v, BASE, signature=s, rows=rows) for v, s in signatures.items()]
    assert ("CLIPScore judges a by" in tables(tmp_path, scores)["comparison.md"]) == noted


@pytest.mark.parametrize(
    ("lead", "seeds", "verdict"),
    [
        (0.01, [0], "within the noise"),
        (0.2, [0], "beyond the noise of images, but one seed each cannot"),
        (0.2, [0, 0.3], "beyond the noise of images, but not beyond that of seeds"),
        (0.2, [0, 0.001, 0.002], "beyond the noise of images and seeds"),
    ],
)
def test_the_lead_is_put_in_words(tmp_path, lead, seeds, verdict):
    scores = [
        write_score(tmp_path, name, BASE + shift + offset, seed)
        for name, shift in [("updown", 0), ("best", lead + WOBBLE)]
        for seed, offset in enumerate(seeds if name == "best" else seeds[::-1])
    ]
    words = lead_in_words(Study(scores, ReportSettings(names=NAMES, resamples=500)))
    assert words.startswith(f"Ours (R&D) leads Up-Down by {100 * lead:.1f} CIDEr points (95%")
    assert f"That is {verdict}" in words


def test_claims_take_the_names_and_the_title(tmp_path):
    made = write_experiment(tmp_path, [("adaptive", 0, 0)], 3)
    settings, measured = ReportSettings(names={"adaptive": "Lu"}), tmp_path / "claims.json"
    report.measure_claims(made.attention, made.captions, measured, settings, made.truth)
    report.claims(measured, tmp_path, tmp_path, settings, "mine", "val")
    for name in "sentinel", "grounding", "relations":
        assert "| Lu |" in (tmp_path / f"{name}.md").read_text("utf-8")
        assert "— mine, validation split" in (tmp_path / f"{name}.md").read_text("utf-8")
        assert rf"\label{{tab:mine-val-{name}}}" in (tmp_path / f"{name}.tex").read_text("utf-8")
        (row,) = csv.DictReader((tmp_path / f"{name}.csv").read_text("utf-8").splitlines())
        assert row["variant"] == "adaptive"


@pytest.fixture
def drawn(monkeypatch):
    """The figures as they would be saved, by name."""
    figures = {}

    def keep(canvas, temporary, **_):
        temporary.touch()
        figures[temporary.name.split(".")[1]] = canvas

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", keep)
    return figures


def test_scores_are_dots_on_axes_that_a_row_of_another_kind_does_not_stretch(tmp_path, drawn):
    scores = [write_score(tmp_path, "a", BASE), write_score(tmp_path, "b", BASE + 0.02)]
    scores.append(write_score(tmp_path, "best", BASE + 1, signature=f"{SIGNATURE}|ensemble:2"))
    report.plots(scores, tmp_path, ReportSettings(resamples=200, columns=["CIDEr"]))
    alike, apart = drawn["scores"].axes
    dots = [
        [ln.get_xdata()[0] for ln in a.lines if ln.get_label() == "score"] for a in (alike, apart)
    ]
    assert dots == [pytest.approx([50, 52]), pytest.approx([150])]
    low, high = alike.get_xlim()
    assert 40 < low < 46 and 56 < high < 62


def test_learning_curves_have_a_row_for_a_family_and_a_child_goes_on(tmp_path, drawn):
    def trained(name, family, start, beam=3, **more):
        figures = [{"CIDEr": e / 10, "perplexity": start / e} for e in (1, 2)]
        epochs = [{"epoch": e, "loss": 1, "validation": f} for e, f in enumerate(figures, 1)]
        recipe = {"model": {"family": family}, "training": {"validation": {"beam": beam}}}
        return write_score(tmp_path, name, BASE, epochs=epochs, best_epoch=2, recipe=recipe, **more)

    scores = [trained("a", "x", 20), trained("b", "y", 40), trained("c", "x", 8, follows="a")]
    report.plots(scores, tmp_path, ReportSettings(resamples=10))
    canvas = drawn["learning_curves"]
    assert canvas.get_suptitle().endswith("Validation: beam 3, up to 20 words")
    first, second = (axes for axes in canvas.axes if "perplexity" in axes.get_ylabel())
    curves = {line.get_gid(): line.get_xydata().tolist() for line in first.lines if line.get_gid()}
    assert curves == {"a": [[1, 20], [2, 10]], "c": [[3, 8], [4, 4]]}
    assert first.get_ylim() == second.get_ylim() and first.get_ylim()[1] > 40

    report.plots([scores[0], trained("c", "x", 8, beam=1)], tmp_path, ReportSettings(resamples=10))
    labels = [text.get_text() for text in drawn["learning_curves"].axes[-1].get_legend().texts]
    assert "beam 3" in labels[0] and "greedy" in labels[1]
    report.plots([write_score(tmp_path, "a", BASE)], tmp_path, ReportSettings(resamples=10))
    assert not list(tmp_path.glob("learning_curves.*"))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler")
def test_the_figure_of_examples_has_the_named_photos_and_variants_as_text(tmp_path):
    made = write_experiment(tmp_path, [("updown", 0, 1), ("soft", 0, 1), ("best", 0, 0)], 3)

    def draw(**examples):
        settings = ReportSettings(names={"best": "$Ours$"}, examples=examples, gallery=1)
        report.pictures(made.dataset, made.captions, [], tmp_path, settings, examples=True)

    draw(photos=["test_00002", "test_00000.png"], variants=["best", "updown"])
    text, fonts = (
        subprocess.check_output(command, cwd=tmp_path, text=True)
        for command in (["pdftotext", "-raw", "examples.pdf", "-"], ["pdffonts", "examples.pdf"])
    )
    updown, _, best = ([row[1] for row in load_captions(path)] for path in made.captions)
    expected = f"$Ours$ {best[2]} $Ours$ {best[0]} updown {updown[2]} updown {updown[0]} A ref"
    assert " ".join(text.split()).startswith(expected) and "Type 3" not in fonts
    with pytest.raises(ConfigError, match=r"photos: 'train_00000\.png' fits 0 photos of the test"):
        draw(photos=["train_00000.png"])
    with pytest.raises(ConfigError, match=r"variants: 'sotf' is not in `run`"):
        draw(photos=["test_00000.png"], variants=["sotf"])


@pytest.mark.parametrize("config", [{}, {"evaluate_on": "val"}, {"preflight": True}])
def test_only_a_run_that_captions_the_test_photos_owes_the_examples(config):
    plan = Plan({"report": {"examples": {"photos": ["test_00000.png"]}}} | config)
    assert any(path.name == "examples.pdf" for path in plan.pictures) == (not config)
