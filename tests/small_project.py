"""A project of coloured photos, whose extractor needs no network and counts its work."""

import json
import random

import numpy as np
from PIL import Image
from running import snakemake
from safetensors.numpy import load_file

from attncap.cache.code import Code
from attncap.config.checking import merge
from attncap.workflow.job import Job

PLUGIN = """
from pathlib import Path

import numpy as np

from attncap import register
from attncap.config.features import RegionSettings
from attncap.features.extractor import Extractor
from attncap.features.store import ImageFeatures


class ColourSettings(RegionSettings):
    source: str = "colours"
    weights: Path
    gain: float = 1

    def inputs(self):
        return [self.weights]


@register(ColourSettings)
class Colours(Extractor):
    def compute(self, batch):
        (image,) = batch
        with open("extracted.txt", "a") as file:
            file.write("x")
        halves = np.stack([half.mean((0, 1)) / 255 for half in np.split(image.pixels[0], 2)])
        values = self.settings.gain * halves @ np.load(self.settings.weights)
        boxes = np.array([[0, 0, 4, 2], [0, 2, 4, 4]])
        return [ImageFeatures.padded(values, boxes, 2, image.size)]
"""
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
SCORES = "results/custom/scores/soft.seed1.json"
SETTINGS = {
    "plugins": ["colours.py"],
    "dataset": {"images": "photos", "captions": "captions.csv"},
    "preset": "tiny",
    "features": {"colours": {"kind": "regions", "source": "colours", "weights": "weights.npy"}},
    "variants": {"soft": {"features": "colours", "training": {"epochs": 2}}},
    "defaults": {"model": {"hidden_size": 16, "project_to": 16}, "decoding": {"max_length": 6}},
    "run": ["soft"],
    "scorer": "fast",
    "compute": {"threads": 1, "device": "cpu"},
    "report": {"resamples": 50},
}


def plain_job(folder, stage="scenes.generate", **fields):
    """One that no plan made."""
    empty = {"wildcards": {}, "settings": {}, "inputs": {}, "outputs": {}, "code": Code.of()}
    return Job(rule="any", stage=stage, stem=folder / "jobs" / "any", **empty | fields)


class Project:
    def __init__(self, folder, photos=30):
        self.folder, self.settings, self.rows, self.random = folder, SETTINGS, [], random.Random(0)
        (folder / "photos").mkdir(parents=True)
        (folder / "colours.py").write_text(PLUGIN)
        self.write_weights()
        self.add_photos(photos)

    def write_weights(self):
        values = np.random.default_rng(self.random.randrange(2**30)).normal(size=(3, 8))
        np.save(self.folder / "weights.npy", values)

    def paint(self, name, colour):
        noise = np.random.default_rng(self.random.randrange(2**30)).integers(50, size=(4, 4, 3))
        Image.fromarray(np.uint8(noise + COLOURS[colour])).save(self.folder / "photos" / name)

    def add_photos(self, count):
        for number in range(len(self.rows), len(self.rows) + count):
            colour, split = list(COLOURS)[number % 3], ["test", "val", *["train"] * 3][number % 5]
            self.rows.append([f"{number}.bmp", f"a {colour} wall", split])
            self.paint(f"{number}.bmp", colour)
        self.write_captions()

    def write_captions(self):
        rows = [["image", "caption", "split"], *self.rows]
        (self.folder / "captions.csv").write_text("".join(",".join(row) + "\n" for row in rows))

    def row(self, split):
        return self.random.choice([row for row in self.rows if row[2] == split])

    def change(self, **settings):
        self.settings = merge(self.settings, settings)

    def move(self, name):
        self.folder = self.folder.rename(self.folder.with_name(name))

    def run(self, *arguments, target=SCORES, **options):
        """Returns the photos that were extracted, and the epochs that were trained."""
        (tally := self.folder / "extracted.txt").write_text("")
        self.output = snakemake(self.folder, self.settings, target, *arguments, **options)
        return len(tally.read_text()), self.output.count("validation BLEU-4")

    def results(self):
        scores = json.loads((self.folder / SCORES).read_text())
        model = load_file(self.folder / "work/custom/models/soft.seed1.safetensors")
        captions = (self.folder / "results/custom/captions/soft.seed1.json").read_text()
        losses = [epoch["loss"] for epoch in scores.pop("training")["epochs"]]
        return scores, losses, captions, {name: own.tobytes() for name, own in model.items()}
