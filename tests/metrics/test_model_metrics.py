"""Perplexity and grounding."""

import json
import zipfile

import numpy as np
import pytest
import torch
import toy
from report_samples import grid_boxes
from shared_data import real_data

from attncap.data.dataset import Dataset, Example
from attncap.data.entities import Phrase, read_entities
from attncap.data.vocabulary import END, START, Vocabulary
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.inference.references import read_references
from attncap.metrics.grounding import Grounding, grounding_row, share_inside
from attncap.metrics.score_file import ScoreRecord
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.ops import Tokens
from attncap.stages.decode import decode
from attncap.stages.score import score
from attncap.stages.train import train


@pytest.mark.parametrize("members", [["updown"], ["hard", "transformer"]])
def test_the_likelihood_is_that_of_each_word_in_turn(members, tmp_path):
    data = toy.write_data(tmp_path)
    examples = Dataset.load(data["dataset"]).split("val")
    source, models = FeatureSource(FeatureStore(data["features"])), list(map(toy.model, members))
    vocabulary = Vocabulary(["a", "red", "ball", "two", "dogs", "run", "the", "is"])
    readings = read_references(models, [source] * len(models), examples, vocabulary)
    for example, reading in zip(examples, readings, strict=True):
        ids, each = vocabulary.encode(example.tokenised[0].split()), []
        for model in models:
            memory = model.encode(source.read([example.id]))
            state, steps = model.start(memory, 1), []
            for before, word in zip([START, *ids], [*ids, END], strict=True):
                output, state = model(Tokens.step(torch.tensor([before]), 1), memory, state)
                steps.append(output.logits.softmax(1)[0, word].item())
            each.append(steps)
        copies = len(example.tokenised)
        assert reading.nats == pytest.approx(-copies * np.log(np.mean(each, 0)).sum(), rel=1e-5)
        assert reading.tokens == copies * (len(ids) + 1)
        assert [weights.shape for weights in reading.attention] == [(len(ids), 6)] * copies


def test_the_share_inside_a_union_of_boxes_is_that_of_its_pixels():
    rng = np.random.default_rng(0)
    for _ in range(50):
        corners = np.sort(rng.permuted(np.tile(np.arange(21), (9, 2, 1)), axis=2)[..., :2])
        slots, boxes = np.split(corners.transpose(0, 2, 1).reshape(9, 4), [5])
        pixels = np.zeros((20, 20))
        for x1, y1, x2, y2 in boxes:
            pixels[y1:y2, x1:x2] = 1
        expected = [pixels[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in slots]
        assert share_inside(slots / 20, boxes / 20) == pytest.approx(expected)


def test_a_phrase_takes_its_best_word_and_is_set_against_the_others():
    left, corner = np.array([[0, 0, 0.5, 1]]), np.array([[0.5, 0.5, 1, 1]])
    phrases = [Phrase(0, slice(0, 2), "1", left), Phrase(0, slice(2, 3), "2", corner)]
    # Half of the second word's weight went to a sentinel.
    attention = np.array([[0.25] * 4, [0.4, 0.1, 0, 0], [0.1, 0.1, 0.2, 0.6]])
    row = grounding_row(phrases, [attention], grid_boxes(2, 2), regions=True)
    (scores,) = Grounding.scores(np.array([row]), np.ones((1, 1)))
    correctness, other = (0.8 + 0.6) / 2, (0.3 + 0.25) / 2
    assert scores == pytest.approx([correctness, (0.5 + 0.25) / 2, other, correctness - other, 1])


BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>200</ymax></bndbox>"
XML = (
    "<annotation><size><width>100</width><height>200</height></size>"
    f"<object><name>7</name><name>9</name>{BOX}</object><object><name>8</name></object></annotation>"
)


def write_entities(path, photos, sentences, xml=XML):
    with zipfile.ZipFile(path, "w") as archive:
        for photo in photos:
            archive.writestr(f"entities/Annotations/{photo}.xml", xml)
            archive.writestr(f"entities/Sentences/{photo}.txt", sentences)
    return path


@pytest.mark.parametrize("unpacked", [False, True])
def test_phrases_find_their_reference_and_words_by_the_text(unpacked, tmp_path):
    sentences = (
        "[/EN#7/people A man 's] [/EN#8/other hat] , and [/EN#9/clothing a T-shirt] .\n"
        "[/EN#7/people Someone] worded otherwise .\n"
    )
    path = write_entities(tmp_path / "annotations.zip", ["12"], sentences)
    if unpacked:
        zipfile.ZipFile(path).extractall(path := tmp_path / "folder")
    tokens = ["a dog", "a mans hat and a t shirt"]
    examples = [Example(n, f"{n}_ab.jpg", "test", tokens, tokens) for n in (12, 13)]
    (first, second), none = read_entities(path, examples)
    assert (first.reference, first.words, second.words, none) == (1, slice(0, 2), slice(4, 7), [])
    assert first.boxes.tolist() == second.boxes.tolist() == [[0, 0, 0.5, 1]]


def test_unusable_entities_are_named(tmp_path):
    examples = [Example(1, "1.jpg", "test", ["a"], ["a"])]
    (tmp_path / "text.zip").write_text("no archive")
    for path, message in {
        tmp_path / "absent.zip": "No such file",
        tmp_path / "text.zip": "not in the form",
        write_entities(tmp_path / "other.zip", ["2"], "a"): "no boxes for the captions",
        write_entities(tmp_path / "cut.zip", ["1"], "a", XML[:40]): "photo 1: not in the form",
    }.items():
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            read_entities(path, examples)


def test_uniform_attention_on_flickr8k_scores_the_boxes_area():
    entries = json.loads(real_data("flickr8k/dataset_flickr8k.json").read_bytes())["images"]
    texts = {
        e["filename"]: [" ".join(s["tokens"]) for s in e["sentences"]]
        for e in entries
        if e["split"] == "test"
    }
    examples = [Example(name, name, "test", refs, refs) for name, refs in texts.items()]
    found = read_entities(real_data("entities/annotations.zip"), examples)
    rows = [grounding_row(p, [np.ones((40, 49))] * 5, grid_boxes(7, 7), False) for p in found]
    (scores,) = Grounding.scores(np.array(rows), np.ones((1, 1000)))
    assert sum(map(len, found)) == pytest.approx(13_063, rel=0.04)
    assert scores[:4] == pytest.approx([0.311, 0.311, 0.306, 0], abs=0.006)


def test_both_reach_the_score_file_unless_the_model_is_self_critical(tmp_path):
    data = toy.write_data(tmp_path)
    entities = write_entities(tmp_path / "a.zip", range(20), "[/EN#7/animals Two dogs] run .")

    def scored(variant, **options):
        model, recipe = tmp_path / variant, toy.recipe(variant, {"epochs": 2})
        train(recipe=recipe, output=model, device="cpu", **data, **options)
        files = {name: tmp_path / name for name in ("captions", "run")}
        decode(
            model=model,
            attention=tmp_path / "seen",
            split="val",
            entities=entities,
            **data,
            **files,
        )
        score(
            data["dataset"],
            **files,
            output=tmp_path / "score",
            variant=variant,
            seed=1,
            split="val",
            scorer="fast",
        )
        return ScoreRecord.load(tmp_path / "score").scores, ModelFile.load(model).header.training

    scores, record = scored("updown")
    kept = record["epochs"][record["best_epoch"] - 1]["validation"]
    assert scores["perplexity"] == pytest.approx(kept["perplexity"], rel=1e-4)
    assert (scores["grounding"], scores["grounding_uniform"]) == pytest.approx((0.5, 0.5), abs=1e-4)
    assert "region_recall" not in scores
    assert {"perplexity", "grounding"} & scored("updown_scst", parent=tmp_path / "updown")[
        0
    ].keys() == {"grounding"}
