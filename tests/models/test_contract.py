"""What every variant in config.yaml owes the trainer and the search."""

import pytest
import torch
import toy

from attncap.config.training import DecodingSettings
from attncap.data.dataset import Dataset
from attncap.data.vocabulary import Vocabulary
from attncap.features.store import FeatureStore
from attncap.inference.decoding import caption_images
from attncap.inference.search import beam_search
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.ops import Tokens
from attncap.stages.train import train
from attncap.training.contract import CHECKS
from attncap.training.loop import Trainer

pytestmark = pytest.mark.parametrize("variant", toy.VARIANTS)
BEAM = DecodingSettings(beam=3, max_length=8)


@pytest.mark.parametrize("check", CHECKS)
def test_the_checks_that_users_run(variant, check):
    check(toy.recipe(variant, hidden_size=32, word_size=16, project_to=16).model)


def test_a_sequence_can_be_fed_in_two_parts(variant):
    model, features, ids = toy.model(variant), toy.features(2), toy.targets([5] * 4)
    memory = model.encode(features)
    whole, _ = model(Tokens.pack(ids, 2), memory, model.start(memory, 2))
    _, state = model(Tokens.pack(ids[:, :2], 2), memory, model.start(memory, 2))
    rest, _ = model(Tokens.pack(ids[:, 2:], 2), memory, state)
    torch.testing.assert_close(rest.logits, whole.logits[8:])


def test_it_overfits_and_captions_the_same_after_loading(variant, tmp_path, monkeypatch):
    data, maps = toy.write_data(tmp_path), [tmp_path / "saliency" / "0.h5"]
    trainers, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self: trainers.append(self) or run(self))

    def fit(name, settings, parent=None):
        recipe = toy.recipe(name, settings, hidden_size=32, word_size=16, project_to=16)
        saliency = maps if recipe.model.needs_saliency else None
        output = tmp_path / f"{name}.safetensors"
        train(recipe=recipe, output=output, saliency=saliency, parent=parent, **data)
        return output

    parent = toy.experiment().trained(variant).parent
    path = fit(parent or variant, {"epochs": 30, "batch_images": 4, "learning_rate": 0.02})
    if parent:
        path = fit(variant, {"epochs": 2}, path)

    file = ModelFile.load(path)
    source = FeatureSource(FeatureStore(data["features"]), FeatureStore(maps))
    examples = Dataset.load(data["dataset"]).split("train")
    ids, vocabulary = [e.id for e in examples], Vocabulary(file.header.words)
    in_memory = trainers[-1].model.cpu().eval()
    (loaded,) = load_decoders(file, torch.device("cpu"), path)

    captions = caption_images([loaded], [source], ids, vocabulary, BEAM)
    assert captions == [example.references[0] for example in examples]
    features = source.read(ids)
    assert beam_search([loaded], [features], BEAM) == beam_search([in_memory], [features], BEAM)
