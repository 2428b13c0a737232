"""ROUGE-L (Lin), as pycocoevalcap computes it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, Metric, System, by_image

_ROUGE_BETA = 1.2


class RougeSettings(MetricSettings):
    name: str = "rouge"


@register(RougeSettings)
class Rouge(Metric):
    columns: ClassVar = {"ROUGE_L": Column("ROUGE-L")}

    def per_image(self, system: System) -> np.ndarray:
        if not self.references.official:
            return np.array(list(map(_rouge, system.tokens, self.references.tokens)))
        from pycocoevalcap.rouge.rouge import Rouge

        return Rouge().compute_score(*by_image(self.references, system))[1]


def _rouge(caption: str, references: Sequence[str]) -> float:
    words = caption.split(" ")  # as pycocoevalcap does here, though not for BLEU and CIDEr
    places: dict[str, int] = {}
    for position, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << position
    everywhere = (1 << len(words)) - 1
    precision = recall = 0.0
    for reference in references:
        # The longest common subsequence, with a row of the usual table held in one integer's bits.
        row, others = everywhere, reference.split(" ")
        for word in others:
            matched = row & places.get(word, 0)
            row = (row + matched | row - matched) & everywhere
        common = len(words) - row.bit_count()
        precision, recall = max(precision, common / len(words)), max(recall, common / len(others))
    if not precision:
        return 0.0
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)
