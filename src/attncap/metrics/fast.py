"""BLEU, ROUGE-L and CIDEr in process: pycocoevalcap's scores, without Java."""

from collections.abc import Sequence

from attncap.metrics.bleu import BleuSettings
from attncap.metrics.cider import CiderSettings, shuffled_cider
from attncap.metrics.metric import References, System
from attncap.metrics.rouge import RougeSettings
from attncap.metrics.statistics import Scores, measure


class FastScorer:
    """Scores any number of systems against one set of references, all as space-separated tokens."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = References(references, references)

    def score(self, captions: Sequence[str]) -> Scores:
        metrics = [BleuSettings(), RougeSettings(), CiderSettings()]
        return measure(metrics, self._references, [System(captions, captions)])[0]

    def shuffled_cider(self, captions: Sequence[str]) -> float | None:
        return shuffled_cider(self._references, captions)
