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


TEXTS = ["a dog runs", "a red bike", "two cats sleep", "an old boat", "a tall tree", "some hot tea"]


def karpathy(files, splits):
    images = [
        {"imgid": n, "filename": f"{name}.png", "split": split, "sentences": [{"raw": TEXTS[n]}]}
        for n, (name, split) in enumerate(zip(files, splits.split(), strict=True))
    ]
    write("karpathy.json", {"images": images})
    return "karpathy.json"


@pytest.mark.parametrize("first", [0, 1], ids=["imgid", "file name"])
def test_numbers_are_the_kind_of_name_that_gives_a_whole_split(attncap, first):
    references = karpathy(range(1, 7), "train test test test val val")
    found = score(references, {n + first: TEXTS[n] for n in (1, 2, 3)}, fast=True)
    assert (found["images"], found["ROUGE_L"]) == (3, pytest.approx(1))


@pytest.mark.parametrize(("column", "right"), [("imgid", 1), ("filename", 0)])
def test_numbers_that_fit_imgids_and_files_alike_need_the_option(attncap, column, right):
    references = karpathy([3, 2, 1, 0], "test test test test")
    write("ours.json", dict(enumerate(TEXTS[:4])))
    assert "--image-column imgid" in attncap("ours.json", "--fast", references=references).output
    done = attncap("ours.json", "--fast", "--json", "--image-column", column, references=references)
    assert json.loads(done.stdout)["ROUGE_L"] == pytest.approx(right)


def test_row_numbers_are_not_taken_for_imgids(attncap):
    references = karpathy("abcdef", "train train train train test test")
    with pytest.raises(InputError, match="--image-column imgid"):
        score(references, {0: TEXTS[4], 1: TEXTS[5]}, fast=True)


@pytest.mark.parametrize(
    "names", [["0", "1", "2"], ["1", "2", "3"], ["in/1.jpg", "2.jpg", "3.JPG"], ["0", "2.jpg", "2"]]
)
def test_ids_and_numbered_files_are_not_confused(names):
    matcher = ImageMatcher([["0", "1.jpg"], ["1", "2.jpg"], ["2", "3.jpg"]])
    assert matcher.match(list(zip(names, "abc", strict=True)), "file") == dict(enumerate("abc"))


def test_predictions_for_several_splits_are_scored_on_test(attncap):
    references = karpathy("abcdef", "train train val val test test")
    learnt = dict(zip("abcdef", [*TEXTS[:4], "no idea", "no idea"], strict=True))
    write("ours.json", learnt)
    for split, images, rouge in [(None, 2, 0), ("train", 2, 1), ("all", 6, 4 / 6)]:
        found = score(references, learnt, fast=True, split=split)
        assert (found["images"], found["ROUGE_L"]) == (images, pytest.approx(rouge))
        flags = ["--split", split] if split else []
        done = attncap("ours.json", "--fast", "--json", *flags, references=references)
        assert json.loads(done.stdout) == found
    write("test.json", {name: learnt[name] for name in "ef"})
    both = attncap("ours.json", "test.json", "--fast", "--json", references=references)
    assert json.loads(both.stdout)["signature"].endswith("|split:test")
    with pytest.raises(InputError, match=r"in train, val, and none is in the test split.*--split"):
        score(references, {name: learnt[name] for name in "abcd"}, fast=True)


@pytest.mark.parametrize("between", [[], ["--references"]])
def test_several_files_of_references_are_all_used(attncap, between):
    write("first.json", {name: texts[0] for name, texts in REFERENCES.items()})
    write("second.json", {f"in/{name}.jpg": REFERENCES[name][1] for name in "13"})
    arguments = ["--references", "first.json", *between, "second.json", "--predictions=ours.json"]
    done = CliRunner().invoke(main, ["score", *arguments, "--fast", "--json"])
    assert json.loads(done.stdout) == score(REFERENCES, PREDICTIONS, fast=True)


def test_files_that_each_number_from_zero_keep_their_images_apart(attncap):
    for name, text in {"a": TEXTS[0], "b": TEXTS[1]}.items():
        Path(f"{name}.csv").write_text(f"image_id,file,caption\n0,{name}.jpg,{text}")
    write("ours.json", {"a.jpg": TEXTS[0], "b.jpg": TEXTS[1]})
    arguments = ["ours.json", "--references", "b.csv", "--fast", "--json"]
    found = json.loads(attncap(*arguments, references="a.csv").stdout)
    assert found["images"] == 2 and "references:2@" in found["signature"]
    write("ours.json", {0: TEXTS[0]})
    assert "fit more than one image" in attncap(*arguments, references="a.csv").output


@pytest.mark.parametrize("flag", ["--training", "--images", "--caption-column"])
def test_an_option_with_one_value_refuses_a_second(attncap, flag):
    result = attncap("ours.json", "--fast", flag, "a", flag, "b")
    assert result.exit_code == 2 and f"'{flag}': give it only once" in result.output
