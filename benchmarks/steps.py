"""Up-Down's training step at each preset's sizes, by the workflow's own trainer."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from workloads import (
    AS_THE_PEER,
    COCO_LENGTHS,
    CUT_LENGTHS,
    FLICKR8K_LENGTHS,
    MAX_LENGTH,
    REGIONS,
    WIDTH,
    WORDS,
    make_examples,
    recipe,
    write_regions,
)

from attncap.config.models import Shape
from attncap.data.vocabulary import Vocabulary
from attncap.models.building import build_model
from attncap.models.decoder import Decoder
from attncap.models.inputs import FeatureSource
from attncap.models.ops import plain_paths
from attncap.training.batches import ResidentSource, TrainingSet
from attncap.training.objectives import CrossEntropy, SelfCritical, training_reward
from attncap.training.static_step import StaticUpdater
from attncap.training.step import Updater


@dataclass(frozen=True)
class Row:
    preset: str
    steps: int  # in a round on a CPU
    lengths: dict[int, int]
    words: int = WORDS
    regions: int = REGIONS
    width: int = WIDTH
    variant: str = "updown"
    defaults: dict[str, Any] = field(default_factory=dict)


_ADAM = {"optimiser": "adam", "learning_rate": 5e-4, "validation": {"max_length": MAX_LENGTH}}
_AS_THE_PEER = {"model": AS_THE_PEER, "training": _ADAM}
ROWS = {
    "train": Row("paper", 2, CUT_LENGTHS, defaults=_AS_THE_PEER),
    "train_paper": Row("paper", 1, COCO_LENGTHS),
    "train_small": Row("small", 5, FLICKR8K_LENGTHS, words=2538),
    "train_tiny": Row("tiny", 40, dict.fromkeys(range(8, 13), 1), words=23, regions=14, width=512),
    "self_critical": Row("paper", 1, CUT_LENGTHS, variant="updown_scst", defaults=_AS_THE_PEER),
}


class Steps:
    def __init__(self, row: Row, folder: Path, device: torch.device) -> None:
        self.row, self.device = row, device
        self.recipe = recipe(row.variant, preset=row.preset, defaults=row.defaults)
        self.count, size = (
            20 if device.type == "cuda" else row.steps,
            self.recipe.training.batch_images,
        )
        self.batches = [range(n * size, (n + 1) * size) for n in range(self.count)]
        self.examples = make_examples(self.count * size, words=row.words, lengths=row.lengths)
        self.store = write_regions(folder / "steps.h5", len(self.examples), row.regions, row.width)

    def ours(self, precision: str, path: str) -> tuple[Callable[[], None], Decoder, Updater]:
        """`path` is "graph", "eager", or "plain" for an eager step without the fast paths."""
        settings = self.recipe.training.model_copy(update={"precision": precision})
        vocabulary = Vocabulary([f"w{rank}" for rank in range(self.row.words)])
        shape = Shape(vocabulary=len(vocabulary), width=self.row.width)
        model = build_model(self.recipe.model, shape).to(self.device)
        if settings.objective == "self_critical":
            objective = SelfCritical(model, settings, training_reward(self.examples, vocabulary))
        else:
            objective = CrossEntropy(model, settings)
        if path == "graph":
            updater = StaticUpdater(objective, settings, self.device, required=True)
        else:
            updater = Updater(objective, settings, self.device)
        source = FeatureSource(self.store)
        if self.device.type == "cuda":
            source = ResidentSource(source, range(len(self.examples)), self.device)
        data = TrainingSet(self.examples, source, vocabulary, max(self.row.lengths))
        batches = [data[images] for images in self.batches]

        def train() -> None:
            with plain_paths() if path == "plain" else nullcontext():
                for batch in batches:
                    updater(batch, 1e-5)  # a larger rate would soon shorten the sampled captions

        return train, model, updater
