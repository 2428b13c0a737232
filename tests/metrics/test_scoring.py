"""Scoring as users reach it: the Python function and `attncap score`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from attncap.cli import main
from attncap.errors import InputError
from attncap.metrics.pairing import ImageMatcher
from attncap.metrics.scoring import score

REFERENCES = {
    "1": ["A dog runs on the grass.", "The dog is running."],
    "2": ["A man's bike isn't red."],
    "3": ["Two cats sleep on a sofa.", "Cats, asleep."],
}
PREDICTIONS = {1: "a dog runs on grass", 2: "A man's bike.", 3: "two cats sleep"}


@pytest.fixture
def attncap(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("references.json", REFERENCES)
    write("ours.json", [{"image_id": i, "caption": text} for i, text in PREDICTIONS.items()])

    def run(*arguments, references="references.json"):
        command = ["score", "--references", references, "--predictions", *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run


def write(name, value):
    Path(name).write_text(json.dumps(value))


def test_files_mappings_and_the_command_agree_whatever_the_type_of_id(attncap):
    expected = score(REFERENCES, {str(i): text for i, text in PREDICTIONS.items()}, fast=True)
    assert expected["CIDEr"] > 1 > expected["CIDEr_shuffled"]
    assert "METEOR" not in expected
    assert "no METEOR" in expected["signature"]
    reordered = {np.int64(i): (text,) for i, text in reversed(PREDICTIONS.items())}
    assert score(REFERENCES, reordered, fast=True) == expected
    assert score("references.json", Path("ours.json"), fast=True) == expected
    assert json.loads(attncap("ours.json", "--fast", "--json").stdout) == expected
    assert f"{100 * expected['Bleu_4']:.2f}" in attncap("ours.json", "--fast").stdout


def test_the_official_command_prints_only_json(java, attncap):
    arguments = ["--references", "references.json", "--predictions", "ours.json", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "attncap", "score", *arguments], capture_output=True
    )
    found = json.loads(done.stdout)
    assert 0 < found.pop("METEOR") < 1
    assert found.pop("signature").startswith("scorer:pycocoevalcap-1.2|tokeniser:ptb-stanford")
    fast = score(REFERENCES, PREDICTIONS, fast=True)
    assert found == pytest.approx({key: fast[key] for key in fast if key != "signature"})


def test_without_java_the_command_points_to_fast(no_java, attncap):
    result = attncap("ours.json")
    assert result.exit_code == 1
    assert "--fast" in result.output


def test_unknown_and_repeated_ids_are_named(attncap):
    write("bad.json", [{"image_id": i, "caption": "a dog"} for i in (1, 77, 2, "2")])
    result = attncap("bad.json", "--fast")
    assert result.exit_code == 1
    assert "bad.json" in result.output
    assert "lack: 77" in result.output
    assert "more than one prediction: 2" in result.output


@pytest.mark.parametrize(
    ("references", "predictions", "message"),
    [
        (REFERENCES, {1: ["a", "b"]}, "more than one prediction: 1"),
        (REFERENCES, {}, "predictions: holds no captions"),
        ({}, PREDICTIONS, "references: holds no captions"),
        ({1: [""]}, {1: "a"}, "no caption for 1"),
        ({1: ["..."], 2: ["!"]}, {1: "a", 2: "b"}, "no words"),
        (REFERENCES, {1: 5}, "must be text"),
        (REFERENCES, ["a dog"], "expected a path, or a mapping"),
    ],
)
def test_bad_mappings(references, predictions, message):
    with pytest.raises(InputError, match=message):
        score(references, predictions, fast=True)


def test_one_image_alone_warns(caplog):
    assert score({1: "a dog"}, {1: "a dog"}, fast=True)["CIDEr"] == 0
    assert "CIDEr needs a corpus" in caplog.text


def test_missing_and_empty_predictions_are_named(caplog):
    assert score(REFERENCES, {1: "a dog", 3: ""}, fast=True)["images"] == 2
    assert "scoring 2 of 3 images; there is no prediction for 2" in caplog.text
    assert "empty captions count as wrong: 3" in caplog.text


def test_a_karpathy_file_serves_for_one_split(attncap, caplog):
    images = [
        {
            "cocoid": int(key),
            "filepath": "val2014",
            "filename": f"COCO_val2014_{key:0>12}.jpg",
            "split": "train" if key == "4" else "test",
            "sentences": [{"raw": text, "tokens": ["never", "scored"]} for text in texts],
        }
        for key, texts in {**REFERENCES, "4": ["A dog on a sofa."]}.items()
    ]
    write("karpathy.json", {"images": images})
    by_name = {f"COCO_val2014_{i:012}.jpg": text for i, text in PREDICTIONS.items()}
    expected = score(REFERENCES, PREDICTIONS, fast=True)
    expected["signature"] += "|split:test"
    assert score("karpathy.json", by_name, fast=True) == expected
    assert score("karpathy.json", "ours.json", fast=True) == expected
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("42", 0),
        ("COCO_val2014_000000000042.jpg", 0),
        ("000042.jpg", 0),
        ("cats/a.jpg", 1),
        ("C:\\photos\\dogs\\a.jpg", 2),
        ("b", 3),
        ("photos/b.JPG", 3),
        ("7", 4),
    ],
)
def test_spellings_of_an_image(name, image):
    matcher = ImageMatcher([["42"], ["cats/a.jpg"], ["dogs/a.jpg"], ["b.JPG"], ["007.png"]])
    assert matcher.match([(name, "text")], "file") == {image: "text"}


@pytest.mark.parametrize(
    ("name", "fault"), [("a.jpg", "more than one image"), ("cows/a.jpg", "lack"), ("b.png", "lack")]
)
def test_a_name_is_never_guessed(name, fault):
    with pytest.raises(InputError, match=fault):
        ImageMatcher([["cats/a.jpg"], ["dogs/a.jpg"], ["b.jpg"]]).match([(name, "text")], "file")


def test_several_files_get_intervals_and_a_corrected_paired_test(attncap, make_corpus):
    references, captions = make_corpus(0, images=40, shortest=4)
    write("references.json", dict(enumerate(references)))
    write("weak.json", dict(enumerate(captions)))
    write("strong.json", {i: texts[0] for i, texts in enumerate(references)})
    arguments = ["weak.json", "--predictions", "strong.json", "weak.json", "--fast"]
    baseline, strong, same = json.loads(attncap(*arguments, "--json").stdout)["systems"]
    low, high = baseline["intervals"]["CIDEr"]
    assert low < baseline["CIDEr"] < high
    gain = strong["differences"]["CIDEr"]
    assert gain["value"] == pytest.approx(strong["CIDEr"] - baseline["CIDEr"])
    assert gain["p_holm"] == 2 * gain["p_value"] < 0.01
    assert same["differences"]["CIDEr"]["p_holm"] == 1
    text = attncap(*arguments).stdout
    assert text.count("beyond the noise") == text.count("within the noise") == 6


def test_files_on_different_images_are_not_compared(attncap):
    write("fewer.json", {1: "a dog", 2: "a bike"})
    result = attncap("ours.json", "fewer.json", "--fast")
    assert result.exit_code == 1
    assert "only one of them has: 3" in result.output


def test_an_ambiguous_prediction_file_names_the_option_that_settles_it(attncap):
    rows = [f"{i}\t{text}\tsome other words here" for i, text in PREDICTIONS.items()]
    Path("two.tsv").write_text("\n".join(["image_id\tours\ttheirs", *rows]))
    assert "--predictions-option caption-column=" in attncap("two.tsv", "--fast").output
    settled = attncap("two.tsv", "--fast", "--json", "--predictions-option", "caption-column=ours")
    assert json.loads(settled.stdout) == score(REFERENCES, PREDICTIONS, fast=True)
    assert attncap("two.tsv", "--predictions-option", "colour=red").exit_code == 2


def test_the_signature_tells_references_apart():
    changed = REFERENCES | {"2": ["A man's bike is red."]}
    one, other = (score(r, PREDICTIONS, fast=True)["signature"] for r in (REFERENCES, changed))
    assert one != other


@pytest.mark.parametrize(("module", "heavy"), [("cli.score", "numpy"), ("stages.score", "torch")])
def test_imports_stay_light(module, heavy):
    code = f"import sys, attncap.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
