"""Times the `paper` preset's extractors from JPEG files to a shard.

The two CNNs and the detector have random weights, which take as long and need no download.
"""

import runpy
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import timm
import torch
from extraction import DISTINCT_PHOTOS, write_photos
from safetensors.torch import save_file
from timing import alternate
from workloads import experiment

from attncap.config.features import FeatureSettings
from attncap.features.extractor import build_extractor
from attncap.features.store import write_shard

DETECTORS = Path(__file__).parents[1] / "tests" / "tiny_detector.py"


def untrained(folder: Path) -> dict[str, dict[str, str]]:
    preset, features = experiment(preset="paper").features, {}
    if find_spec("detectron2"):
        features["regions"] = runpy.run_path(str(DETECTORS))["write_visual_genome"](folder)
    for name in ("vgg", "grid"):
        path = folder / f"{name}.safetensors"
        save_file(timm.create_model(preset[name].network).state_dict(), path)
        features[name] = {"weights": str(path)}
    return features


def rate(
    settings: FeatureSettings, folder: Path, device: torch.device, threads: int
) -> dict[str, Any]:
    extractor = build_extractor(settings, device)
    images = (4 * threads if device.type == "cuda" else 1) * extractor.batch_size
    paths = [folder / f"{number % DISTINCT_PHOTOS}.jpg" for number in range(images)]

    def stage() -> None:
        write_shard(folder / "0.h5", settings, enumerate(extractor.stream(paths, threads)), images)

    (timing,) = alternate({"stage": stage}, device, rounds=3, per=images).values()
    rates = {"images": images, "images_per_second": 1 / timing["median_s"]}
    return {"features": settings.describe(), "threads": threads, **rates, **timing}


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        write_photos(folder := Path(name))
        features = untrained(folder)
        paper = experiment(preset="paper", features=features)
        threads = min(paper.compute.extraction_threads, torch.get_num_threads())
        return {
            name: rate(paper.features[name], folder, device, threads)
            for name in (*features, "saliency")
        }
