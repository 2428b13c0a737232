"""CIDEr-D (Vedantam et al.), and its control against other images' references."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, Metric, References, System, by_image

_SHUFFLES = 10


class CiderSettings(MetricSettings):
    name: str = "cider"


@register(CiderSettings)
class Cider(Metric):
    columns: ClassVar = {"CIDEr": Column("CIDEr")}

    def per_image(self, system: System) -> np.ndarray:
        if not self.references.official:
            index = self.references.index
            return index.cider(np.arange(len(system.tokens)), *index.flatten(system.tokens))
        from pycocoevalcap.cider.cider import Cider

        return Cider().compute_score(*by_image(self.references, system))[1]


def shuffled_cider(references: References, captions: Sequence[str]) -> float | None:
    """The captions' mean CIDEr against other images' references. None for a single image."""
    flat, orders = references.index.flatten(captions), derangements(len(captions))
    scores = [references.index.cider(images, *flat) for images in orders]
    return float(np.mean(scores)) if len(captions) > 1 else None


def derangements(size: int) -> Iterator[np.ndarray]:
    """Fixed random permutations that leave nothing in its place."""
    random = np.random.RandomState(0)  # unlike Generator, the same stream in every NumPy release
    for _ in range(_SHUFFLES):
        ring = random.permutation(size)
        yield np.roll(ring, 1)[ring.argsort()]
