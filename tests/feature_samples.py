"""Small pictures, data sets and extractors that the tests of features share."""

from functools import cache

import numpy as np
from PIL import Image

from attncap.config.features import GridSettings
from attncap.data.dataset import Dataset, Example

SMALL_GRID = GridSettings(network="resnet18.a1_in1k", image_size=128)
EXACT_GRID = GridSettings(network="resnet18.a1_in1k", image_size=128, precision="fp32")
RED = Image.new("RGB", (90, 60), (255, 0, 0))


def picture(seed, size=(120, 80)):
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)


def example(image_id, file=None):
    return Example(image_id, file or str(image_id), "train", ["a"], ["a"])


def write_dataset(folder, examples):
    for seed, entry in enumerate(examples):
        path = folder / "images" / entry.file
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed, (120 + seed, 80)).save(path)
    Dataset("sample", folder / "images", list(examples)).save(folder / "dataset.json")
    return folder / "dataset.json"


@cache
def _extractor(kind, text):
    from attncap.features.extractor import build_extractor

    return build_extractor(kind.model_validate_json(text), "cpu")


def extractor_for(settings):
    """Loaded once for all the tests of a process."""
    return _extractor(type(settings), settings.model_dump_json())


def relative_error(ours, theirs):
    ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
