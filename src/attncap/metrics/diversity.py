"""How varied the captions are: the words used, the share that is new, and their length."""

import logging
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, Measured, Metric, System

log = logging.getLogger(__name__)


class DiversitySettings(MetricSettings):
    name: str = "diversity"


@register(DiversitySettings)
class Diversity(Metric):
    """An image's row holds its caption's length, whether it is new, and whether that is known."""

    columns: ClassVar = {
        "words_used": Column("Words used", scale=1, places=0),
        "novel": Column("Novel"),
        "length": Column("Length", scale=1, places=1, has_best=False),
    }

    @cached_property
    def _seen(self) -> set[str]:
        if not self.references.training:
            log.warning("The share of novel captions needs the training captions: give --training.")
        return set(_letters(self.references.training))

    def per_image(self, system: System) -> np.ndarray:
        known = bool(self._seen)
        return np.array(
            [
                (len(tokens.split()), known and bool(text) and text not in self._seen, known)
                for tokens, text in zip(system.tokens, _letters(system.written), strict=True)
            ],
            dtype=np.int64,
        )

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        words, novel, known = (counts @ rows).T
        # A resample repeats images, so it would always use fewer words: that has no interval.
        with np.errstate(invalid="ignore"):
            return np.column_stack([words * np.nan, novel / known, words / counts.sum(1)])

    def measure(self, systems: Sequence[System]) -> Sequence[Measured | None]:
        return [
            found
            and ({"words_used": len(set(" ".join(system.tokens).split())), **found[0]}, found[1])
            for system, found in zip(systems, super().measure(systems), strict=True)
        ]


def _letters(captions: Sequence[str]) -> list[str]:
    """Without case, spaces and punctuation, so that no tokeniser makes an old caption new."""
    folded = [caption.casefold() for caption in captions]
    characters = set("".join(folded))
    dropped = {ord(c): None for c in characters if unicodedata.category(c)[0] in "PZC"}
    return [caption.translate(dropped) for caption in folded]
