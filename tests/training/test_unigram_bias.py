from collections import Counter

import numpy as np
import pytest
import torch
import toy

from attncap.data.dataset import Dataset
from attncap.data.vocabulary import END, FIRST_WORD
from attncap.models.file import ModelFile
from attncap.models.show_attend_tell import ShowAttendTell
from attncap.models.word_layers import start_at_frequencies
from attncap.stages.train import train

STILL = {"epochs": 1, "learning_rate": 1e-12, "label_smoothing": 0.2}
OUTPUTS = {"soft": "L_o", "adaptive": "W_p", "updown_arnet_sentinel": "W_p", "transformer": "W_p"}


def fit(data, path, variant, unigram_bias, **options):
    recipe = toy.recipe(variant, STILL | {"unigram_bias": unigram_bias})
    train(recipe=recipe, output=path, device="cpu", **data, **options)
    return ModelFile.load(path)


@pytest.mark.parametrize("variant", OUTPUTS)
def test_the_output_starts_at_the_training_words_frequencies_and_nothing_else_moves(
    variant, tmp_path
):
    data, bias = toy.write_data(tmp_path, train=10), f"{OUTPUTS[variant]}.bias"
    plain, started = (fit(data, tmp_path / str(on), variant, on) for on in (False, True))
    captions = [c for e in Dataset.load(data["dataset"]).split("train") for c in e.tokenised]
    seen = Counter(" ".join(captions).split())
    counts = np.array([0] * FIRST_WORD + [seen[word] for word in started.header.words])
    counts[END] = len(captions)
    assert counts.sum() == seen.total() + len(captions)

    found = torch.tensor(started.weights[0][bias]).softmax(0).numpy()
    assert found == pytest.approx(0.8 * (counts + 1) / (counts + 1).sum() + 0.2 / len(counts), 1e-5)
    moved = [
        k for k, v in plain.weights[0].items() if np.abs(v - started.weights[0][k]).max() > 1e-6
    ]
    assert moved == [bias]


def test_a_model_that_goes_on_from_another_keeps_its_bias(tmp_path):
    data = toy.write_data(tmp_path)
    parent = fit(data, tmp_path / "parent", "soft", False)
    child = fit(data, tmp_path / "child", "soft", True, parent=tmp_path / "parent")
    assert child.weights[0]["L_o.bias"] == pytest.approx(parent.weights[0]["L_o.bias"], abs=1e-6)


def test_a_hidden_layer_as_wide_as_the_vocabulary_is_not_taken_for_the_output():
    settings = toy.recipe("soft", word_size=toy.SHAPE.vocabulary).model
    model = toy.model("soft", word_size=toy.SHAPE.vocabulary)
    before = model.L_h.bias.clone()
    start_at_frequencies(model, settings, toy.SHAPE, torch.arange(12), 0)
    assert torch.equal(model.L_h.bias, before)
    assert torch.allclose(model.L_o.bias.softmax(0), torch.arange(1, 13) / 78)


def test_a_family_without_an_output_bias_is_left_alone_and_the_log_says_so(caplog):
    settings = toy.recipe("soft").model
    model = ShowAttendTell(settings, toy.SHAPE)
    model.L_o.bias = None
    with caplog.at_level("INFO", "attncap"):
        start_at_frequencies(model, settings, toy.SHAPE, torch.arange(12), 0)
    assert "'show_attend_tell' has 0 output biases" in caplog.text
