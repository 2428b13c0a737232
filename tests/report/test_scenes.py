import json
import re

import numpy as np
import pytest
from PIL import Image

from attncap.config.data import SceneSettings
from attncap.data.scenes import COLOURS, load_truth
from attncap.errors import InputError
from attncap.metrics.fast import FastScorer
from attncap.stages.scenes import generate


def entries(folder):
    return json.loads((folder / "dataset_scenes.json").read_text())["images"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    generate(SceneSettings(train=120, val=10, test=20), folder)
    return folder


def painted(folder, name):
    """Each colour's pixels, found in the picture itself."""
    pixels = np.asarray(Image.open(folder / "images" / name)).astype(int)
    masks = {colour: np.abs(pixels - rgb).max(2) <= 10 for colour, rgb in COLOURS.items()}
    return {colour: np.nonzero(mask) for colour, mask in masks.items() if mask.sum() > 100}


def test_splits_have_the_sizes_asked_for(folder):
    splits = [entry["split"] for entry in entries(folder)]
    assert [splits.count(split) for split in ("train", "val", "test")] == [120, 10, 20]


def test_every_caption_is_true_of_the_pixels(folder):
    # How much of its box each kind of shape fills.
    fills = {"square": 1, "circle": 0.785, "cross": 0.556, "triangle": 0.5, "star": 0.384}
    pattern = r"[Aa] (\w+) (\w+) .*?(left|right|above|below)(?: of)? a (\w+) (\w+)\.$"
    truth = load_truth(folder / "truth.json")
    for entry in entries(folder):
        found, named = painted(folder, entry["filename"]), set()
        boxes = {shape.colour: np.array(shape.box) * 128 for shape in truth[entry["filename"]]}
        captions = {sentence["raw"] for sentence in entry["sentences"]}
        assert len(captions) == 5
        for caption in captions:
            colour, kind, relation, other, other_kind = re.search(pattern, caption).groups()
            (ys, xs), (other_ys, other_xs) = found[colour], found[other]
            gaps = {
                "left": other_xs.min() - xs.max(),
                "right": xs.min() - other_xs.max(),
                "above": other_ys.min() - ys.max(),
                "below": ys.min() - other_ys.max(),
            }
            assert gaps[relation] > 4, caption
            assert 7 <= len(caption.split()) <= 12
            named |= {(colour, kind), (other, other_kind)}
        assert len(named) == len(found) == len(boxes) in (2, 3)
        for colour, kind in named:
            (ys, xs), box = found[colour], boxes[colour]
            assert [xs.min(), ys.min(), xs.max(), ys.max()] == pytest.approx(box, abs=4)
            fill = len(xs) / (box[2] - box[0] - 1) ** 2
            assert min(fills, key=lambda name: abs(fills[name] - fill)) == kind


def test_other_pictures_references_score_low(folder):
    captions = [[" ".join(s["tokens"]) for s in entry["sentences"]] for entry in entries(folder)]
    scorer, held_out = FastScorer([c[1:] for c in captions]), [c[0] for c in captions]
    assert scorer.score(held_out).corpus["CIDEr"] > 3 * scorer.shuffled_cider(held_out)


def test_the_seed_alone_decides_a_test_picture(folder, tmp_path):
    generate(SceneSettings(train=2, val=1, test=1), tmp_path / "same")
    generate(SceneSettings(train=2, val=1, test=1, seed=1), tmp_path / "other")
    first, same, other = (
        (place / "images/test_00000.png").read_bytes()
        for place in (folder, tmp_path / "same", tmp_path / "other")
    )
    assert first == same != other


def test_another_file_is_not_taken_for_the_truth(folder):
    with pytest.raises(InputError, match=r"dataset_scenes\.json: not an attncap scenes truth"):
        load_truth(folder / "dataset_scenes.json")
