"""Small models, features and data sets for tests."""

import numpy as np
import torch
import yaml
from shared_data import ROOT

from attncap.config.checking import merge
from attncap.config.experiment import load_experiment
from attncap.config.features import GridSettings, SaliencySettings
from attncap.config.models import Shape
from attncap.data.dataset import Dataset, Example
from attncap.data.vocabulary import END, FIRST_WORD, PAD
from attncap.features.store import ImageFeatures, write_shard
from attncap.models.building import build_model
from attncap.models.decoder import Features
from attncap.training.batches import Batch, Captions

SHAPE = Shape(vocabulary=12, width=10, grid=(2, 3), saliency_width=8)
SIZES = {
    "hidden_size": 16,
    "word_size": 6,
    "attention_size": 7,
    "project_to": 9,
    "heads": 2,
    "inner_size": 20,
    "dropout": 0,
    "input_dropout": 0,
}


def experiment(*overlays):
    base = yaml.safe_load((ROOT / "config.yaml").read_text())
    return load_experiment(merge(base, *overlays), ROOT / "workflow" / "presets")


VARIANTS = experiment().config.run


def recipe(variant, training=None, **model):
    """A variant as config.yaml defines it, at toy sizes."""
    defaults = {"model": SIZES | model, "training": training or {}, "self_critical": training or {}}
    return experiment({"defaults": defaults}).trained(variant).recipe


def model(variant, seed=0, shape=SHAPE, **settings):
    return build_model(recipe(variant, **settings).model, shape, seed).eval()


def features(images, seed=0, shape=SHAPE, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    slots = shape.grid[0] * shape.grid[1]
    return Features(
        torch.randn(images, slots, shape.width, generator=generator).to(dtype),
        saliency=torch.rand(images, 1, shape.saliency_width, generator=generator).to(dtype),
    )


def targets(lengths, seed=0, shape=SHAPE):
    """[captions, T] random words, each caption closed by END; a length of 0 is no caption."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(
        FIRST_WORD, shape.vocabulary, (len(lengths), max(lengths)), generator=generator
    )
    for row, length in zip(ids, lengths, strict=True):
        row[length:] = PAD
        row[max(0, length - 1) : length] = END
    return ids


def batch(inputs, ids):
    images = len(inputs.values)
    real = int((ids[:, 0] != PAD).sum())
    return Batch(inputs, Captions.pack(ids, images), tuple(range(images)), images, real)


def teacher_force(network, inputs, ids):
    tokens = Captions.pack(ids, len(inputs.values)).tokens
    memory = network.encode(inputs)
    return network(tokens, memory, network.start(memory, tokens.k))[0], tokens


SENTENCES = [
    "a red ball lies on grass",
    "two dogs run",
    "a blue boat sails on the lake",
    "the café is open",
]


def write_data(folder, train=12, val=4, test=4):
    """Images of four kinds, each with its sentence and features that give the kind away."""
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    examples = [
        Example(f"{n}.jpg", f"{n}.jpg", split, *[[SENTENCES[n % 4]] * (1 + n % 3)] * 2)
        for n, split in enumerate(splits)
    ]
    Dataset("custom", folder, examples).save(folder / "dataset.json")
    random = np.random.default_rng(0)
    kinds = random.normal(size=(4, 6, SHAPE.width))
    boxes = np.tile(np.float32([0, 0, 8, 8]), (6, 1))
    grids, maps = [], []
    for n, example in enumerate(examples):
        values = kinds[n % 4] + 0.05 * random.normal(size=kinds[0].shape)
        grids.append((example.id, ImageFeatures(values, boxes, 6, (8, 8), SHAPE.grid)))
        maps.append((example.id, ImageFeatures(random.random((1, 8)), boxes[:1], 1, (8, 8))))
    write_shard(folder / "grid" / "0.h5", GridSettings(), grids)
    write_shard(folder / "saliency" / "0.h5", SaliencySettings(), maps)
    return {"dataset": folder / "dataset.json", "features": [folder / "grid" / "0.h5"]}
