"""A frozen language model as a decoder, against transformers' own forward pass."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny_networks
import torch
import toy
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from attncap.config.data import TokenSettings
from attncap.config.models import Shape
from attncap.config.training import DecodingSettings, Recipe
from attncap.data.attention import load_attention
from attncap.data.dataset import Example, load_captions
from attncap.data.tokeniser import training_tokens
from attncap.data.vocabulary import END, FIRST_WORD, START, Subwords, Vocabulary
from attncap.data.writing import written
from attncap.errors import ConfigError, InputError
from attncap.features.store import FeatureStore
from attncap.inference.search import beam_search
from attncap.models.building import build_model, load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.language_model import LanguageModelSettings
from attncap.models.ops import Tokens
from attncap.models.pretrained import vocabulary_of
from attncap.stages.decode import decode
from attncap.stages.train import train
from attncap.training import contract, loop
from attncap.training.objectives import training_reward

TRAINING = {"epochs": 3, "batch_images": 1, "learning_rate": 0.003, "clip_norm": 1}
TRAINING |= {"average_epochs": 0.2, "label_smoothing": 0.01, "select_within": 1000}


def settings_for(network):
    return LanguageModelSettings(network=network, hidden_size=16, inner_size=32, dropout=0, every=1)


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def settings(request, tmp_path_factory):
    return settings_for(tiny_networks.language_model(tmp_path_factory.mktemp("lm"), request.param))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return settings_for(
        tiny_networks.language_model(tmp_path_factory.mktemp("llama"), texts=toy.SENTENCES)
    )


def built(settings, noise=0):
    vocabulary = Subwords(settings.tokeniser())
    model = build_model(settings, Shape(vocabulary=len(vocabulary), width=10, grid=(2, 3)), 1)
    random = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += noise * torch.randn(parameter.shape, generator=random)
    return model.eval(), vocabulary


def test_before_training_its_probabilities_are_the_pretrained_models(settings):
    (model, vocabulary), texts = built(settings), ["two dogs run", "a café"]
    rows = [torch.tensor([*vocabulary.encode(text.split()), END]) for text in texts]
    targets = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    output, tokens = toy.teacher_force(model, toy.features(2), targets)
    found = tokens.by_caption.pad(output.logits.softmax(1))

    own = AutoTokenizer.from_pretrained(settings.network)
    network = AutoModelForCausalLM.from_pretrained(settings.network).eval()
    order = own.convert_tokens_to_ids([own.eos_token, *vocabulary.words])
    for text, ours in zip(texts, found, strict=True):
        ids = [own.bos_token_id, *own.encode(f" {text}", add_special_tokens=False)]
        expected = network(torch.tensor([ids])).logits[0].softmax(1)
        assert_close(ours[: len(ids), END:], expected[:, order])
        assert not ours[:, :END].any()


def test_its_beam_search_equals_one_without_the_cache(settings):
    (model, _), features, beam, limit = built(settings, noise=0.3), toy.features(2), 3, 5
    searched = beam_search([model], [features], DecodingSettings(beam=beam, max_length=limit))

    @torch.no_grad()
    def next_token(image, ids):
        memory = model.encode(features.map(lambda tensor: tensor[image : image + 1]))
        tokens = Tokens.pack(torch.tensor([[START, *ids]]), 1)
        return model(tokens, memory, model.start(memory, 1))[0].logits[-1].log_softmax(0).tolist()

    for image, (best,) in enumerate(searched):
        growing, ended = [(0.0, [])], []
        for length in range(limit):
            grown = [
                (score + log_p, [*ids, token])
                for score, ids in growing
                for token, log_p in enumerate(next_token(image, ids))
                if token >= (END if length else FIRST_WORD)
            ]
            kept = sorted(grown, reverse=True)[:beam]
            ended += [one for one in kept if one[1][-1] == END]
            growing = [one for one in kept if one[1][-1] != END]
        score, ids = max(ended + growing)
        assert (best.ids, best.score) == (ids, pytest.approx(score, abs=1e-4))
    assert searched[0][0].ids != searched[1][0].ids


@pytest.mark.parametrize("check", contract.CHECKS)
def test_it_keeps_the_contract(llama, check):
    check(llama)


@pytest.mark.parametrize(
    ("text", "tokens", "words"),
    [
        ("The dog's café (red)", {}, ["the", "dog's", "café", "(red)"]),
        ("A dog, wet.", {"case_and_punctuation": True}, ["A", "dog,", "wet."]),
        ("一只猫 a b", {"kind": "characters", "case_and_punctuation": True}, [*"一只猫a", "▁b"]),
    ],
)
def test_pieces_are_of_the_text_as_people_write_it_and_come_back_as_words(
    llama, text, tokens, words
):
    tokens, own = TokenSettings(**tokens), llama.tokeniser()
    vocabulary, given = Subwords(own, tokens), training_tokens(text, tokens).split()
    ids = vocabulary.encode(given)
    assert own.decode([n - FIRST_WORD for n in ids]).strip() == written(given, tokens)
    assert sum(vocabulary.sizes(given)) == len(ids) > len(given)
    assert vocabulary.decode([*ids, END]) == words
    assert [n for _, span in vocabulary.spans([*ids, END]) for n in ids[span]] == ids


def test_its_reward_is_that_of_the_same_words(llama):
    texts = ["a dog 's red ball", "two dogs run", "a blue boat"]
    examples = [Example(n, "", "train", [text], [text]) for n, text in enumerate(texts)]
    drawn = ["a dog 's ball", "dogs run", "a blue boat"]
    rewards = []
    for vocabulary in (Vocabulary(sorted({*" ".join(texts).split()})), Subwords(llama.tokeniser())):
        rows = [torch.tensor([*vocabulary.encode(text.split()), END]) for text in drawn]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).numpy()
        rewards.append(
            training_reward(examples, vocabulary)(np.arange(3), padded, (padded > 0).sum(1))
        )
    assert rewards[1] == pytest.approx(rewards[0]) and min(rewards[0]) > 1


@pytest.fixture(scope="module")
def trained(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = toy.write_data(folder, train=24)
    recipe = Recipe(model=llama, training=TRAINING | {"validation": {"max_length": 30, "beam": 1}})
    train(recipe=recipe, output=folder / "model.safetensors", **data)
    return recipe, data, folder / "model.safetensors"


def test_training_leaves_the_language_model_alone_and_out_of_every_file(
    trained, tmp_path, monkeypatch
):
    (recipe, data, unbroken), seen = trained, {}
    save = loop.save_checkpoint

    def save_and_die(path, updater, progress, *weights):
        save(path, updater, progress, *weights)
        seen.update(model=updater.objective.model, checkpoint=torch.load(path))
        if len(progress.epochs) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_die)
        train(recipe=recipe, output=tmp_path / "model.safetensors", checkpoint_minutes=0, **data)
    pretrained = AutoModelForCausalLM.from_pretrained(recipe.model.network)
    assert_close(seen["model"].lm.network.state_dict(), pretrained.state_dict(), atol=0, rtol=0)
    assert copy.deepcopy(seen["model"]).lm is seen["model"].lm

    train(recipe=recipe, output=tmp_path / "model.safetensors", **data)
    file = ModelFile.load(tmp_path / "model.safetensors")
    assert_close(file.weights, ModelFile.load(unbroken).weights, atol=0, rtol=0)
    record = file.header.training
    assert record["frozen_parameters"] == pretrained.num_parameters()
    for weights in (
        file.weights[0],
        *(seen["checkpoint"][k] for k in ("weights", "best", "average")),
    ):
        assert sum(np.prod(value.shape) for value in weights.values()) == record["parameters"]


def test_it_learns_and_attends_by_whole_word(trained, tmp_path):
    _, data, path = trained
    file = ModelFile.load(path)
    header = file.header.model_copy(update={"decoding": DecodingSettings(max_length=30)})
    replace(file, header=header).save(path := tmp_path / "model.safetensors")
    outputs = {name: tmp_path / name for name in ("captions", "run", "attention")}
    decode(model=path, **data, **outputs)
    assert [text for _, text in load_captions(outputs["captions"])] == toy.SENTENCES

    record, vocabulary = load_attention(outputs["attention"])[1], vocabulary_of(header)
    assert record.words == ["two", "dogs", "run"]
    (model,) = load_decoders(file, torch.device("cpu"), path)
    features = FeatureSource(FeatureStore(data["features"])).read([record.image_id])
    ids, first = vocabulary.encode(record.words), len(vocabulary.encode(["two"]))
    output, _ = toy.teacher_force(model, features, torch.tensor([[*ids, END]]))
    assert first > 1
    assert record.weights[0] == pytest.approx(output.attention[:first].mean(0).tolist(), abs=1e-3)


@pytest.mark.gpu
def test_on_a_gpu_its_step_is_captured_and_its_captions_are_the_cpus(trained, tmp_path):
    (recipe, data, _), path = trained, tmp_path / "model.safetensors"
    train(recipe=recipe, output=path, device="cuda", cuda_graphs="always", **data)
    file = ModelFile.load(path)
    features = FeatureSource(FeatureStore(data["features"])).read([f"{n}.jpg" for n in range(4)])
    for device in map(torch.device, ("cuda", "cpu")):
        models, moved = load_decoders(file, device, path), features.to(device)
        found = beam_search(models, [moved], DecodingSettings(max_length=30))
        words = (vocabulary_of(file.header).decode(best.ids) for (best,) in found)
        assert list(map(" ".join, words)) == toy.SENTENCES


@pytest.mark.parametrize("objective", ["cross_entropy", "self_critical"])
def test_training_goes_on_from_it(trained, tmp_path, objective):
    recipe, data, parent = trained
    changes = {"objective": objective, "epochs": 1, "epoch_images": 4, "learning_rate": 1e-3}
    recipe = recipe.model_copy(update={"training": recipe.training.model_copy(update=changes)})
    train(recipe=recipe, parent=parent, output=tmp_path / "child.safetensors", **data)
    before, after = map(ModelFile.load, (parent, tmp_path / "child.safetensors"))
    assert after.header.members == before.header.members
    moved = max(abs(after.weights[0][name] - old).max() for name, old in before.weights[0].items())
    assert 0 < moved < 5e-3  # four steps of Adam


def test_a_model_refuses_other_pretrained_weights(trained, tmp_path):
    recipe, _, path = trained
    file = ModelFile.load(path)
    shutil.copytree(recipe.model.network, tmp_path / "moved")
    member = file.header.members[0].model_copy(
        update={"model": settings_for(str(tmp_path / "moved"))}
    )
    file = replace(file, header=file.header.model_copy(update={"members": [member]}))
    load_decoders(file, torch.device("cpu"), path)
    tiny_networks.language_model(tmp_path / "moved", seed=1)
    with pytest.raises(InputError, match="moved are not those that this model was trained on"):
        load_decoders(file, torch.device("cpu"), path)


def test_a_network_that_mixes_tokens_in_other_ways_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="must be a stack of causal self-attention layers"):
        built(settings_for(tiny_networks.language_model(tmp_path, "lfm2")))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"extends": "lm", "word_vectors": {"source": "bert"}}, "word_vectors .* its own tokens"),
        ({"extends": "lm", "vocabulary": {"size": 10}}, "vocabulary .* its own tokens"),
        ({"ensemble": ["lm", "soft"]}, "vocabularies differ"),
    ],
)
def test_what_cannot_work_is_refused_at_planning(entry, cause):
    variants = {"lm": {"model": {"family": "language_model"}}, "mine": entry}
    with pytest.raises(ConfigError, match=cause):
        toy.experiment({"variants": variants, "run": ["mine"]})
