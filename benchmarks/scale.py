"""The input side of training, and how it grows with the data. Also the workflow's dry run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from timing import alternate, private_megabytes
from workloads import make_examples, recipe, write_regions

from attncap.config.files import workflow_folder
from attncap.data.dataset import Dataset
from attncap.models.file import ModelFile

VALIDATION_IMAGES = 2


def train(images: int, device: str, preset: str = "small", epochs: int = 1) -> dict[str, Any]:
    """The train stage in a process of its own, on generated 36 x 2048 regions."""
    # A fixed vocabulary keeps the model the same at every size.
    defaults = {
        "training": {"epochs": epochs, "min_steps": 0},
        "vocabulary": {"min_count": 1, "size": 2500},
    }
    settings = recipe("updown", preset=preset, defaults=defaults)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        examples = make_examples(images) + make_examples(VALIDATION_IMAGES, "val", first=images)
        Dataset("benchmark", folder, examples).save(folder / "dataset.json")
        write_regions(folder / "0.h5", len(examples))
        command = [
            *(sys.executable, "-m", "attncap.stages", "train.train", "--device", device),
            *(
                "--recipe",
                settings.model_dump_json(),
                "--threads",
                str(min(4, os.cpu_count() or 1)),
            ),
            *("--dataset", "dataset.json", "--features", "0.h5", "--output", "model"),
        ]
        with subprocess.Popen(command, cwd=folder) as job:
            peak = 0.0
            while job.poll() is None:
                peak = max(peak, private_megabytes(job.pid))
                time.sleep(0.1)
        record = ModelFile.load(folder / "model").header.training
        waited = sum(epoch["waited_seconds"] for epoch in record["epochs"])
        return {
            "images": images,
            "features_mb": (folder / "0.h5").stat().st_size / 2**20,
            "epochs": epochs,
            "epoch_s": record["seconds"] / epochs,
            "share_waiting_for_data": waited / record["seconds"],
            "peak_private_mb": peak,
        }


def measure(device: str) -> dict[str, Any]:
    images = 2000 if device == "cuda" else 400
    # Equal numbers of steps, since cached kernels and the allocator's pools grow over the first
    # few hundred, whatever the data.
    small, large = train(images, device, epochs=10), train(10 * images, device)
    return {"runs": [small, large], "time_growth": large["epoch_s"] / small["epoch_s"]}


def dry_runs() -> dict[str, Any]:
    root = workflow_folder()
    snakemake = [
        sys.executable,
        "-m",
        "snakemake",
        "-n",
        "--cores",
        "all",
        "-s",
        root / "Snakefile",
    ]
    overlays = {"scenes": []}
    for name in ("flickr8k", "coco") if find_spec("detectron2") else ("flickr8k",):
        overlays[name] = ["--configfile", str(root / "workflow" / "experiments" / f"{name}.yaml")]
    with tempfile.TemporaryDirectory() as empty:

        def plan(arguments: list[str]) -> None:
            subprocess.run([*snakemake, *arguments], cwd=empty, check=True, capture_output=True)

        sides = {name: partial(plan, arguments) for name, arguments in overlays.items()}
        return alternate(sides, torch.device("cpu"), rounds=5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train one epoch on generated regions.")
    parser.add_argument("--images", type=int, default=113_287)
    parser.add_argument("--preset", default="tiny")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    print(json.dumps(train(**vars(parser.parse_args())), indent=1))
