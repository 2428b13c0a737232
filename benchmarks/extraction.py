"""Times the extract stage against the bare network, and with ten times the images."""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timing import alternate, private_megabytes

from attncap.config.features import GridSettings
from attncap.data.dataset import Dataset, Example
from attncap.features.extractor import build_extractor
from attncap.features.store import write_shard
from attncap.stages.features import extract, fetch
from attncap.util import runtime

SETTINGS = GridSettings()
PHOTO_SIZE = (640, 480)
DISTINCT_PHOTOS = 50


def write_photos(folder: Path) -> None:
    """Noise on smooth colours, in JPEG files of about the size of COCO's."""
    rng = np.random.default_rng(0)
    for number in range(DISTINCT_PHOTOS):
        colours = Image.fromarray(rng.integers(30, 226, (24, 32, 3), dtype=np.uint8))
        smooth = np.asarray(colours.resize(PHOTO_SIZE, Image.Resampling.BICUBIC))
        noisy = smooth + rng.normal(0, 14, (*PHOTO_SIZE[::-1], 1))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg", quality=90
        )


def steady_rates(folder: Path, device: str, threads: int) -> dict[str, float]:
    """Images a second from JPEG files to a shard, and for the same network on a ready tensor.

    They take many short turns, since a shared machine's speed drifts by more than their difference.
    """
    runtime.keep_freed_memory()
    place = runtime.choose_device(device)
    extractor = build_extractor(SETTINGS, place)
    network, side = extractor.networks[0], SETTINGS.image_size
    images = 12 * threads * extractor.batch_size
    paths = [folder / f"{number % DISTINCT_PHOTOS}.jpg" for number in range(images)]

    def stage() -> None:
        write_shard(folder / "0.h5", SETTINGS, enumerate(extractor.stream(paths, threads)), images)

    def bare(workers: int, size: int) -> Callable[[], None]:
        pixels = torch.randn(size, side, side, 3, device=place).permute(0, 3, 1, 2)

        def forward(_: int) -> None:
            torch.set_num_threads(threads // workers)
            with torch.inference_mode(), runtime.autocast(place, network.dtype):
                network.forward(pixels)

        pool = ThreadPoolExecutor(workers)
        return lambda: list(pool.map(forward, range(images // size)))

    # Either all threads share a larger batch, or each has one of its own.
    sides = {"stage": stage, "shared": bare(1, 4 * extractor.batch_size)}
    if place.type == "cpu":
        sides["apart"] = bare(threads, extractor.batch_size)
    times = alternate(sides, place, rounds=15, per=images)
    rates = {name: 1 / timing["median_s"] for name, timing in times.items()}
    return {"stage": rates.pop("stage"), "bare": max(rates.values())}


def run_stage(folder: Path, images: int, device: str, threads: int) -> dict[str, float]:
    """The whole stage, loading the network included. Importing the libraries is left out."""
    import timm  # noqa: F401

    examples = [Example(n, f"{n % DISTINCT_PHOTOS}.jpg", "train", [], []) for n in range(images)]
    Dataset("benchmark", folder, examples).save(folder / "dataset.json")

    def timed() -> float:
        start = time.perf_counter()
        extract(SETTINGS, folder / "dataset.json", folder / "0.h5", 0, 1, threads, device)
        return time.perf_counter() - start

    with ThreadPoolExecutor(1) as pool:
        job, peak = pool.submit(timed), 0.0
        while not job.done():
            peak = max(peak, private_megabytes(os.getpid()))
            time.sleep(0.05)
    return {"images": images, "seconds": job.result(), "peak_private_mb": peak}


def _in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(device: str | torch.device = "cpu", images: int | None = None) -> dict[str, Any]:
    """`images` is the size of the smaller run; the larger has ten times as many."""
    device = runtime.choose_device(str(device)).type
    threads = len(os.sched_getaffinity(0))
    images = images or (1500 if device == "cuda" else 80 * threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_photos(folder)
        fetch(SETTINGS, folder / "fetched.json")
        rates = _in_new_process(steady_rates, folder, device, threads)
        small, large = (
            _in_new_process(run_stage, folder, count, device, threads)
            for count in (images, 10 * images)
        )
    return {
        "features": SETTINGS.describe(),
        "device": device,
        "threads": threads,
        "bare_images_per_second": rates["bare"],
        "stage_images_per_second": rates["stage"],
        "share_of_bare": rates["stage"] / rates["bare"],
        "runs": [small, large],
        "time_growth": large["seconds"] / small["seconds"],
        "memory_growth": large["peak_private_mb"] / small["peak_private_mb"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "auto"])
    parser.add_argument("--images", type=int, help="the size of the smaller run")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
