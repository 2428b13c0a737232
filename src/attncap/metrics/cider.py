"""CIDEr-D (Vedantam et al.): the metric, its shuffled control, and the self-critical reward."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, Metric, References, System, by_image
from attncap.metrics.ngrams import NgramIndex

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


class CiderReward:
    """Rennie et al.'s reward: CIDEr-D on token ids, with the training set's document frequencies.

    `references[image][reference]` lists token ids. The caller includes the end token, here and in
    the captions, so that stopping in mid-phrase costs reward.
    """

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        self._index = NgramIndex(references)
        self._images = len(references)

    def __call__(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Score `tokens[n, :lengths[n]]` against the references of image number `images[n]`."""
        images, tokens, lengths = (np.asarray(a, np.int64) for a in (images, tokens, lengths))
        if tokens.ndim != 2 or not images.shape == lengths.shape == tokens.shape[:1]:
            raise ValueError("expected images [N], tokens [N, T] and lengths [N]")
        if ((images < 0) | (images >= self._images)).any():
            raise ValueError(f"image numbers must lie between 0 and {self._images - 1}")
        if ((lengths < 0) | (lengths > tokens.shape[1])).any():
            raise ValueError(f"lengths must lie between 0 and {tokens.shape[1]}")
        real = np.arange(tokens.shape[1]) < lengths[:, None]
        return self._index.cider(images, tokens[real], lengths)
