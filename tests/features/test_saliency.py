import json

import numpy as np
import pytest
import torch
import transformers
from feature_samples import RED, example, extractor_for, picture, relative_error, write_dataset
from PIL import Image
from shared_data import real_data

from attncap.config.features import SaliencySettings
from attncap.errors import InputError
from attncap.features.hub import transformers_folder
from attncap.features.store import FeatureStore
from attncap.stages.features import extract


@pytest.mark.parametrize("image", [RED, picture(0, (56, 56))], ids=["red", "blobs"])
@torch.no_grad()
def test_the_map_is_the_class_tokens_last_attention(image):
    folder = transformers_folder("facebook/dinov2-small")
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(
        image.resize((56, 56)), do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    heads = model(**pixels, output_attentions=True).attentions[-1][0, :, 0, 1:]
    theirs = torch.nn.functional.interpolate(heads.mean(0).view(1, 1, 4, 4), 64, mode="bilinear")
    (ours,) = extractor_for(SaliencySettings(image_size=56, precision="fp32"))([image])
    assert relative_error(ours.values, (theirs / theirs.max()).view(1, 4096)) < 2e-3


def coco_mass_in_boxes():
    """The mean share of a map's mass that lies in the annotated boxes."""
    coco = real_data("coco")
    labels = json.loads((coco / "instances_sample.json").read_text())
    centres = (np.arange(64) + 0.5) / 64
    paths = [coco / "images" / photo["file_name"] for photo in labels["images"]]
    maps = [found.values[0] for found in extractor_for(SaliencySettings()).stream(paths, 1)]
    masks = []
    for photo in labels["images"]:
        x, y = centres * photo["width"], centres[:, None] * photo["height"]
        mask = np.zeros((64, 64), bool)
        for label in labels["annotations"]:
            if label["image_id"] == photo["id"]:
                left, top, width, height = label["bbox"]
                mask |= (left <= x) & (x < left + width) & (top <= y) & (y < top + height)
        masks.append(mask.ravel())
    bell = np.exp(-((centres - 0.5) ** 2) / (2 * 0.25**2))
    maps = np.array([*maps, np.outer(bell, bell).ravel()])
    mass = maps / maps.sum(1, keepdims=True) @ np.array(masks).T  # [maps, photos]
    others = mass[:-1][~np.eye(len(masks), dtype=bool)]
    return {"own": mass.diagonal().mean(), "shuffled": others.mean(), "gaussian": mass[-1].mean()}


def test_maps_of_real_photos_beat_shuffled_maps_and_a_centred_gaussian():
    mass = coco_mass_in_boxes()
    print(mass)
    assert mass["own"] > max(mass["shuffled"], mass["gaussian"]) + 0.03


def write_map(path, column):
    values = np.zeros((64, 64), np.uint8)
    values[:, column] = 200
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values / 1e4)
    else:
        Image.fromarray(values).save(path)


def import_maps(folder, examples):
    settings = SaliencySettings(source="folder", folder=folder / "maps")
    extract(settings, write_dataset(folder, examples), folder / "0.h5", 0, 1)
    return FeatureStore([folder / "0.h5"])


def test_maps_are_matched_by_name_and_never_by_directory_order(tmp_path):
    examples = [
        example(9, "a.jpg"),
        example("z/dog.jpg"),
        example(10, "b.jpg"),
        example("y/dog.jpg"),
        example(5, "val2014/COCO_val2014_000000000005.jpg"),
    ]
    names = ["9.png", "z/dog.png", "b.jpg.png", "y/dog.npy", "COCO_val2014_000000000005.PNG"]
    write_map(tmp_path / "maps" / "0_of_another_data_set.png", 60)
    (tmp_path / "maps" / "a.txt").write_text("notes")
    for column in (3, 0, 4, 2, 1):
        write_map(tmp_path / "maps" / names[column], column)
    store = import_maps(tmp_path, examples)
    for column, entry in enumerate(examples):
        found = store.get(entry.id)
        assert (found.values.argmax(), found.values.max()) == (column, 1)
        assert found.size == (120 + column, 80)


def test_missing_doubled_and_unusable_maps_are_named(tmp_path):
    examples = [example(1, "a.jpg"), example(2, "b.jpg"), example(3, "c.jpg")]
    write_map(tmp_path / "maps" / "b.png", 0)
    with pytest.raises(InputError, match=r"2 of 3 images: a\.jpg, c\.jpg"):
        import_maps(tmp_path, examples)
    np.save(tmp_path / "maps" / "a.npy", np.full((4, 4), -1.0))
    with pytest.raises(InputError, match=r"a\.npy.*0 or more"):
        import_maps(tmp_path, examples[:2])
    write_map(tmp_path / "maps" / "2.png", 0)
    with pytest.raises(InputError, match=r"both maps of b\.jpg"):
        import_maps(tmp_path, examples[:2])
