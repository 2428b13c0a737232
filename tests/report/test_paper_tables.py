"""Tables as they go into a paper."""

import csv
import re
import shutil

import numpy as np
import pytest
import toy
from report_samples import compile_latex, write_experiment, write_score

from attncap.config.report import ReportSettings
from attncap.errors import ConfigError
from attncap.report.ablation import lead_in_words
from attncap.report.study import Study
from attncap.stages import report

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
        write_score(tmp_path, "best", BASE + 0.1, nats=BASE + 1, signature="scorer:fast|beam:5"),
    ]


def test_names_and_columns_are_for_people_and_leave_the_csv_alone(tmp_path, scores):
    plain = tables(tmp_path, scores, ablation={"rows": ["best"]})
    chosen = {"names": NAMES, "columns": ["cider", "B-4", "perplexity", "Parameters"]}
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
        for seed, offset in enumerate(seeds)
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


def test_learning_curves_share_their_scales_and_say_how_they_were_decoded(tmp_path, monkeypatch):
    def curves(*runs):
        drawn, scores = [], []
        monkeypatch.setattr("attncap.report.plots.legend", drawn.append)
        for name, loss, beam in runs:
            epochs = [{"epoch": e, "loss": loss / e, "validation": {"CIDEr": loss}} for e in (1, 2)]
            recipe = {"training": {"validation": {"beam": beam}}}
            training = {"epochs": epochs, "recipe": recipe} if loss else {}
            scores.append(write_score(tmp_path, name, BASE, **training))
        report.plots(scores, tmp_path, ReportSettings(resamples=10))
        return drawn[0] if drawn else None

    canvas = curves(("a", 2, 3), ("b", 40, 3))
    assert canvas.get_suptitle().endswith("Validation: beam 3, up to 20 words")
    for first, second in canvas.axes[0::2], canvas.axes[1::2]:
        assert first.get_ylim() == second.get_ylim()
    assert canvas.axes[1].get_ylim()[0] <= 1 and canvas.axes[1].get_ylim()[1] >= 40
    labels = [axes.get_xlabel() for axes in curves(("a", 2, 1), ("b", 2, 3)).axes[0::2]]
    assert "greedy" in labels[0] and "beam 3" in labels[1]
    assert curves(("a", 0, 1)) is None and not (tmp_path / "learning_curves.png").exists()
