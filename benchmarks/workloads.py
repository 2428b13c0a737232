"""Generated data at the papers' sizes, and attncap's side of each comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from attncap.config.checking import merge
from attncap.config.experiment import Experiment, load_experiment
from attncap.config.features import RegionSettings
from attncap.config.files import read_config, workflow_folder
from attncap.config.models import Shape
from attncap.config.training import DecodingSettings, Recipe
from attncap.data.dataset import Example
from attncap.data.vocabulary import END, FIRST_WORD, Vocabulary
from attncap.features.store import FeatureStore, ImageFeatures, write_shard
from attncap.inference.decoding import caption_images
from attncap.models.building import build_model
from attncap.models.decoder import Decoder
from attncap.models.inputs import FeatureSource
from attncap.models.ops import plain_paths

WORDS, REGIONS, WIDTH = 9487, 36, 2048
BATCH_IMAGES, CAPTIONS, BEAM, MAX_LENGTH = 20, 5, 5, 16
# COCO val2017's captions by their number of words, cut at 16 as the peer cuts them.
CUT_LENGTHS = dict(
    zip(range(7, 17), [210, 4039, 5559, 5347, 3806, 2494, 1456, 833, 464, 806], strict=True)
)


def _counts(shortest: int, counts: str) -> dict[int, int]:
    return dict(enumerate(map(int, counts.split()), shortest))


# The same and Flickr8k's training captions, cut at 30 as attncap cuts them.
COCO_LENGTHS = _counts(
    7, "210 4039 5559 5347 3806 2494 1456 833 464 277 172 111 69 44 33 24 22 12 14 7 2 3 2 14"
)
FLICKR8K_LENGTHS = _counts(
    2,
    "15 125 340 853 1949 2500 2918 3317 3311 3132 2772 2334 1864 1337 978 683 "
    "520 370 213 138 105 80 51 36 19 10 8 9 13",
)
VOCABULARY = Vocabulary([f"w{rank}" for rank in range(WORDS)])


def experiment(**overlay: Any) -> Experiment:
    root = workflow_folder()
    values = merge(read_config(root / "config.yaml"), overlay)
    return load_experiment(values, root / "workflow" / "presets")


def recipe(variant: str, **overlay: Any) -> Recipe:
    return experiment(**overlay).trained(variant).recipe


def make_examples(
    images: int,
    split: Any = "train",
    first: int = 0,
    words: int = WORDS,
    lengths: dict[int, int] = CUT_LENGTHS,
) -> list[Example]:
    """Captions of real lengths, whose words follow Zipf's law as real ones do."""
    random, counts = np.random.default_rng(first), np.array(list(lengths.values()))
    sizes = random.choice(list(lengths), images * CAPTIONS, p=counts / counts.sum())
    zipf = 1 / np.arange(1, words + 1)
    ranks = random.choice(words, sizes.sum(), p=zipf / zipf.sum())
    texts = [" ".join(f"w{rank}" for rank in ids) for ids in np.split(ranks, sizes.cumsum()[:-1])]
    grouped = (texts[start : start + CAPTIONS] for start in range(0, len(texts), CAPTIONS))
    return [Example(first + n, "", split, group, group) for n, group in enumerate(grouped)]


def write_regions(
    path: Path, images: int, regions: int = REGIONS, width: int = WIDTH
) -> FeatureStore:
    random, boxes = np.random.default_rng(0), np.zeros((regions, 4), np.float32)
    pool = random.normal(size=(64, regions, width)).clip(0).astype(np.float16)
    items = ((n, ImageFeatures(pool[n % 64], boxes, regions, (640, 480))) for n in range(images))
    write_shard(path, RegionSettings(source="imported", files=["generated.tsv"]), items, images)
    return FeatureStore([path])


def count_flops(work: Callable[[], object]) -> int:
    with plain_paths(), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


# The peer projects its regions to 1024.
AS_THE_PEER = {"project_to": 1024, "input_dropout": 0.5}


@dataclass(frozen=True)
class Ours:
    """The workflow's own decoder, with the `paper` preset."""

    store: FeatureStore
    device: torch.device

    def _model(self, variant: str) -> Decoder:
        settings = recipe(variant, preset="paper", defaults={"model": AS_THE_PEER})
        return build_model(settings.model, Shape(vocabulary=len(VOCABULARY), width=WIDTH)).to(
            self.device
        )

    def decoder(self, variant: str, images: int) -> tuple[Callable[[], None], Decoder]:
        model = self._model(variant).eval()
        # No caption ends early, so both sides run every step.
        model.get_parameter("W_p.bias").data[END] = -1e4
        settings = DecodingSettings(beam=BEAM, max_length=MAX_LENGTH)

        def decode() -> None:
            sources = [FeatureSource(self.store)]
            captions = caption_images([model], sources, range(images), VOCABULARY, settings)
            assert {len(caption.split()) for caption in captions} == {MAX_LENGTH}

        return decode, model


def word_numbers(caption: str) -> list[int]:
    """From 1, which leaves 0 for the peer's end token."""
    return [index - FIRST_WORD + 1 for index in VOCABULARY.encode(caption.split())]
