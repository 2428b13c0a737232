"""Small files that claim to be vast, and photos that are."""

import cProfile
import json
import pstats
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy
from click.testing import CliRunner
from PIL import Image
from safetensors.numpy import save_file
from shared_data import ROOT

from attncap.cli import main
from attncap.config.files import read_config
from attncap.data import images, photos
from attncap.data.image_files import find_images
from attncap.errors import ConfigError, InputError
from attncap.features.network import Network
from attncap.inference.captioner import Captioner
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile

MERGES = [f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}" for n in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(["a0: &a0 {k: 1}", *MERGES]),
        "a: &a [*a]",
        f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 1000}]",
        "#" * 1_000_001,
        "a: " + "[" * 40 + "]" * 40,
    ],
    ids=["merges", "a loop", "a long text many times", "a long file", "deep"],
)
def test_a_config_that_stands_for_too_much_is_refused(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"a\.yaml: .*too large"):
        read_config(tmp_path / "a.yaml")


def test_ordinary_merges_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")
    assert read_config(tmp_path / "a.yaml")["b"] == {"x": "1", "y": "3"}


def member(**changes):
    features = {"kind": "grid", "network": "resnet18"}
    model = toy.recipe("transformer").model.model_dump() | changes
    return {"model": model, "shape": toy.SHAPE.model_dump(), "features": features}


def load(tmp_path, weights, **header):
    path, header = tmp_path / "m.safetensors", {"words": [], "members": [member()]} | header
    tensors = {f"0.{name}": value for name, value in weights.items()}
    save_file(tensors, path, {"format_version": "1", "attncap": json.dumps(header)})
    return load_decoders(ModelFile.load(path), torch.device("cpu"), path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_size": 2000}, "far larger"),
        ({"decoder_layers": 1000}, "far larger"),
        ({"inner_size": 10**15}, "do not fit"),
        ({"inner_size": 10**30}, "do not fit"),
    ],
)
def test_a_network_larger_than_its_weights_is_not_built(changes, cause, tmp_path):
    weights = {name: own.numpy() for name, own in toy.model("transformer").state_dict().items()}
    assert load(tmp_path, weights)
    with pytest.raises(InputError, match=rf"m\.safetensors: .*{cause}"):
        load(tmp_path, weights, members=[member(**changes)])


def test_sizes_that_no_weight_vouches_for_have_limits(tmp_path):
    own = member()
    boxes = {"source": "fixed_boxes", "count": 10**9, "backbone": own["features"]}
    for cause, header in {
        "beam: .* 1000": {"decoding": {"beam": 10**6}},
        "max_length.* 10000": {"decoding": {"max_length": 10**6}},
        "count: .* 10000": {"members": [own | {"features": boxes}]},
        "at most 100 items": {"members": [own] * 101},
        "header is over the limit": {"words": ["a" * 16_000_000]},
    }.items():
        with pytest.raises(InputError, match=cause):
            load(tmp_path, {}, **header)


def test_large_photos_are_captioned_one_at_a_time(tmp_path, monkeypatch):
    for number in range(4):
        Image.new("RGB", (64, 64), (60 * number, 0, 200)).save(tmp_path / f"{number}.png")
    (tmp_path / "1.png").write_text("no picture")
    model = ROOT / "tests" / "release" / "v1" / "models" / "adaptive.seed1.safetensors"
    opened, held, load_image = [], [], images.load_image

    def counting(path):
        held.append(sum(image() is not None for image in opened))
        opened.append(weakref.ref(image := load_image(path)))
        return image

    monkeypatch.setattr(images, "load_image", counting)
    monkeypatch.setattr(photos, "PIXELS_AT_ONCE", 64 * 63)
    done = CliRunner().invoke(main, ["caption", str(model), str(tmp_path), "--json"])
    assert [row["image"][-5:] for row in json.loads(done.stdout)] == ["0.png", "2.png", "3.png"]
    monkeypatch.setattr(photos, "load_image", counting)
    assert len(Captioner(model)([tmp_path / "0.png"] * 3)) == 3
    assert held == [0] * 7


def test_threads_share_one_allowance_of_pixels(tmp_path, monkeypatch):
    Image.new("RGB", (10, 10)).save(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 250)
    pair = threading.Barrier(2, timeout=60)

    def work(_):
        pair.wait()
        held = len(images._shares_held)
        pair.wait()
        return held

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(images.use_image, [tmp_path / "a.png"] * 12, [work] * 12)) == {2}


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("a.png", (1, 70_000), "a side is longer"), ("a.webp", (10, 10), "limit of 99 pixels")],
)
def test_a_picture_that_would_take_more_than_its_pixels(name, size, cause, tmp_path, monkeypatch):
    monkeypatch.setitem(images._LOWER_LIMITS, "WEBP", 99)
    Image.new("RGB", size).save(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        images.load_image(tmp_path / name)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(90, 70), (20, 32), (32, 50), (7, 9)])
def test_a_picture_resized_in_strips_is_the_same(mode, shape, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    whole = torch.from_numpy(values).unsqueeze(0).permute(0, 3, 1, 2)
    whole = torch.nn.functional.interpolate(whole, (32, 32), mode=mode, antialias=True)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 400)
    network = SimpleNamespace(
        inputs=SimpleNamespace(side=32, resample=Image.Resampling[mode.upper()])
    )
    resized = Network.resize(network, Image.fromarray(values))
    assert np.array_equal(resized, whole[0].permute(1, 2, 0))


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK", "F"])
def test_a_picture_converted_in_strips_is_the_same(mode, tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (20, 8, 4), dtype=np.uint8)
    values[:6] = 0  # a strip's own brightest value must not set its scale
    values[0, 0] = 1
    path = tmp_path / ("a.png" if mode == "P" else "a.tif")  # a TIFF's palette has no alpha
    Image.fromarray(values).convert(mode).save(path)
    whole = images.load_image(path)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 8 * 3)
    assert np.array_equal(images.load_image(path), whole)


def test_finding_images_of_one_name_in_many_folders_takes_linear_work(tmp_path):
    def calls(count):
        names = [f"item{number}\\cover.png" for number in range(count)]
        for name in names:
            (path := tmp_path / str(count) / name.replace("\\", "/")).parent.mkdir(parents=True)
            Image.new("1", (1, 1)).save(path)
        with cProfile.Profile() as profile:
            found = find_images(tmp_path / str(count), names)
        assert [image.file for image in found] == [name.replace("\\", "/") for name in names]
        return pstats.Stats(profile).total_calls

    calls(1)  # for the imports
    assert calls(200) < 5 * calls(50)
