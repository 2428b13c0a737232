import json
from dataclasses import replace

import numpy as np
import pytest

from attncap.data.dataset import Dataset, Example
from attncap.errors import InputError, MissingDependencyError
from attncap.metrics.fast import FastScorer
from attncap.metrics.score_file import ScoreRecord
from attncap.stages.score import score
from attncap.util.files import write_json

TRAINING = {"parameters": 9, "epochs": [{"epoch": 1, "validation": {"Bleu_4": 0.1}}, {"epoch": 2}]}


@pytest.fixture
def job(tmp_path, make_corpus):
    references, captions = make_corpus(0, images=8, shortest=4)
    examples = [
        Example(i, f"{i}.jpg", "test" if i < 6 else "train", texts, ["never scored"] * len(texts))
        for i, texts in enumerate(references)
    ]
    files = {name: tmp_path / f"{name}.json" for name in ("dataset", "captions", "run", "output")}
    Dataset("toy", tmp_path, examples).save(files["dataset"])
    rows = [{"image_id": i, "caption": captions[i]} for i in reversed(range(6))]
    write_json(files["captions"], rows)
    write_json(files["run"], {"signature": {"features": "grid", "beam": "3"}, "training": TRAINING})
    expected = FastScorer(references[:6]).score(captions[:6]).corpus
    return files | {"variant": "soft", "seed": 2}, expected


def test_the_score_file(java, job):
    arguments, expected = job
    score(**arguments)
    record = ScoreRecord.load(arguments["output"])
    assert (record.variant, record.seed, record.split) == ("soft", 2, "test")
    assert (record.image_ids, record.training) == (list(range(6)), TRAINING)
    assert record.signature.startswith("scorer:pycocoevalcap")
    assert record.signature.endswith("|split:test|features:grid|beam:3")
    assert {key: record.scores[key] for key in expected} == pytest.approx(expected, abs=1e-8)
    recomputed = record.per_image.corpus()
    assert "METEOR" in recomputed
    assert {key: record.scores[key] for key in recomputed} == pytest.approx(recomputed, abs=1e-8)


def test_without_java_it_falls_back_and_says_so(no_java, job, caplog):
    arguments, expected = job
    with pytest.raises(MissingDependencyError):
        score(**arguments, scorer="official")
    score(**arguments)
    stored = json.loads(arguments["output"].read_text())
    assert stored["METEOR"] is None
    assert stored["CIDEr"] == pytest.approx(expected["CIDEr"])
    assert "no METEOR" in stored["signature"]
    assert "install Java" in caplog.text


def test_a_missing_caption_is_an_error(job):
    arguments, _ = job
    write_json(arguments["captions"], json.loads(arguments["captions"].read_text())[1:])
    with pytest.raises(InputError, match="no caption for 5"):
        score(**arguments, scorer="fast")
    assert not arguments["output"].exists()


def test_a_score_file_is_small_and_opens_with_its_scores(job, make_corpus):
    arguments, _ = job
    path = arguments["output"]
    score(**arguments, scorer="fast")
    references, captions = make_corpus(1, images=1000)
    statistics = FastScorer(references).score(captions).per_image
    statistics.rows["meteor"] = np.full((1000, 23), 10)
    ids = [f"{i:010}_0123456789.jpg" for i in range(1000)]
    replace(ScoreRecord.load(path), image_ids=ids, per_image=statistics).save(path)
    written = path.read_text()
    assert len(written) < 200_000
    assert written.splitlines()[10].startswith('  "CIDEr": ')
    ScoreRecord.load(path).save(path)
    assert path.read_text() == written


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "upgrade attncap"),
        ({"per_image": {}}, "damaged"),
        ({"per_image": {"bleu": [1] * 6}}, "damaged"),
        ({"image_ids": [1]}, "damaged"),
    ],
)
def test_a_damaged_score_file_is_named(job, change, message):
    arguments, _ = job
    path = arguments["output"]
    score(**arguments, scorer="fast")
    write_json(path, json.loads(path.read_text()) | change)
    with pytest.raises(InputError, match=rf"output\.json.*{message}"):
        ScoreRecord.load(path)
