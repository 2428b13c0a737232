"""What a table may set side by side, and what it must say when it does."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from report_samples import write_score
from shared_data import ROOT, real_data

from attncap.config.report import PairSettings, ReportSettings
from attncap.data.dataset import Dataset, Example
from attncap.errors import ConfigError, InputError
from attncap.metrics.score_file import ScoreRecord
from attncap.report.published import is_papers_split
from attncap.report.study import Study
from attncap.report.sweeps import choose_winner
from attncap.stages import report
from attncap.stages.score import score

BASE = np.linspace(0.2, 0.8, 40)
GRID = "features:grid/resnet@224"


def tables(folder, scores, dataset="custom", **settings):
    report.tables(scores, folder / "tables", dataset, ReportSettings(resamples=200, **settings))
    return {path.name: path.read_text("utf-8") for path in (folder / "tables").iterdir()}


def column(markdown, heading):
    lines = markdown.split("\n\n")[1].splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return [row[header.index(heading)] for row in rows]


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def recipe(epochs=5, **model):
    return {"model": {"family": "updown", **model}, "training": {"epochs": epochs}}


def test_bold_compares_like_with_like(tmp_path):
    made = {
        "grid": (GRID, {}),
        "regions": ("features:regions/detr@320x36/resnet@224(stride=16)+saliency/dino@224", {}),
        "rewarded": (GRID, {"epochs": [{"epoch": 1, "reward": 1}]}),
        "ensemble": (f"{GRID}|ensemble:2", {}),
        "siglip": ("features:grid/siglip@224", {}),
        "pooled": ("features:grid/siglip@224:7x7", {}),
        "theirs": ("system:outside", {}),
        "others": ("system:outside", {}),
    }
    scores = [
        write_score(tmp_path, name, BASE + n / 100, signature=signature, **training)
        for n, (name, (signature, training)) in enumerate(made.items())
    ]
    text = tables(tmp_path, scores)["comparison.md"]
    assert [cell for cell in column(text, "CIDEr") if "*" in cell] == ["**51.0**", "**55.0**"]
    assert "sets apart: siglip, pooled; rewarded; ensemble; theirs; others." in text


def test_grounding_is_shown_and_bolded_by_its_gain(tmp_path):
    def grounded(name, share, other):
        row = [share, 1, 0.3, 1, other, 1, share - other, 1, 0, 0]
        return write_score(tmp_path, name, BASE, rows={"grounding": np.tile(row, (40, 1))})

    files = tables(tmp_path, [grounded("hard", 0.6, 0.5), grounded("updown", 0.5, 0.3)])
    assert column(files["comparison.md"], "Grounding gain") == ["10.0", "**20.0**"]
    assert "| Grounding |" not in files["comparison.md"].split("\n\n")[1]
    assert [row["grounding"] for row in rows(files["intervals.csv"])] == ["0.600000", "0.500000"]


def test_perplexities_compete_only_within_a_vocabulary(tmp_path):
    made = {"a": (2, "words"), "b": (3, "words"), "c": (1, "pieces"), "d": (0, "pieces")}
    scores = [
        write_score(tmp_path, name, BASE, split="val", nats=BASE * 0 + nats, vocabulary=vocabulary)
        for name, (nats, vocabulary) in made.items()
    ]
    pairs = [{"variant": one, "against": other} for one, other in ("ab", "ac", "cd")]
    files = tables(tmp_path, scores, pairs=pairs)
    shown = column(files["comparison.md"], "Perplexity")
    assert shown == ["**7.39 (A)**", "20.09 (A)", "2.72 (B)", "**1.00 (B)**"]
    assert column(files["pairs.md"], "Perplexity") == ["−12.70", "–", "+1.72"]
    study = Study(scores, ReportSettings())
    with pytest.raises(ConfigError, match="different vocabularies"):
        choose_winner("m", "perplexity", {name: {} for name in made}, 4, study)


def test_a_zero_shot_row_has_frozen_parameters_and_a_warning(tmp_path):
    scores = [write_score(tmp_path, "mine", BASE, parameters=2e6, nats=BASE)]
    assert "Frozen" not in tables(tmp_path, scores)["comparison.md"]
    cost = {"parameters": 0, "frozen_parameters": 247_000_000}
    scores.append(write_score(tmp_path, "blip", BASE + 1, signature="system:pretrained", **cost))
    files = tables(tmp_path, scores)
    text = files["comparison.md"]
    assert column(text, "Parameters") + column(text, "Frozen") == ["2.00 M", "0", "–", "247.00 M"]
    assert "may have seen the test photos: blip." in text and "**150.0**" not in text
    assert rows(files["comparison.csv"])[1]["frozen_parameters"] == "247000000"


@pytest.mark.parametrize(
    ("seeds", "shown", "note"),
    [
        ([(0.02, "EPYC", False), (0.04, "EPYC", False)], "30.0 ms", "on: EPYC."),
        ([(0.09, "EPYC", True), (0.04, "EPYC", False)], "40.0 ms", "on: EPYC."),
        ([(0.09, "EPYC", True)], "90.0 ms (shared)", "compares with no other"),
        ([(0.002, "H100", False)], "2.0 ms (B)", "(A) EPYC; (B) H100. Only those with the same"),
    ],
)
def test_a_decoding_time_says_what_it_compares_with(tmp_path, seeds, shown, note):
    def timed(name, seed, timing):
        decoding = dict(zip(("seconds_per_image", "hardware", "shared"), timing, strict=True))
        return write_score(tmp_path, name, BASE, seed, decoding=decoding)

    scores = [write_score(tmp_path, "old", BASE), timed("a", 0, (0.01, "EPYC", False))]
    files = tables(tmp_path, scores + [timed("b", *seed) for seed in enumerate(seeds)])
    first = "10.0 ms (A)" if "(B)" in shown else "10.0 ms"
    assert column(files["comparison.md"], "Decoding") == ["–", first, shown]
    assert note in files["comparison.md"]
    row = rows(files["comparison.csv"])[2]
    assert float(row["decoding_seconds_per_image"]) == float(shown.split()[0]) / 1000
    assert (row["decoding_hardware"], row["decoding_shared"]) == (seeds[0][1], "01"["sh" in shown])


def test_a_pair_says_what_else_differs_and_whose_spread_it_uses(tmp_path):
    usual = {"recipe": recipe(), "precision": "float32"}
    made = {
        "base": {},
        "same": {"recipe": recipe(sentinel=True)},
        "half": {"recipe": recipe(arnet="both"), "precision": "bfloat16"},
        "child": {"recipe": recipe(1) | {"parent": recipe()}, "follows": "base"},
        "short": {"recipe": recipe(1)},
        "once": {"recipe": recipe(one_layer=True)},
    }
    scores = [
        write_score(tmp_path, name, BASE + seed / 100, seed, **usual | training)
        for name, training in made.items()
        for seed in range(1 if name == "once" else 2)
    ]
    pairs = [{"variant": name, "against": "base"} for name in list(made)[1:]]
    files = tables(tmp_path, scores, pairs=pairs)
    epochs = ["5 + 1 epochs against 5", "1 epoch against 5"]
    expected = ["", "bfloat16 against float32", *epochs, "borrowed spread"]
    assert column(files["pairs.md"], "Caveats") == expected
    flags = [row["paired_by_seed"] + row["borrowed_spread"] for row in rows(files["pairs.csv"])]
    assert flags == ["10", "10", "10", "10", "01"]


@pytest.mark.parametrize(
    ("signature", "gain", "verdict"),
    [(GRID, 0.05, "better"), (GRID, 0.015, "negligible"), ("system:outside", 0.05, "undecided")],
)
def test_what_a_seed_does_to_both_sides_cancels(tmp_path, signature, gain, verdict):
    base = [write_score(tmp_path, "a", BASE + s / 5, s, GRID, recipe=recipe()) for s in (0, 1, 2)]
    other = [
        write_score(tmp_path, "b", BASE + s / 4.99 + gain, s, signature, recipe=recipe(x=True))
        for s in (2, 0, 1)
    ]
    study = Study(map(ScoreRecord.load, base + other), ReportSettings(resamples=200))
    (found,) = study.contrasts([PairSettings(variant="b", against="a")])
    assert found.verdicts["CIDEr"] == verdict


def test_variants_that_only_decode_differently_do_not_narrow_other_intervals(tmp_path):
    def width(*copies):
        scores = [
            write_score(tmp_path, name, BASE + s / (9 if name == "b" else 5), s, recipe=recipe(**m))
            for name, m in [("a", {}), ("b", {"x": 1}), *((copy, {}) for copy in copies)]
            for s in range(3)
        ]
        settings = ReportSettings(resamples=200, pairs=[{"variant": "b", "against": "a"}])
        found = Study(scores, settings).pairs[0].differences["CIDEr"]
        return found.high - found.low

    assert width("greedy", "sampled") == pytest.approx(width())


def test_an_ablation_has_a_tick_for_each_switch(tmp_path):
    usual = {"sentinel": False, "gate": True, "arnet": "none", "size": 8}
    made = {
        "updown": {},
        "a": {"sentinel": True},
        "b": {"sentinel": True, "arnet": "both", "size": 9},
        "c": {"gate": False},
    }
    scores = [write_score(tmp_path, v, BASE, recipe=recipe(**usual | m)) for v, m in made.items()]
    scores.append(write_score(tmp_path, "theirs", BASE, signature="system:outside"))
    files = tables(tmp_path, scores, ablation={"rows": [*"abc", "theirs"]})
    ticks = {"sentinel": " ✓✓ –", "gate": "✓✓✓ –", "arnet: both": "  ✓ –"}
    for heading, expected in ticks.items():
        assert "".join(cell or " " for cell in column(files["ablation.md"], heading)) == expected
    assert "arnet: both also changes size." in files["ablation.md"]
    assert rows(files["ablation.csv"])[2]["switches"] == "sentinel; gate; arnet: both"
    assert files["ablation.tex"].count(r"$\surd$") == 6


def test_an_ablation_ticks_the_precision_that_ran(tmp_path):
    scores = []
    for name, asked, ran in [
        ("updown", "auto", "float32"),
        ("a", "fp32", "float32"),
        ("b", "auto", "bfloat16"),
    ]:
        made = recipe() | {"training": {"precision": asked}}
        scores.append(write_score(tmp_path, name, BASE, recipe=made, precision=ran))
    files = tables(tmp_path, scores, ablation={"rows": ["a", "b"]})
    assert [row["switches"] for row in rows(files["ablation.csv"])] == [
        "",
        "",
        "precision: bfloat16",
    ]


def test_published_rows_need_the_papers_own_test_images_or_a_request(tmp_path):
    whole = ScoreRecord.load(ROOT / "results/flickr8k/scores/soft.seed1.json")
    replace(whole, image_ids=["other.jpg", *whole.image_ids[1:]]).save(tmp_path / "other.json")
    whole.save(tmp_path / "whole.json")

    def text(name, **settings):
        return tables(tmp_path, [tmp_path / name], "flickr8k", **settings)["comparison.md"]

    assert "Hard attention (published a)" in (own := text("whole.json")) and "NIC" not in own
    assert "ublished" not in text("other.json") + text("whole.json", published=False)
    assert "were measured on other images" in text("other.json", published=True)


def test_karpathys_coco_test_split_is_recognised(tmp_path):
    ids = [int(name[-16:-4]) for name in real_data("karpathy/coco_test.txt").read_text().split()]
    record = replace(ScoreRecord.load(write_score(tmp_path, "a", [1] * 5000)), image_ids=ids)
    assert is_papers_split(Study([record], ReportSettings()), "coco")


def test_the_same_references_on_other_images_are_refused(tmp_path):
    def scored(name, *references):
        examples = [Example(n, "", "test", texts, texts) for n, texts in enumerate(references)]
        Dataset("custom", tmp_path, examples).save(tmp_path / "data")
        said = [{"image_id": n, "caption": "a dog"} for n in (0, 1)]
        (tmp_path / "said").write_text(json.dumps(said))
        (tmp_path / "run").write_text('{"signature": {}, "training": {}}')
        paths = [tmp_path / file for file in ("data", "said", "run", name)]
        score(*paths, name, 1, scorer="fast")
        return paths[-1]

    first = scored("first", ["a dog", "a pup"], ["a cat"])
    reordered = scored("reordered", ["a pup", "a dog"], ["a cat"])
    swapped = scored("swapped", ["a cat"], ["a dog", "a pup"])
    assert ScoreRecord.load(first).signature == ScoreRecord.load(swapped).signature
    older = replace(ScoreRecord.load(swapped), references=None)
    assert len(Study([first, reordered, older], ReportSettings()).variants) == 3
    with pytest.raises(InputError, match="swapped: scored against other references"):
        Study([first, swapped], ReportSettings())
