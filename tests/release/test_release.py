"""What earlier releases stored still opens whole."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
import yaml

import attncap
from attncap.config.data import SceneSettings
from attncap.config.report import ReportSettings
from attncap.config.training import Recipe
from attncap.data.attention import load_attention
from attncap.data.dataset import Dataset
from attncap.data.scenes import write_scenes
from attncap.features.store import FeatureStore
from attncap.metrics.score_file import ScoreRecord
from attncap.models.file import ModelFile
from attncap.stages import report, train
from attncap.stages.decode import decode

STORED = Path(__file__).parent / "v1"
SETTINGS = yaml.safe_load((STORED / "experiment.yaml").read_text())


def stored_captions(variant):
    return json.loads((STORED / "captions" / f"{variant}.seed1.json").read_text())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(SceneSettings(**SETTINGS["dataset"]["scenes"] | {"train": 1}), folder)
    return sorted((folder / "images").glob("test_*"))


@pytest.mark.parametrize("variant", SETTINGS["run"])
def test_a_model_gives_its_captions_from_stored_features(variant, tmp_path):
    outputs = {name: tmp_path / name for name in ("captions", "run", "attention")}
    model, shards = STORED / "models" / f"{variant}.seed1.safetensors", STORED.rglob("*.h5")
    decode(model=model, dataset=STORED / "dataset.json", features=list(shards), **outputs)
    assert json.loads(outputs["captions"].read_text()) == stored_captions(variant)
    run = json.loads(outputs["run"].read_text())
    scored = ScoreRecord.load(STORED / "scores" / f"{variant}.seed1.json")
    assert scored.signature.endswith("|".join(map(":".join, run["signature"].items())))
    assert run["training"].items() >= scored.training.items()
    if variant == "mine":
        files = outputs["attention"], STORED / "mine.seed1.npz"
        for new, old in zip(*map(load_attention, files), strict=True):
            assert (new.words, new.extras.keys()) == (old.words, {"sentinel", "saliency"})
            np.testing.assert_allclose(new.weights, old.weights, atol=2e-3)
            np.testing.assert_allclose(new.boxes, old.boxes, atol=1e-6)


@pytest.mark.parametrize("variant", SETTINGS["run"])
def test_a_model_gives_its_captions_and_their_scores_from_photos(variant, photos, monkeypatch):
    monkeypatch.setattr("attncap.util.runtime.has_bfloat16", lambda _: False)
    captioner = attncap.Captioner(STORED / "models" / f"{variant}.seed1.safetensors", device="cpu")
    found = [best for (best,) in captioner.caption(photos)]
    assert [best.text for best in found] == [row["caption"] for row in stored_captions(variant)]
    expected = json.loads((STORED / "log_probabilities.json").read_text())[variant]
    assert [best.score for best in found] == pytest.approx(expected, abs=2e-3)


def test_a_saliency_model_of_format_2_gives_its_captions_and_can_be_tuned(photos, monkeypatch):
    monkeypatch.setattr("attncap.util.runtime.has_bfloat16", lambda _: False)
    model = STORED.with_name("v2") / "updown_saliency.safetensors"
    found = attncap.Captioner(model, device="cpu").caption(photos)
    expected = json.loads(model.with_suffix(".json").read_text())
    assert [best.text for (best,) in found] == expected["captions"]
    assert [best.score for (best,) in found] == pytest.approx(expected["scores"], abs=2e-3)
    tuned = toy.experiment({"from": str(model)}).trained("tuned")
    assert tuned.recipe.model == ModelFile.load(model).header.members[0].model


def test_a_shard_and_a_data_set_open_whole():
    examples = Dataset.load(STORED / "dataset.json").examples
    assert [len(example.references) for example in examples] == [5] * 16
    store = FeatureStore([STORED / "features" / "regions" / "0.h5"])
    assert store.settings == toy.experiment(SETTINGS).features["regions"]
    last = store.get(examples[-1].id)
    assert (last.values.shape, last.boxes[4].tolist()) == ((5, 512), [32, 32, 64, 64])


def test_a_checkpoint_resumes_to_the_weights_of_the_unbroken_run(tmp_path, monkeypatch, caplog):
    checkpoint = shutil.copy(STORED / "killed.checkpoint", tmp_path / "checkpoint")
    monkeypatch.setattr(train.Training, "checkpoint", lambda *_: checkpoint)
    recipe = Recipe.model_validate_json((STORED / "recipe.json").read_text())
    data = {"dataset": STORED / "dataset.json", "features": [STORED / "features/grid/0.h5"]}
    with caplog.at_level("INFO"):
        train.train(recipe=recipe, output=tmp_path / "model", device="cpu", **data)
    assert "resuming at epoch 2" in caplog.text
    files = tmp_path / "model", STORED / "unbroken.safetensors"
    torch.testing.assert_close(*(ModelFile.load(f).weights for f in files), atol=2e-3, rtol=0)


def test_scores_and_claims_give_their_tables(tmp_path):
    scores = [STORED / "scores" / f"{variant}.seed1.json" for variant in SETTINGS["run"]]
    report.tables(scores, tmp_path, "scenes", ReportSettings(**SETTINGS["report"]))
    report.claims(STORED / "claims.json", tmp_path, tmp_path)
    for path in (STORED / "tables").iterdir():
        old, new = (
            csv.DictReader(p.read_text().splitlines()) for p in (path, tmp_path / path.name)
        )
        assert new.fieldnames[: len(old.fieldnames)] == old.fieldnames
        for old_row, new_row in zip(old, new, strict=True):
            assert old_row.items() <= new_row.items()
