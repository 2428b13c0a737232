import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import toy
from feature_samples import picture, relative_error, write_dataset
from safetensors.torch import load_file, save_file

import attncap
from attncap.cache.store import Store
from attncap.config.features import GridSettings
from attncap.config.training import FineTuningSettings
from attncap.data.dataset import Example
from attncap.errors import ConfigError
from attncap.features.cnn_stages import random_crops
from attncap.features.extractor import build_extractor
from attncap.models.file import ModelFile
from attncap.models.fine_tuned import FineTuned
from attncap.stages.decode import decode
from attncap.stages.features import extract
from attncap.stages.train import train
from attncap.training import loop
from attncap.training.step import Updater

VARIANTS = {
    "stored": {"follows": "soft", "fine_tune": {"stages": 2, "learning_rate": 1e-3}},
    "cropped": {"follows": "soft", "fine_tune": {"stages": 2, "learning_rate": 1e-3, "crop": 0.7}},
    "one_step": {
        "follows": "soft",
        "fine_tune": {"learning_rate": 1e-4},
        "training": {"epochs": 1, "batch_images": 8, "learning_rate": 0.01, "weight_decay": 0},
    },
    "by_default": {
        "follows": "soft",
        "fine_tune": {},
        "training": {"epochs": 1, "batch_images": 8},
    },
    "rewarded": {"follows": "stored"},
    "control": {"extends": "one_step", "fine_tune": {"stages": 0}},
}


def untrained_grid(folder, network, **options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model(network, **options)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):  # some start at zero
                layer.weight.data.uniform_(0.5, 1.5)
                layer.running_mean.normal_(std=0.1)
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"architecture": network, "model_args": options})
    )
    return {"kind": "grid", "network": str(folder), "image_size": 64, "precision": "fp32"}


@pytest.mark.parametrize(
    ("network", "options", "changes", "stages"),
    [
        ("test_resnet", {}, {}, 1),
        ("test_resnet", {}, {"image_size": 75}, 2),
        ("test_resnet", {}, {"image_size": 100, "pool_to": 3, "stride": 16}, 5),
        ("test_convnext", {}, {}, 1),
        ("test_efficientnet", {}, {}, 2),
        ("vgg11", {"mlp_ratio": 0.01}, {"image_size": 32}, 1),
    ],
)
@pytest.mark.parametrize("from_pixels", [False, True])
def test_the_two_halves_give_the_grid(tmp_path, network, options, changes, stages, from_pixels):
    grid = untrained_grid(tmp_path, network, **options) | changes
    settings = GridSettings(
        source="frozen_stages", backbone=grid, tuned_stages=stages, from_pixels=from_pixels
    )
    (whole,), (half,) = (build_extractor(s)([picture(0)]) for s in (GridSettings(**grid), settings))
    layers = type(settings).implementation.remaining_layers(settings).eval()
    assert relative_error(layers(torch.from_numpy(half.values)[None])[0], whole.values) < 2e-3
    assert half.grid == whole.grid and (half.boxes == whole.boxes).all()


@pytest.mark.parametrize(
    ("network", "stages", "cause"),
    [("test_vit", 1, "no CNN of successive stages"), ("test_resnet", 6, "stages is 6, but .* 5")],
)
def test_a_network_that_cannot_be_cut_so_is_refused(tmp_path, network, stages, cause):
    grid = untrained_grid(tmp_path, network)
    with pytest.raises(ConfigError, match=cause):
        build_extractor(GridSettings(source="frozen_stages", backbone=grid, tuned_stages=stages))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"extends": "soft", "fine_tune": {}}, "needs `follows`"),
        ({"follows": "updown", "fine_tune": {}}, "needs a grid of the source timm, but updown"),
        ({"follows": "soft", "fine_tune": {"stage": 1}}, r"mine\.fine_tune\.stage: unknown"),
        ({"extends": "cropped", "fine_tune": {"stages": 0}}, "`crop` needs `stages` above 0"),
        ({"follows": "rewarded", "fine_tune": {"stages": 1}}, "the same `stages`"),
    ],
)
def test_impossible_variants_are_refused(entry, cause):
    with pytest.raises(ConfigError, match=cause):
        toy.experiment({"variants": VARIANTS | {"mine": entry}, "run": ["mine"]})


def test_crops_stay_inside_the_image_and_keep_their_share_of_each_side():
    torch.manual_seed(0)
    ramp = (torch.arange(50) + 0.5).expand(200, 50, 50) / 50
    crops = random_crops(torch.stack([ramp, ramp.mT], 1), 0.6)
    for line in (crops[:, 0, 7], crops[:, 1, :, 7]):
        share = 50 * line[:, 1:-1].diff()  # constant and positive: no flip, and no border
        torch.testing.assert_close(share, share[:, :1].expand_as(share), atol=1e-3, rtol=0)
        assert 0.599 < share.min() < 0.62 and 0.98 < share.max() < 1.001
        assert line[:, 0].max() > 0.3 and line[:, -1].min() < 0.7


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine_tuning")
    splits = ["train"] * 8 + ["val"] * 2 + ["test"] * 3
    examples = [
        Example(n, f"{n}.png", split, *[[toy.SENTENCES[n % 4]]] * 2)
        for n, split in enumerate(splits)
    ]
    dataset = write_dataset(folder, examples)
    training = {"epochs": 2, "batch_images": 2, "precision": "fp32", "schedule": "constant"}
    defaults = {"training": training | {"average_epochs": 1}, "self_critical": training}
    experiment = toy.experiment(
        {
            "features": {"grid": untrained_grid(folder, "test_resnet")},
            "defaults": defaults | {"model": toy.SIZES},
            "variants": VARIANTS,
        }
    )

    def shards(name):
        features = experiment.trained(name).features
        if not (shard := folder / features / "0.h5").exists():
            extract(experiment.features[features], dataset, shard, 0, 1, device="cpu")
        return [shard]

    def fit(name, into=folder):
        variant, output = experiment.trained(name), into / f"{name}.safetensors"
        if not output.exists():
            inputs = {"features": shards(name), "parent": variant.parent and fit(variant.parent)}
            options = {"output": output, "device": "cpu", "checkpoint_minutes": 0}
            train(recipe=variant.recipe, dataset=dataset, **inputs, **options)
        return output

    def weights(name):
        return ModelFile.load(fit(name)).weights[0]

    pretrained = {name: w.numpy() for name, w in load_file(folder / "model.safetensors").items()}
    return SimpleNamespace(**locals())


@pytest.mark.parametrize("name", ["stored", "cropped"])
def test_the_frozen_stages_do_not_move_and_the_others_do(study, name):
    cnn = {key.split(".", 2)[2]: v for key, v in study.weights(name).items() if key[:4] == "cnn."}
    moved = {key for key, value in cnn.items() if (value != study.pretrained[key]).any()}
    last_two = {key for key in study.pretrained if key.startswith(("layer3", "layer4"))}
    assert moved == {key for key in last_two if key.endswith(("weight", "bias"))}
    # Stored, the frozen stages are no part of the model at all.
    everything = {key for key in study.pretrained if not key.startswith("fc.")}
    assert cnn.keys() == (everything if name == "cropped" else last_two)


def test_the_cnn_and_the_parents_decoder_each_move_at_their_own_rate(study):
    """Adam's first step is its rate."""
    before = {f"decoder.{name}": w for name, w in study.weights("soft").items()}
    before |= {f"cnn.tuned.{name}": w for name, w in study.pretrained.items()}
    steps = {name: np.abs(w - before[name]).max() for name, w in study.weights("one_step").items()}
    for part, rate in [("cnn.", 1e-4), ("decoder.", 0.01)]:
        largest = max(step for name, step in steps.items() if name.startswith(part))
        assert largest == pytest.approx(rate, rel=0.01)


def test_by_default_the_first_step_is_a_fixed_share_of_the_weights_size(study):
    tuned = study.weights("by_default")
    last = {name: v for name, v in study.pretrained.items() if "layer4" in name and v.ndim == 4}
    size = np.concatenate([weight.ravel() for weight in last.values()]).std()
    step = max(np.abs(tuned[f"cnn.tuned.{name}"] - weight).max() for name, weight in last.items())
    assert step == pytest.approx(0.015 * size, rel=0.02)


@pytest.mark.parametrize("scale", [0.1, 10])
def test_the_default_rate_follows_the_weights_and_a_given_one_does_not(study, scale):
    features = study.experiment.features[study.experiment.trained("by_default").features]

    def rates(factor):
        model = FineTuned(toy.model("soft"), features)
        for weight in model.cnn.parameters():
            weight.data *= factor
        for settings in (FineTuningSettings(), FineTuningSettings(learning_rate=1e-5)):
            model.unfreeze(settings, decoder_rate=1)
            yield model.cnn.tuned.rate_share

    assert list(rates(scale)) == pytest.approx([scale * next(rates(1)), 1e-5], rel=1e-5)


def test_with_no_stages_the_decoder_alone_takes_the_same_step(study):
    assert study.experiment.trained("control").features == "grid"
    losses = [
        ModelFile.load(study.fit(name)).header.training["epochs"][0]["loss"]
        for name in ("control", "one_step")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert study.weights("control").keys() == study.weights("soft").keys()


def test_a_stored_model_is_taken_with_the_shape_that_its_decoder_reads(study, tmp_path):
    inputs = {
        "features": study.shards("one_step"),
        "parent": study.fit("soft"),
        "store": Store(tmp_path),
    }
    recipe = study.experiment.trained("one_step").recipe
    for name in ("first", "again"):
        train(recipe=recipe, dataset=study.dataset, output=tmp_path / name, **inputs)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()


@pytest.mark.parametrize("name", ["stored", "cropped"])
def test_a_killed_run_resumes_to_the_same_weights(study, name, tmp_path, monkeypatch):
    unbroken, calls, update = study.weights(name), itertools.count(1), Updater.__call__

    def update_or_die(self, batch, rate):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return update(self, batch, rate)

    monkeypatch.setattr(loop, "STEPS_BETWEEN_READINGS", 2)
    monkeypatch.setattr(Updater, "__call__", update_or_die)
    with pytest.raises(KeyboardInterrupt):
        study.fit(name, tmp_path)
    np.testing.assert_equal(ModelFile.load(study.fit(name, tmp_path)).weights[0], unbroken)
    assert next(calls) == 10


@pytest.mark.parametrize("name", ["stored", "cropped", "rewarded"])
def test_the_model_file_captions_a_photo_with_its_tuned_weights(study, name, tmp_path):
    outputs = {key: tmp_path / key for key in ("captions", "run", "attention")}
    decode(model=study.fit(name), dataset=study.dataset, features=study.shards(name), **outputs)
    photos = [study.folder / "images" / f"{n}.png" for n in (10, 11, 12)]
    found = attncap.Captioner(study.fit(name), device="cpu").caption(photos, attention=True)
    stored = json.loads(outputs["captions"].read_text())
    assert [best.text for (best,) in found] == [row["caption"] for row in stored]
    assert found[0][0].attention.grid == (2, 2)

    file = ModelFile.load(study.fit(name))
    for key in [key for key in file.weights[0] if key.startswith("cnn.tuned.")]:
        file.weights[0][key] = study.pretrained[key.removeprefix("cnn.tuned.")]
    file.save(tmp_path / "untuned")
    ((untuned,),) = attncap.Captioner(tmp_path / "untuned", device="cpu").caption(photos[:1])
    assert untuned.score != pytest.approx(found[0][0].score, abs=1e-5)


def test_self_critical_training_leaves_a_tuned_cnn_as_it_is(study):
    parent, child = study.weights("stored"), study.weights("rewarded")
    assert {name.split(".")[0] for name in parent if (parent[name] != child[name]).any()} == {
        "decoder"
    }
