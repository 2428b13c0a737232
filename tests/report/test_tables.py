import csv
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from report_samples import SIGNATURE, write_score

from attncap.config.report import ReportSettings
from attncap.errors import InputError
from attncap.metrics.evaluation import signature
from attncap.metrics.statistics import columns
from attncap.report.outputs import plot_files, table_files
from attncap.report.study import Study
from attncap.report.table import fixed, mark_best, points_cell
from attncap.stages import report

SETTINGS = ReportSettings(
    ablation={"baseline": "base", "rows": ["a", "b", "c", "absent"]},
    pairs=[{"variant": "a", "against": "b"}, {"variant": "a", "against": "absent"}],
    resamples=1000,
)
BASE = np.linspace(0.2, 0.8, 200)
WOBBLE = np.tile([0.1, -0.1], 100)  # its mean has a standard error of 0.1 / sqrt(200)
ERROR = 0.1 / 200**0.5


def run(scores, folder, dataset="scenes", settings=SETTINGS, **options):
    report.tables(scores, folder / "tables", dataset, settings, **options)
    return {path.name: path.read_text("utf-8") for path in (folder / "tables").iterdir()}


def rows(text):
    return {row["variant"]: row for row in csv.DictReader(text.splitlines())}


def test_a_row_is_the_mean_over_seeds_in_the_order_given(tmp_path):
    scores = [write_score(tmp_path, "z", BASE + 0.1 * seed, seed) for seed in range(3)]
    files = run([*scores, write_score(tmp_path, "a", BASE)], tmp_path)
    table = rows(files["comparison.csv"])
    assert list(table) == ["z", "a"]
    assert list(table["z"]) == [
        "variant",
        *columns(),
        "CIDEr_shuffled",
        "seeds",
        "perplexity",
        "grounding",
    ]
    keys = "CIDEr", "Bleu_1", "METEOR", "CIDEr_shuffled"
    assert [table["z"][key] for key in keys] == ["0.600000", "0.800000", "", "0.050000"]
    assert "| **60.0 ±10.0** |" in files["comparison.md"]
    assert r"& \textbf{60.0 $\pm$10.0} &" in files["comparison.tex"]


def test_intervals_are_those_of_a_mean(tmp_path):
    row = rows(run([write_score(tmp_path, "a", 0.5 + WOBBLE)], tmp_path)["intervals.csv"])["a"]
    ends = [float(row["CIDEr_low"]), float(row["CIDEr_high"])]
    assert ends == pytest.approx([0.5 - 1.96 * ERROR, 0.5 + 1.96 * ERROR], abs=0.3 * ERROR)


def test_published_rows_are_marked_and_stay_out_of_the_csv(tmp_path):
    scores, asked = [write_score(tmp_path, "soft", BASE)], ReportSettings(published=True)
    files = run(scores, tmp_path, "flickr8k", asked, notes=["An overlap."])
    assert list(rows(files["comparison.csv"])) == ["soft"]
    published = "| Hard attention (published a) | – | 67 | 45.7 | 31.4 | 21.3 | 20.30 |"
    assert published in files["comparison.md"]
    for text in files["comparison.md"], files["comparison.tex"]:
        assert "no brevity penalty" in text and "An overlap." in text
        assert "Anderson" not in text


@pytest.mark.parametrize(("dataset", "split"), [("flickr30k", "val"), ("scenes", "test")])
def test_no_published_rows_where_none_compare(tmp_path, dataset, split):
    files = run([write_score(tmp_path, "soft", [1] * 1000, split=split)], tmp_path, dataset)
    assert "ublished" not in files["comparison.md"]


def test_signatures_say_what_is_shared_once(tmp_path):
    scores = [
        write_score(tmp_path, name, BASE, signature=f"scorer:fast|features:{features}")
        for name, features in [("x", "grid"), ("y", "regions"), ("z", "grid")]
    ]
    notes = "- Signature: scorer:fast.\n- For x, z: features:grid.\n- For y: features:regions.\n"
    assert notes in run(scores, tmp_path)["comparison.md"]


@pytest.mark.parametrize(
    ("column", "marks"),
    [
        # METEOR in Table 1 of Suleymanzade and Ahmed.
        ([27.0, 27.2, 26.8, 27.2, 27.0, 26.9, 27.0], "sb-bs-s"),
        ([35.81, 35.79, None, 35.74], "bb-s"),
        ([1.0, 1.0], "bb"),
        ([None, None], "--"),
    ],
)
def test_ties_as_printed_share_a_mark(column, marks):
    cells = mark_best([points_cell(value and value / 100) for value in column])
    assert "".join((cell.mark or "-")[0] for cell in cells) == marks


def test_the_ablation_says_which_differences_are_real(tmp_path):
    shifts = {"base": 0, "a": 0.1 + WOBBLE, "b": 0.002 + WOBBLE, "c": -0.1 + WOBBLE, "other": 0.2}
    cost = {"parameters": 2_340_000, "seconds": 630.0}
    files = run([write_score(tmp_path, v, BASE + s, **cost) for v, s in shifts.items()], tmp_path)
    table = rows(files["ablation.csv"])
    verdicts = {name: row["verdict_images"] for name, row in table.items()}
    assert verdicts == {"base": "", "a": "better", "b": "within noise", "c": "worse"}
    assert table["c"]["CIDEr_difference"] == "-0.100000"
    assert table["c"]["parameters"] == "2340000"
    assert "| **60.0** | 2.34 M | 10.5 min |" in files["ablation.md"]
    assert "<ins>50.2</ins>" in files["ablation.md"]
    assert r"\underline{50.2}" in files["ablation.tex"]
    assert re.search(r"\| c \| −10.0 \| −11.\d to −8.\d \| undecided \|", files["ablation.md"])
    (leader,) = rows(files["leader.csv"]).values()
    assert (leader["variant"], leader["against"], leader["CIDEr_difference"]) == (
        "other",
        "a",
        "0.100000",
    )
    (pair,) = rows(files["pairs.csv"]).values()
    assert (pair["against"], pair["CIDEr_difference"]) == ("b", "0.098000")


def test_a_difference_that_passes_alone_fails_after_holm(tmp_path):
    shifts = {"base": 0, "a": 2.2 * ERROR + WOBBLE, "b": WOBBLE, "c": -WOBBLE}
    scores = [write_score(tmp_path, name, BASE + shift) for name, shift in shifts.items()]
    alone = rows(run(scores[:2], tmp_path)["ablation.csv"])["a"]
    among_three = rows(run(scores, tmp_path)["ablation.csv"])["a"]
    assert (alone["verdict_images"], among_three["verdict_images"]) == ("better", "within noise")
    assert float(among_three["CIDEr_p_holm"]) == pytest.approx(3 * float(alone["CIDEr_p"]), 1e-3)


@pytest.mark.parametrize(("spread", "expected"), [(0.1, "undecided"), (0.001, "better")])
def test_seeds_that_disagree_withhold_the_stronger_verdict(tmp_path, spread, expected):
    scores = [write_score(tmp_path, "base", BASE + spread * (s - 1), s) for s in range(3)]
    scores.append(write_score(tmp_path, "a", BASE + 0.1 + WOBBLE))
    assert re.search(rf"\| \+10.0 \|.*?\| {expected} \|", run(scores, tmp_path)["ablation.md"])


def test_perplexity_is_judged_beside_cider_within_one_vocabulary(tmp_path):
    shifts = {"base": 0, "a": -0.05, "b": 0, "c": -1}
    scores = [
        write_score(
            tmp_path,
            v,
            BASE + WOBBLE * s / 50,
            s,
            nats=2 + BASE + shift + WOBBLE * (v == "b") / 9,
            vocabulary=v == "c",
        )
        for v, shift in shifts.items()
        for s in range(3)
    ]
    files = run(scores, tmp_path)
    table = rows(files["ablation.csv"])
    verdicts = {v: (table[v]["CIDEr_verdict"], table[v]["perplexity_verdict"]) for v in "abc"}
    assert verdicts == {
        "a": ("equivalent", "better"),
        "b": ("equivalent",) * 2,
        "c": ("equivalent", ""),
    }
    assert float(table["a"]["perplexity"]) == pytest.approx(np.exp(2.45), abs=1e-5)
    assert "**11.59 ±0.00 (A)**" in files["ablation.md"]


def test_a_child_is_set_against_the_very_runs_that_it_followed(tmp_path):
    scores = [write_score(tmp_path, "b", BASE + 0.1 * seed, seed) for seed in range(4)]
    for seed in range(3):
        scores.append(write_score(tmp_path, "a", BASE + 0.101 * seed + 0.04, seed, follows="b"))
    (pair,) = rows(run(scores, tmp_path)["pairs.csv"]).values()
    assert (pair["CIDEr_difference"], pair["CIDEr_verdict"]) == ("0.041000", "better")


def test_children_that_repeat_their_parent_add_nothing_to_the_pool(tmp_path):
    def seeds(name, **training):
        return [write_score(tmp_path, name, BASE + 0.1 * n, n, **training) for n in range(3)]

    def reach(*more):
        scores = [write_score(tmp_path, "a", BASE), *seeds("b"), *more]
        found = Study(scores, SETTINGS).pairs[0].differences["CIDEr"]
        return found.high - found.value

    # Student's t with 2 and with 6 degrees of freedom, for one run against the mean of three.
    error = 0.1 * (1 + 1 / 3) ** 0.5
    descendants = reach(*seeds("child", follows="b"), *seeds("grandchild", follows="child"))
    assert descendants == pytest.approx(4.303 * error, rel=0.05)
    assert reach(*seeds("child"), *seeds("grandchild")) == pytest.approx(2.447 * error, rel=0.05)


def test_too_few_resamples_are_pointed_out(tmp_path):
    scores = [write_score(tmp_path, name, BASE) for name in ("base", "a")]
    few = SETTINGS.model_copy(update={"resamples": 10})
    assert "Raise report.resamples" in run(scores, tmp_path, settings=few)["ablation.md"]


@pytest.mark.parametrize("variants", [["base"], ["a", "b"], ["base", "c"]])
@pytest.mark.parametrize("images", [1, 3])
def test_any_subset_writes_the_files_that_rules_declare(tmp_path, variants, images):
    scores = [write_score(tmp_path, name, BASE[:images]) for name in variants]
    files = run(scores, tmp_path)
    declared = [tmp_path / "plots" / name for name in plot_files(variants, SETTINGS)]
    report.plots(scores, tmp_path / "plots", SETTINGS, files=declared)
    assert set(files) == set(table_files(variants, SETTINGS))
    assert set((tmp_path / "plots").iterdir()) == set(declared)
    assert ("ablation.md" in files, "pairs.md" in files) == ("c" in variants, "a" in variants)
    assert not any("nan" in text for text in files.values())


def test_another_process_writes_the_same_bytes(tmp_path):
    epochs = [{"epoch": 1, "loss": 3.0, "validation": {"CIDEr": 0.4, "Bleu_4": 0.1}}]
    scores = [
        write_score(tmp_path, name, BASE + seed * WOBBLE, seed, epochs=epochs, best_epoch=1)
        for name, seed in [("base", 0), ("base", 1), ("a", 2)]
    ]
    report.tables(scores, tmp_path / "here", "coco", SETTINGS)
    report.plots(scores, tmp_path / "here", SETTINGS)
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.facecolor: red\n")
    environment = os.environ | {"MATPLOTLIBRC": str(tmp_path), "PYTHONHASHSEED": "7", "LC_ALL": "C"}
    for stage in ["report.tables", "--dataset-name", "coco"], ["report.plots"]:
        options = ["--output", tmp_path / "there", "--settings", SETTINGS.model_dump_json()]
        command = [sys.executable, "-m", "attncap.stages", *stage, *options, "--scores", *scores]
        subprocess.run(command, env=environment, check=True)
    here, there = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("here", "there")
    )
    assert len(here) == 20 and here == there


def test_rounding_ignores_the_last_bit_and_the_sign_of_zero():
    assert fixed(np.nextafter(0.25, 0), 1) == fixed(np.nextafter(0.25, 1), 1)
    assert fixed(-0.01, 1, signed=True) == "0.0"


def test_scores_that_cannot_be_compared_are_refused(tmp_path):
    first = write_score(tmp_path, "a", BASE)
    with pytest.raises(InputError, match=r"b\.seed0\.json: scored on other images"):
        run([first, write_score(tmp_path, "b", BASE[1:])], tmp_path)
    with pytest.raises(InputError, match="seed 0 of a is given twice"):
        run([first, first], tmp_path)
    with pytest.raises(InputError, match="no score files"):
        run([], tmp_path)


def test_scores_against_other_references_are_refused(tmp_path):
    def scored_against(name, references):
        signed = signature(references, fast=True)
        return write_score(tmp_path, name, [1, 2], signature=signed)

    first = scored_against("a", [["a dog", "a pup"], ["a cat"]])
    reordered = scored_against("b", [["a pup", "a dog"], ["a cat"]])
    edited = scored_against("c", [["a dog", "a pup"], ["a kitten"]])
    assert list(Study([first, reordered], ReportSettings()).variants) == ["a", "b"]
    with pytest.raises(InputError, match=r"c\.seed0\.json: .* other references .* than .*a\.seed0"):
        Study([first, reordered, edited], ReportSettings())


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"recipe": {"training": {"epochs": 25}}}, "recipe.training.epochs"),
        ({"recipe": None}, "recipe"),
        ({"signature": SIGNATURE.replace("beam:3", "beam:1")}, "beam"),
    ],
)
def test_runs_with_other_settings_are_not_seeds(tmp_path, other, named):
    first = {"recipe": {"training": {"epochs": 2}}}
    paths = [
        write_score(tmp_path, "a", [1, 2], n, **first | edit) for n, edit in enumerate([{}, other])
    ]
    with pytest.raises(InputError, match=rf"a.seed1.json: made with other settings .*\({named}\)"):
        Study(paths, ReportSettings())


def test_rules_can_name_the_outputs_without_numpy():
    check = "import sys, attncap.report.outputs; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
