"""BLEU-1 to 4 (Papineni et al.), over the whole corpus as pycocoevalcap counts it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, Measured, Metric, System, by_image


class BleuSettings(MetricSettings):
    name: str = "bleu"


@register(BleuSettings)
class Bleu(Metric):
    columns: ClassVar = {f"Bleu_{n}": Column(f"B-{n}") for n in range(1, 5)}

    def per_image(self, system: System) -> np.ndarray:
        """[N, 6]: the length, the closest reference's length, and clipped 1- to 4-gram matches."""
        tokens, lengths = self.references.index.flatten(system.tokens)
        closest = [
            min((abs(size - length), size) for size in (len(text.split()) for text in texts))[1]
            for length, texts in zip(lengths.tolist(), self.references.tokens, strict=True)
        ]
        matches = self.references.index.matches(np.arange(len(lengths)), tokens, lengths)
        return np.column_stack([lengths, closest, matches])

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        tiny, small = 1e-15, 1e-9  # pycocoevalcap's guards against empty counts
        length, reference_length, matches = np.split(counts @ rows, [1, 2], axis=1)
        guesses = counts @ np.maximum(rows[:, :1] - np.arange(4), 0)
        products = np.cumprod((matches + tiny) / (guesses + small), axis=1)
        ratio = (length + tiny) / (reference_length + small)
        return products ** (1 / np.arange(1, 5)) * np.exp(np.minimum(1 - 1 / ratio, 0))

    def measure(self, systems: Sequence[System]) -> Sequence[Measured | None]:
        if not self.references.official:
            return super().measure(systems)
        from pycocoevalcap.bleu.bleu import Bleu

        found = (Bleu(4).compute_score(*by_image(self.references, s), verbose=0) for s in systems)
        return [
            (dict(zip(self.columns, scores, strict=True)), self.per_image(system))
            for (scores, _), system in zip(found, systems, strict=True)
        ]
