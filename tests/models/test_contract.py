"""What every variant in config.yaml owes the trainer and the search."""

from dataclasses import replace

import pytest
import torch
import toy

from attncap.config.training import DecodingSettings
from attncap.data.dataset import Dataset
from attncap.data.vocabulary import PAD, START, Vocabulary
from attncap.decoding import caption_images
from attncap.features.store import FeatureStore
from attncap.model_file import ModelFile
from attncap.models import Features
from attncap.models.inputs import FeatureSource
from attncap.models.loading import load_decoders
from attncap.models.machinery import Tokens
from attncap.search import beam_search
from attncap.stages.train import train
from attncap.training.loop import Trainer

pytestmark = pytest.mark.parametrize("variant", toy.VARIANTS)
BEAM = DecodingSettings(beam=3, max_length=8)


def test_a_sequence_equals_its_steps(variant):
    model, features = toy.model(variant), toy.features(2)
    targets = toy.targets([3, 6, 0, 1, 6, 4])
    output, tokens = toy.teacher_force(model, features, targets)
    whole = tokens.by_caption.spread(output.logits)

    memory = model.encode(features)
    state, words = model.start(memory, 3), torch.full((6,), START)
    for t in range(6):
        step, state = model(Tokens.step(words, 2), memory, state)
        real = targets[:, t] != PAD
        torch.testing.assert_close(step.logits[real], whole[real, t])
        words = targets[:, t]


def test_a_sequence_can_be_fed_in_two_parts(variant):
    model, features, ids = toy.model(variant), toy.features(2), toy.targets([5] * 4)
    memory = model.encode(features)
    whole, _ = model(Tokens.pack(ids, 2), memory, model.start(memory, 2))
    _, state = model(Tokens.pack(ids[:, :2], 2), memory, model.start(memory, 2))
    rest, _ = model(Tokens.pack(ids[:, 2:], 2), memory, state)
    torch.testing.assert_close(rest.logits, whole.logits[8:])


def test_attention_sums_to_one(variant):
    output, _ = toy.teacher_force(toy.model(variant), toy.features(2), toy.targets([3, 5]))
    assert output.attention.shape == (8, 6)
    total = output.attention.sum(1) + sum(output.extras.values())
    torch.testing.assert_close(total, torch.ones(8))


def test_a_caption_does_not_depend_on_its_batch(variant):
    model, features = toy.model(variant), toy.features(6)
    together = beam_search([model], [features], BEAM)
    for image, (expected,) in enumerate(together):
        one = features.map(lambda tensor, image=image: tensor[image : image + 1])
        ((alone,),) = beam_search([model], [one], BEAM)
        assert alone.ids == expected.ids
        assert alone.score == pytest.approx(expected.score, abs=1e-4)


def test_padded_regions_change_nothing(variant):
    if toy.recipe(variant).model.needs_grid:
        with pytest.raises(Exception, match="needs grid"):
            toy.experiment({"variants": {variant: {"features": "regions"}}})
        return
    model = toy.model(variant, shape=toy.SHAPE.model_copy(update={"grid": None}))
    full, targets = toy.features(2), toy.targets([4, 3, 2, 5])
    three = replace(full, values=full.values[:, :3])
    junk = torch.tensor([1e6, torch.nan]).view(1, 2, 1).expand(2, 2, toy.SHAPE.width)
    mask = (torch.arange(5) < 3).expand(2, 5)
    five = Features(torch.cat([three.values, junk], 1), mask, full.saliency)

    (expected, tokens), (found, _) = (toy.teacher_force(model, f, targets) for f in (three, five))
    torch.testing.assert_close(found.logits, expected.logits)
    assert not found.attention[:, 3:].any()
    likelihood = torch.zeros(len(tokens.ids))
    torch.testing.assert_close(
        model.penalties(found, tokens, likelihood), model.penalties(expected, tokens, likelihood)
    )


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
