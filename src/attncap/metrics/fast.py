"""BLEU, ROUGE-L and CIDEr in process: pycocoevalcap's figures, without Java."""

from collections.abc import Iterator, Sequence

import numpy as np

from attncap.metrics.ngrams import NgramIndex, flatten
from attncap.metrics.statistics import ImageStatistics, Scores

_ROUGE_BETA = 1.2
_SHUFFLES = 10


class FastScorer:
    """Scores any number of systems against one set of references, all as space-separated tokens."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = references
        self._numbers: dict[str, int] = {}
        encoded = [[self._encode(text, self._numbers) for text in texts] for texts in references]
        self._lengths = [[len(reference) for reference in image] for image in encoded]
        self._index = NgramIndex(encoded)

    def score(self, captions: Sequence[str]) -> Scores:
        """Score one caption for each image, in the references' order."""
        tokens, lengths = self._flatten(captions)
        images = np.arange(len(captions))
        closest = [
            min((abs(option - length), option) for option in options)[1]
            for length, options in zip(lengths.tolist(), self._lengths, strict=True)
        ]
        statistics = ImageStatistics(
            bleu=np.column_stack([lengths, closest, self._index.matches(images, tokens, lengths)]),
            rouge=np.array(list(map(_rouge, captions, self._references))),
            cider=self._index.cider(images, tokens, lengths),
        )
        return Scores(statistics.corpus(), statistics)

    def shuffled_cider(self, captions: Sequence[str]) -> float | None:
        """CIDEr against other images' references: what the captions earn without the picture.

        None for one image alone, which has no others.
        """
        tokens, lengths = self._flatten(captions)
        if len(captions) < 2:
            return None
        orders = derangements(len(captions))
        return float(np.mean([self._index.cider(images, tokens, lengths) for images in orders]))

    def _flatten(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        if len(captions) != len(self._references):
            raise ValueError(f"{len(captions)} captions for {len(self._references)} images")
        numbers = dict(self._numbers)
        return flatten([self._encode(caption, numbers) for caption in captions])

    @staticmethod
    def _encode(text: str, numbers: dict[str, int]) -> list[int]:
        return [numbers.setdefault(word, len(numbers)) for word in text.split()]


def derangements(size: int) -> Iterator[np.ndarray]:
    """Fixed random permutations that leave nothing in its place."""
    random = np.random.RandomState(0)  # unlike Generator, the same stream in every NumPy release
    for _ in range(_SHUFFLES):
        ring = random.permutation(size)
        yield np.roll(ring, 1)[ring.argsort()]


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
