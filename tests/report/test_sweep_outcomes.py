"""Choosing a sweep's winner, showing it, and taking in an outside system's captions."""

import csv
import json

import numpy as np
import pytest
from report_samples import write_score

from attncap.config.report import ReportSettings
from attncap.data.dataset import Dataset, Example, load_captions
from attncap.data.scenes import Shape
from attncap.errors import ConfigError, InputError
from attncap.report.claims import judge
from attncap.report.sweeps import Outcome
from attncap.stages import report
from attncap.stages.outside import take
from attncap.stages.sweep import choose

BASE = np.linspace(0.2, 0.8, 40)
POINTS = {
    "m-point1": {"training.learning_rate": 0.01, "features": "a_b"},
    "m-point2": {"training.learning_rate": 0.0005, "features": "a_b"},
    "m-point3": {"training.learning_rate": 0.002, "features": "c"},
}


def outcome(folder, by="CIDEr", split="val"):
    """The second and third tie on CIDEr, and the third has the lowest perplexity."""
    scores = [
        write_score(folder, name, BASE + gain, split=split, nats=BASE + nats)
        for name, gain, nats in zip(POINTS, [0, 0.1, 0.1], [1, 2, 0], strict=True)
    ]
    choose("m", POINTS, 6, scores, folder / "sweep.json", by)
    return Outcome.load(folder / "sweep.json")


def test_the_best_score_wins_and_a_tie_goes_to_the_earlier_point(tmp_path):
    assert outcome(tmp_path).winner == "m-point2"
    assert outcome(tmp_path, "perplexity").winner == "m-point3"


def test_no_winner_is_chosen_on_test_scores_or_on_a_missing_one(tmp_path):
    with pytest.raises(InputError, match="decided on validation"):
        outcome(tmp_path, split="test")
    with pytest.raises(ConfigError, match=r"variants\.m\.sweep\.by: .* 'METEOR'"):
        outcome(tmp_path, "METEOR")


def test_a_table_and_a_plot_set_the_settings_against_the_score(tmp_path, monkeypatch):
    outcome(tmp_path)
    scores, sweeps, drawn = [write_score(tmp_path, "m", BASE)], [tmp_path / "sweep.json"], []
    settings = ReportSettings(resamples=10, names={"m": "Mine"})
    (tmp_path / "sweep_earlier.md").touch()
    report.tables(scores, tmp_path, "scenes", settings, sweeps=sweeps)
    assert (tmp_path / "sweep_m.md").read_text("utf-8").splitlines()[:7] == [
        "**The sweep of Mine — scenes, validation split**",
        "",
        "| Point | learning_rate | features | CIDEr | Gap |",
        "| ---: | ---: | --- | ---: | ---: |",
        "| 1 | 0.01 | a_b | 50.0 | −10.0 to −10.0 |",
        "| 2 | 0.0005 | a_b | **60.0** | chosen |",
        "| 3 | 0.002 | c | 60.0 | 0.0 to 0.0 |",
    ]
    assert not (tmp_path / "sweep_earlier.md").exists()
    rows = list(csv.DictReader((tmp_path / "sweep_m.csv").read_text().splitlines()))
    assert [row["chosen"] for row in rows] == ["0", "1", "0"]
    note = "Mine is the best of 3 by validation CIDEr: learning_rate 0.0005, features a_b."
    assert note in (tmp_path / "comparison.md").read_text("utf-8")

    monkeypatch.setattr("attncap.report.plots.legend", drawn.append)
    report.plots(scores, tmp_path, settings, sweeps)
    rates = drawn[-1].axes[0]
    assert [label.get_text() for label in rates.get_xticklabels()] == ["0.0005", "0.002", "0.01"]
    dots = np.concatenate([line.get_xydata() for line in rates.lines])
    np.testing.assert_allclose(dots, [[2, 50], [0, 60], [1, 60]])


def taken(folder, name, text):
    splits = {7: "test", 3: "test", 5: "val"}
    files = {n: f"val2014/COCO_val2014_{n:012}.jpg" for n in splits}
    examples = [Example(n, files[n], split, ["x"], ["x"]) for n, split in splits.items()]
    Dataset("coco", folder, examples).save(folder / "dataset.json")
    (folder / name).write_text(text)
    take(folder / name, folder / "dataset.json", folder / "captions.json", folder / "run.json")
    return load_captions(folder / "captions.json")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"image_id": 3, "caption": "A cat."}, {"image_id": "7", "caption": "A dog"}]'),
        (
            "a.json",
            '{"5": "another split", "COCO_val2014_000000000007.jpg": "A dog", "3": "A cat."}',
        ),
        ("a.csv", "caption;image\r\nA cat.;000000000003.jpg\r\nA dog;7\r\n"),
    ],
)
def test_outside_captions_are_put_in_the_splits_order(tmp_path, name, text):
    assert taken(tmp_path, name, text) == [(7, "A dog"), (3, "A cat.")]


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ({"7": "a", "5": "b"}, "all 2 images of the test split, but there is none for 3"),
        ({"7": "a", "3": "b", "9": "c"}, "lack: 9"),
        ({"7": ["a", "b"], "3": ["c"]}, "more than one prediction: 7"),
    ],
)
def test_outside_captions_that_do_not_fit_are_refused(tmp_path, captions, message):
    with pytest.raises(InputError, match=rf"a\.json: .*{message}"):
        taken(tmp_path, "a.json", json.dumps(captions))


def test_a_column_of_references_is_not_taken_for_the_predictions(tmp_path):
    with pytest.raises(InputError, match=r"(?s)only repeats the references.*`image` and `caption`"):
        taken(tmp_path, "a.csv", "image,caption,blip\n7,x,A dog runs\n3,x,A cat sleeps\n")


def test_a_relation_counts_with_capitals_and_a_full_stop():
    shapes = [Shape("red", "circle", (0, 0, 0.2, 0.2)), Shape("blue", "star", (0.6, 0, 0.8, 0.2))]
    assert [found for found, _ in judge("Red circle left of a blue star.", shapes)] == ["true"]
