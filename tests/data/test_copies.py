"""No photo is on both sides of a split, whatever its name, size or encoding."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image

from attncap.config.data import DatasetSettings, SceneSettings
from attncap.config.training import DecodingSettings
from attncap.data import copies
from attncap.data.dataset import Dataset
from attncap.data.scenes import write_scenes
from attncap.errors import InputError
from attncap.models.file import ModelFile
from attncap.stages.data import prepare
from attncap.stages.package import package
from attncap.stages.train import train

WAYS = {
    "the same bytes": shutil.copy,
    "saved again": lambda photo, copy: Image.open(photo).save(copy, "JPEG", quality=40),
    "halved": lambda photo, copy: Image.open(photo).reduce(2).save(copy, "JPEG"),
    "squashed": lambda photo, copy: Image.open(photo).resize((224, 224)).save(copy, "WEBP"),
}


def landscape(seed):
    """With detail at every scale, as a photo has."""
    random = np.random.default_rng(seed)
    layers = (
        Image.fromarray(random.integers(256, size=(n, n, 3), dtype="u1")) for n in (4, 12, 40)
    )
    return Image.fromarray(np.uint8(np.mean([layer.resize((400, 300)) for layer in layers], 0)))


def groups(photos):
    return copies.copy_groups(photos, copies.as_rows(map(copies.fingerprint, photos)))


def prepared(folder, rows, start=None, name="custom"):
    header = ["image", "caption", "split"][: len(rows[0]) + 1]
    lines = [header, *([image, "a view", *split] for image, *split in rows)]
    (folder / "captions.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    output = folder / "dataset.json"
    prepare(DatasetSettings(name=name), folder / "captions.csv", folder, output, start=start)
    return {example.id: example.split for example in Dataset.load(output).examples}


@pytest.fixture
def folder(tmp_path):
    """Photos 0 to 11, each with a copy."""
    for number in range(12):
        landscape(number).save(photo := tmp_path / f"{number}.jpg", quality=95)
        list(WAYS.values())[number % len(WAYS)](photo, tmp_path / f"{number} copy.jpg")
    return tmp_path


def test_each_kind_of_copy_is_found(folder):
    photos = [folder / f"{number}{kind}.jpg" for number in range(12) for kind in ("", " copy")]
    assert groups(photos) == [[n, n + 1] for n in range(0, 24, 2)]


def test_other_photos_of_one_scene_and_plain_walls_are_no_copies(tmp_path):
    scene, visited = landscape(0), landscape(0)
    visited.paste("red", (40, 40, 60, 80))
    walls = [
        Image.new("RGB", (64 + n, 64), colour) for n, colour in enumerate(["red", "red", "blue"])
    ]
    pictures = [scene, visited, scene.crop((20, 15, 400, 300)), *walls]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    assert groups(sorted(tmp_path.iterdir())) == []


def test_generated_scenes_are_no_copies(tmp_path):
    write_scenes(SceneSettings(train=500, val=1, test=1, image_size=64), tmp_path)
    assert groups(sorted(tmp_path.rglob("*.png"))) == []


def test_the_index_finds_what_comparing_every_pair_does():
    random = np.random.default_rng(0)
    known, bits = (random.integers(2, size=(300, 256), dtype="u1") for _ in range(2))
    bits[::3] = known[::3] ^ (random.random((100, 256)) < 0.03)
    apart = (bits[:, None] != known).sum(2).min(1)
    found = copies.known_among(np.packbits(bits, 1), np.packbits(known, 1))
    assert found == set(np.flatnonzero(apart <= copies.MOST_BITS_APART)) == set(range(0, 300, 3))


def test_drawn_splits_keep_copies_together(folder):
    splits = prepared(folder, [[path.name] for path in folder.iterdir()])
    assert len(splits) == 24 and set(splits.values()) == {"train", "val", "test"}
    assert all(splits[f"{n}.jpg"] == splits[f"{n} copy.jpg"] for n in range(12))


@pytest.mark.parametrize(("name", "kept"), [("custom", False), ("flickr8k", True)])
def test_given_splits_lose_their_copies_unless_they_are_published(folder, caplog, name, kept):
    given = {f"{n}.jpg": ["test", "test", "val"][n] if n < 3 else "train" for n in range(8)}
    leaking = {"0 copy.jpg": "train", "1 copy.jpg": "val", "2 copy.jpg": "train"}
    harmless = {"3 copy.jpg": "train"}
    with caplog.at_level("INFO"):
        splits = prepared(folder, list((given | leaking | harmless).items()), name=name)
    assert splits == given | harmless | (leaking if kept else {})
    assert "3 copies of held-out photos: 0 copy.jpg (train) = 0.jpg (test)" in caplog.text
    assert len(json.loads((folder / "dataset.copies.json").read_text())["copies"]) == 4


def test_a_model_and_its_children_are_never_scored_on_what_it_learnt_from(folder, caplog):
    data = toy.write_data(folder / "first")
    first = Dataset.load(data["dataset"])
    learnt = copies.as_rows(copies.fingerprint(folder / f"{n}.jpg") for n in range(8))
    stored = json.loads(data["dataset"].read_text())
    stored["fingerprints"] = [
        learnt[n % 8].tobytes().hex() if e.split == "train" else "ff" * 32
        for n, e in enumerate(first.examples)
    ]
    data["dataset"].write_text(json.dumps(stored))
    recipe = toy.recipe("soft", {"epochs": 1})
    train(recipe=recipe, output=folder / "parent", device="cpu", **data)
    other = toy.write_data(folder / "second")
    train(recipe=recipe, output=folder / "child", parent=folder / "parent", device="cpu", **other)
    package([folder / "child"], DecodingSettings(), start := folder / "start")
    assert len(ModelFile.load(start).photos) == 8

    drawn = prepared(folder, [[f"{n} copy.jpg"] for n in range(12)], start)
    assert {n for n in range(12) if drawn[f"{n} copy.jpg"] != "train"} == {8, 9, 10, 11}
    given = {"0 copy.jpg": "test", "8.jpg": "test", "9.jpg": "val", "1.jpg": "train"}
    assert list(prepared(folder, list(given.items()), start)) == ["8.jpg", "9.jpg", "1.jpg"]
    assert "that the model of `from` was trained on: 0 copy.jpg" in caplog.text
    with pytest.raises(InputError, match="8 of them learnt by the model of `from`"):
        prepared(folder, [[f"{n}.jpg"] for n in range(9)], start)
