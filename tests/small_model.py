"""Tiny trained models that read a real network, and pictures that they tell apart."""

from shared_data import ROOT

from attncap.config.data import SceneSettings
from attncap.data.scenes import write_scenes

MODELS = ROOT / "tests" / "release" / "v1" / "models"
GRID_MODEL = MODELS / "adaptive.seed1.safetensors"
REGION_MODEL = MODELS / "mine.seed1.safetensors"


def scene_photos(folder):
    write_scenes(SceneSettings(train=1, val=1, test=4, image_size=64), folder)
    return sorted((folder / "images").glob("test_*"))
