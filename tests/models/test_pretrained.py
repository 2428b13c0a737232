"""A plugin's family that holds a pretrained network starts from that network's weights."""

import pytest
import timm
import torch
import toy
import transformers
from torch import nn

from attncap.config.registry import FAMILIES, register
from attncap.errors import ConfigError, InputError
from attncap.models.adaptive import Adaptive, AdaptiveSettings
from attncap.models.building import build_model, load_decoders
from attncap.models.file import ModelFile
from attncap.models.ops import Linear
from attncap.models.word_layers import start_at_frequencies, with_words, word_embeddings
from attncap.stages.train import train
from attncap.util.digests import derive_seed

CPU = torch.device("cpu")
SIZES = {"hidden_size": 16, "word_size": 6, "attention_size": 7}


@pytest.fixture
def family(monkeypatch):
    """Registers adaptive attention with `extend(model, shape)` as the end of its constructor."""
    monkeypatch.setattr(FAMILIES, "entries", dict(FAMILIES.all()))

    def define(extend):
        class HolderSettings(AdaptiveSettings):
            family: str = "holder"

        @register(HolderSettings)
        class Holder(Adaptive):
            def __init__(self, settings, shape):
                super().__init__(settings, shape)
                extend(self, shape)

        return HolderSettings(**SIZES)

    return define


def trained(network):
    """No weight or statistic is at its default."""
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1)
    return network


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def from_transformers(folder):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 30}
    config = transformers.BertConfig(num_hidden_layers=1, **sizes)
    (original := trained(transformers.BertModel(config))).save_pretrained(folder)
    return original, lambda: transformers.BertModel.from_pretrained(folder)


def from_timm(folder):
    torch.save((original := trained(timm.create_model("test_resnet"))).state_dict(), folder / "w")
    return original, lambda: timm.create_model("test_resnet", checkpoint_path=folder / "w")


def from_a_state_dict(folder):
    def layers():
        return nn.Sequential(nn.LSTM(3, 4), nn.Linear(4, 2), nn.BatchNorm1d(2, affine=False))

    def load():
        (network := layers()).load_state_dict(original.state_dict())
        return network

    return (original := trained(layers())), load


def from_a_tensor(folder):
    original = nn.Embedding(5, 3)
    return original, lambda: nn.Embedding.from_pretrained(original.weight.detach().clone())


@pytest.mark.parametrize("source", [from_transformers, from_timm, from_a_state_dict, from_a_tensor])
def test_loaded_weights_stay_and_the_other_layers_start_as_without_them(source, family, tmp_path):
    original, load = source(tmp_path)

    def extend(model, shape):
        model.network, model.after = load(), Linear(4, 4)

    model = build_model(family(extend), toy.SHAPE, seed=3)
    assert_same(model.network.state_dict(), original.state_dict())
    plain = build_model(AdaptiveSettings(**SIZES), toy.SHAPE, seed=3).state_dict()
    assert_same({name: model.state_dict()[name] for name in plain}, plain)
    torch.manual_seed(derive_seed(3, "after"))
    assert_same(model.after.state_dict(), nn.Linear(4, 4).state_dict())


def test_weights_that_are_set_in_part_stay_even_if_a_parent_resets_them(family):
    class Adapter(nn.Sequential):
        def reset_parameters(self):
            for layer in self:
                nn.init.ones_(layer.weight)

    def extend(model, shape):
        model.embed.weight.data[5] = 7
        model.adapter = Adapter(nn.Linear(2, 2), nn.Linear(2, 2))
        nn.init.zeros_(model.adapter[1].weight)

    model = build_model(family(extend), toy.SHAPE)
    assert model.embed.weight[5].tolist() == [7] * 6
    assert [layer.weight.sum().item() for layer in model.adapter] == [4, 0]


@pytest.mark.parametrize("fits_any_vocabulary", [True, False])
def test_word_frequencies_and_vectors_do_not_overwrite_them(fits_any_vocabulary, family):
    size = 50 if fits_any_vocabulary else toy.SHAPE.vocabulary
    table, head = nn.Embedding(size, 6), nn.Linear(16, size)

    def extend(model, shape):
        for layer, original in (model.embed, table), (model.W_p, head):
            layer.load_state_dict(
                {k: v[: shape.vocabulary] for k, v in original.state_dict().items()}
            )

    model = build_model(settings := family(extend), toy.SHAPE)
    start_at_frequencies(model, settings, toy.SHAPE, torch.arange(12), 0)
    assert_same(model.W_p.bias, head.bias[:12])
    with pytest.raises(ConfigError, match="none to initialise"):
        word_embeddings(model, settings, toy.SHAPE)


def test_layers_with_another_random_start_still_get_frequencies_and_vectors(family):
    def extend(model, shape):
        model.embed = nn.Embedding(shape.vocabulary, 6, padding_idx=0)
        nn.init.xavier_uniform_(model.W_p.weight)

    model = build_model(settings := family(extend), toy.SHAPE)
    start_at_frequencies(model, settings, toy.SHAPE, torch.arange(12), 0)
    torch.testing.assert_close(model.W_p.bias.softmax(0), torch.arange(1, 13) / 78)
    assert word_embeddings(model, settings, toy.SHAPE) == [model.embed]


def test_a_frozen_part_of_a_large_network_survives_training_loading_and_new_words(family, tmp_path):
    def layers():
        return nn.Sequential(nn.Linear(10, 10), nn.BatchNorm1d(6), nn.Embedding(200_000, 10))

    original = trained(layers())

    def extend(model, shape):
        (network := layers()).load_state_dict(original.state_dict())
        model.W_a = nn.Sequential(model.W_a, network[1].requires_grad_(False))

    settings, path = family(extend), tmp_path / "model"
    recipe = toy.recipe("adaptive", {"epochs": 1, "min_steps": 0, "unigram_bias": True})
    recipe = recipe.model_copy(update={"model": settings})
    train(recipe=recipe, output=path, device="cpu", **toy.write_data(tmp_path))
    (model,) = load_decoders(with_words(ModelFile.load(path), ["zebra"]), CPU, path)
    assert_same(model.W_a[1].state_dict(), original[1].state_dict())

    file = ModelFile.load(path)
    (member,) = file.header.members
    huge = member.model_copy(update={"model": settings.model_copy(update={"hidden_size": 2000})})
    with pytest.raises(InputError, match="far larger"):
        load_decoders(
            ModelFile(file.header.model_copy(update={"members": [huge]}), file.weights), CPU, path
        )
