import itertools
import math

import numpy as np
import pytest
import torch
import toy

from attncap.config.training import DecodingSettings, TrainingSettings
from attncap.data.dataset import Dataset, Example
from attncap.data.vocabulary import END, PAD, UNKNOWN, Vocabulary
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.stages.__main__ import main
from attncap.stages.train import train
from attncap.training import loop
from attncap.training.batches import TrainingSet, epoch_order, load_batches
from attncap.training.distributed import ProcessGroup
from attncap.training.optimisation import learning_rate
from attncap.training.step import Updater
from attncap.training.validation import Validation

SETTINGS = {"epochs": 3, "batch_images": 2, "average_epochs": 1}


class Killed(BaseException):
    pass


@pytest.fixture
def data(tmp_path):
    return toy.write_data(tmp_path)


def fit(data, output, variant="updown", settings=SETTINGS, **options):
    recipe = toy.recipe(variant, settings, dropout=0.3, input_dropout=0.1)
    train(recipe=recipe, output=output, checkpoint_minutes=0, device="cpu", **data, **options)
    return ModelFile.load(output)


def kill_at_step(patch, step):
    calls, update = itertools.count(1), Updater.__call__

    def update_or_die(self, batch, rate):
        if next(calls) == step:
            raise Killed
        return update(self, batch, rate)

    patch.setattr(Updater, "__call__", update_or_die)
    return calls


def script_scores(patch, scores):
    """Makes validation give these scores, and returns the weights that each was given for."""
    scores, seen = iter(scores), []

    def validate(_, model):
        seen.append({name: value.numpy().copy() for name, value in model.state_dict().items()})
        return dict.fromkeys(["Bleu_4", "CIDEr", "perplexity"], next(scores))

    patch.setattr(Validation, "__call__", validate)
    return seen


@pytest.mark.parametrize("variant", ["hard", "updown_arnet_sentinel", "transformer", "updown_scst"])
def test_killed_in_mid_epoch_then_resumed(variant, data, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_BETWEEN_READINGS", 2)
    options = {}
    if variant == "updown_scst":
        options["parent"] = tmp_path / "parent"
        fit(data, options["parent"])
    unbroken = fit(data, tmp_path / "unbroken", variant, **options)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_step(patch, 10)
        fit(data, tmp_path / "broken", variant, **options)
    assert not (tmp_path / "broken").exists()

    calls = kill_at_step(monkeypatch, math.inf)
    resumed = fit(data, tmp_path / "broken", variant, **options)
    assert next(calls) - 1 == 18 - 8
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    losses = [[e["loss"] for e in run.header.training["epochs"]] for run in (resumed, unbroken)]
    assert losses[0] == losses[1]
    assert not list(tmp_path.glob("*.checkpoint"))


def test_the_best_epoch_survives_a_kill(data, tmp_path, monkeypatch):
    seen = script_scores(monkeypatch, [0.3, 0.1, 0.2])
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_step(patch, 13)
        fit(data, tmp_path / "model")
    model = fit(data, tmp_path / "model")
    assert (len(seen), model.header.training["best_epoch"]) == (3, 1)
    np.testing.assert_equal(model.weights[0], seen[0])


@pytest.mark.parametrize(
    ("scores", "kept"),
    [
        ([0.50, 0.49, 0.485], 3),
        ([0.50, 0.485, 0.47], 2),
        ([0.50, 0.47, 0.49], 3),
        ([0.5, 0.4, 0.4], 1),
    ],
)
def test_the_last_epoch_near_the_best_is_kept_across_a_kill(
    data, tmp_path, monkeypatch, scores, kept
):
    seen, settings = script_scores(monkeypatch, scores), SETTINGS | {"select_within": 2}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_step(patch, 14)
        fit(data, tmp_path / "model", settings=settings)
    model = fit(data, tmp_path / "model", settings=settings)
    assert model.header.training["best_epoch"] == kept
    np.testing.assert_equal(model.weights[0], seen[kept - 1])


def test_an_epoch_near_the_best_is_no_gain(data, tmp_path, monkeypatch):
    script_scores(monkeypatch, [0.50, 0.49, 0.49, 0.9])
    settings = SETTINGS | {"epochs": 50, "stop_after": 2, "select_within": 2}
    record = fit(data, tmp_path / "model", settings=settings).header.training
    assert (len(record["epochs"]), record["best_epoch"]) == (3, 3)


def test_a_checkpoint_of_other_settings_is_neither_used_nor_lost(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_step(patch, 8)
        fit(data, tmp_path / "model")
    other = SETTINGS | {"learning_rate": 0.01}
    after, fresh = (fit(data, tmp_path / name, settings=other) for name in ("model", "fresh"))
    np.testing.assert_equal(after.weights, fresh.weights)

    (checkpoint,) = tmp_path.glob("*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    with pytest.raises(InputError, match=r"checkpoint: the checkpoint is damaged"):
        fit(data, tmp_path / "model")


def test_the_kept_weights_are_the_moving_average(data, tmp_path, monkeypatch):
    steps, update = [], Updater.__call__

    def recorded(self, batch, rate):
        weight = self.objective.model.W_p.weight
        steps.extend([] if steps else [weight.detach().clone()])
        losses = update(self, batch, rate)
        steps.append(weight.detach().clone())
        return losses

    monkeypatch.setattr(Updater, "__call__", recorded)
    script_scores(monkeypatch, [0.1, 0.2, 0.3])
    model = fit(data, tmp_path / "model", settings=SETTINGS | {"average_epochs": 0.5})
    average = steps[0]
    for step, weight in enumerate(steps[1:], 1):
        average = average + (weight - average) / min(3, 1 + step / 5)
    np.testing.assert_allclose(model.weights[0]["W_p.weight"], average, atol=1e-6)
    assert not np.allclose(average, steps[-1], atol=1e-5)


def test_seeds_decide_the_weights(data, tmp_path):
    first, again, other = (fit(data, tmp_path / "model", seed=s).weights[0] for s in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["W_p.weight"], other["W_p.weight"])


def test_plateaus_cut_the_rate_and_then_stop_the_run(data, tmp_path, monkeypatch):
    script_scores(monkeypatch, [0.1, 0.3, 0.2, 0.2, 0.2, 0.2, 0.2, 0.9])
    plateau = {"schedule": "plateau", "plateau_epochs": 2, "stop_after": 5, "optimiser": "adamax"}
    settings = plateau | {"epochs": 50, "learning_rate": 0.016}
    record = fit(data, tmp_path / "model", settings=settings).header.training
    rates = [epoch["learning_rate"] for epoch in record["epochs"]]
    assert rates == pytest.approx([0.016] * 4 + [0.012] * 2 + [0.009])
    assert record["best_epoch"] == 2


def test_little_data_gets_more_epochs(data, tmp_path):
    record = fit(data, tmp_path / "model", settings=SETTINGS | {"min_steps": 25}).header.training
    assert len(record["epochs"]) == 5


def test_schedules():
    noam = TrainingSettings(schedule="inverse_sqrt", learning_rate=(512 * 20000) ** -0.5)
    for step in (1, 5000, 20000, 80000):
        vaswani = 512**-0.5 * min(step**-0.5, step * 20000**-1.5)
        assert learning_rate(noam, step, 10**5, 0) == pytest.approx(vaswani)
    cycle = TrainingSettings(schedule="one_cycle", learning_rate=2, warmup_share=0.2)
    rates = [learning_rate(cycle, step, 100, 0) for step in range(1, 101)]
    assert (rates[9], rates[19]) == (1, 2)
    assert rates[19:] == sorted(rates[19:], reverse=True)
    assert 0 < rates[-1] < 0.01


def test_a_nan_loss_names_its_cause_and_leaves_no_model(data, tmp_path, capsys):
    recipe = toy.recipe("transformer", {"learning_rate": 1e30, "batch_images": 2})
    status = main(
        [
            *("train.train", "--recipe", recipe.model_dump_json(), "--output", f"{tmp_path}/model"),
            *("--dataset", str(data["dataset"]), "--features", str(data["features"][0])),
            *("--checkpoint-minutes", "0"),
        ]
    )
    assert status == 1
    assert "turned nan in epoch 1" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("model*")] == ["model.status"]  # says it failed


def test_validation_captions_do_not_depend_on_the_references(data):
    examples = Dataset.load(data["dataset"]).split("val")
    changed = [Example(e.id, e.file, e.split, ["b b b a"], ["b b b a"]) for e in examples]
    source, vocabulary = FeatureSource(FeatureStore(data["features"])), Vocabulary("abcdefgh")
    model, group = toy.model("soft"), ProcessGroup(torch.device("cpu"))
    first, second = (
        Validation(split, source, vocabulary, DecodingSettings(), group)
        for split in (examples, changed)
    )
    assert first.captions(model) == second.captions(model)
    echoes = [
        Example(e.id, e.file, e.split, [caption], [caption])
        for e, caption in zip(examples, first.captions(model), strict=True)
    ]
    assert Validation(echoes, source, vocabulary, DecodingSettings(), group)(model)["ROUGE_L"] == 1
    assert second(model)["ROUGE_L"] < 1


def test_only_training_captions_make_the_vocabulary(data, tmp_path):
    stored = Dataset.load(data["dataset"])
    for example in stored.examples[12:]:
        example.tokenised[:] = example.references[:] = ["zebra zebra zebra zebra zebra"]
    stored.save(data["dataset"])
    words = fit(data, tmp_path / "model").header.words
    assert set(words) == set(" ".join(toy.SENTENCES).split())


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_hold_each_images_own_captions_and_features(data, workers):
    examples, store = Dataset.load(data["dataset"]).split("train"), FeatureStore(data["features"])
    vocabulary = Vocabulary(sorted(set(" ".join(toy.SENTENCES).split()) - {"dogs"}))
    batches = TrainingSet(examples, FeatureSource(store), vocabulary, max_length=6)
    seen = []
    for batch in load_batches(batches, epoch_order(12, 5, 1, 0), torch.device("cpu"), workers):
        targets = batch.captions.tokens.by_caption.pad(batch.captions.targets)
        for row, captions in enumerate(targets.unflatten(0, (len(batch.images), -1)).tolist()):
            example = examples[batch.images[row]]
            words = example.tokenised[0].split()
            expected = vocabulary.encode(words[:6]) + ([END] if len(words) <= 6 else [])
            real = [
                [word for word in caption if word != PAD] for caption in captions if any(caption)
            ]
            assert real == [expected] * len(example.tokenised)
            assert (UNKNOWN in expected) == ("dogs" in words)
            assert np.array_equal(batch.features.values[row], store.get(example.id).values)
        seen += batch.images
    assert sorted(seen) == list(range(12)) != seen
    assert epoch_order(12, 5, 1, 0) != epoch_order(12, 5, 1, 1)
