"""The references' n-grams as sorted arrays, against which whole batches of captions are matched.

An n-gram is a pair, (number of its first n - 1 words, last word), packed into one integer. That
is exact for any vocabulary: nothing is hashed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

ORDERS = 4
SIGMA = 6.0  # of CIDEr-D's penalty on a difference in length

_SHIFT = 32
_LOW = (1 << _SHIFT) - 1


@dataclass(frozen=True)
class _Order:
    """The n-grams of one length. One number past the last stands for every unseen n-gram."""

    grams: np.ndarray  # sorted pairs; an n-gram's number is its position here
    idf: np.ndarray  # by n-gram number
    entries: np.ndarray  # sorted (image, n-gram number) pairs, one for each reference that has it
    reference: np.ndarray  # by entry
    count: np.ndarray  # by entry
    inverse_norm: np.ndarray  # by reference


@dataclass(frozen=True)
class _Overlap:
    """A batch's distinct (caption, n-gram) items of one length, and the entries that they hit."""

    order: _Order
    caption: np.ndarray  # by item
    count: np.ndarray  # by item
    idf: np.ndarray  # by item
    item: np.ndarray  # by hit
    entry: np.ndarray  # by hit


def flatten(sentences: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """All tokens end to end, and each sentence's length."""
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    return np.fromiter(chain.from_iterable(sentences), np.int64, lengths.sum()), lengths


def _distinct(tokens: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For n = 1 to 4, each sentence's distinct n-grams as (sentence, prefix, last word, count).

    `prefix` is a position in the arrays of the order before; for single words it is the sentence.
    """
    if len(tokens) and not 0 <= tokens.min() <= tokens.max() <= _LOW:
        raise ValueError(f"token ids must lie between 0 and {_LOW}")
    sentence = np.arange(len(lengths))
    item = sentence.repeat(lengths)
    position = np.arange(len(tokens))
    end = lengths.cumsum().repeat(lengths)
    for _ in range(ORDERS):
        pairs, item, count = np.unique(
            item << _SHIFT | tokens[position], return_inverse=True, return_counts=True
        )
        prefix = pairs >> _SHIFT
        sentence = sentence[prefix]
        yield sentence, prefix, pairs & _LOW, count
        position += 1
        inside = position < end
        item, position, end = item[inside], position[inside], end[inside]


def _inverse_norm(sentence: np.ndarray, weight: np.ndarray, sentences: int) -> np.ndarray:
    # A vector of zeros has no overlap either, so any finite value will do for it.
    return np.maximum(np.bincount(sentence, weight * weight, sentences), 1e-100) ** -0.5


class NgramIndex:
    """Every image's references, with document frequencies counted once over all of them."""

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        self._references_of = np.fromiter(map(len, references), np.int64, len(references))
        if not len(references) or not self._references_of.all():
            raise ValueError("there must be at least one image, and a reference for each")
        tokens, lengths = flatten(list(chain.from_iterable(references)))
        # The official CIDEr-D measures length in bigrams.
        self._bigrams = np.maximum(lengths - 1, 0)
        image_of = np.arange(len(references)).repeat(self._references_of)
        self._orders: list[_Order] = []
        number = np.zeros(len(lengths), np.int64)
        for reference, prefix, word, count in _distinct(tokens, lengths):
            grams, number = np.unique(number[prefix] << _SHIFT | word, return_inverse=True)
            entries = image_of[reference] << _SHIFT | number
            by_entry = entries.argsort()
            entries = entries[by_entry]
            once_an_image = entries[np.diff(entries, prepend=-1) != 0] & _LOW
            frequency = np.bincount(once_an_image, minlength=len(grams) + 1)
            idf = np.log(len(references) / np.maximum(frequency, 1))
            self._orders.append(
                _Order(
                    np.append(grams, np.iinfo(np.int64).max),
                    idf,
                    entries,
                    reference[by_entry].astype(np.int32),
                    count[by_entry].astype(np.min_scalar_type(count.max(initial=0))),
                    _inverse_norm(reference, count * idf[number], len(lengths)),
                )
            )

    def cider(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """CIDEr-D of each caption, given as by `flatten`, against its image's references."""
        bigrams = np.maximum(lengths - 1, 0)
        total = np.zeros(len(images))
        for found in self._overlaps(images, tokens, lengths):
            caption, reference = found.caption[found.item], found.order.reference[found.entry]
            count, idf = found.order.count[found.entry], found.idf[found.item]
            clipped = np.minimum(found.count[found.item], count) * count * idf * idf
            gap = bigrams[caption] - self._bigrams[reference]
            penalty = np.exp(gap * gap * (-0.5 / SIGMA**2))
            terms = clipped * found.order.inverse_norm[reference] * penalty
            scale = _inverse_norm(found.caption, found.count * found.idf, len(images))
            total += np.bincount(caption, terms, len(images)) * scale
        return total * (10 / ORDERS) / self._references_of[images]

    def matches(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """BLEU's counts [N, 4]: an n-gram matches as often as any one reference holds it."""
        columns = []
        for found in self._overlaps(images, tokens, lengths):
            most = np.zeros_like(found.count)
            np.maximum.at(most, found.item, found.order.count[found.entry])
            columns.append(np.bincount(found.caption, np.minimum(found.count, most), len(images)))
        return np.column_stack(columns).astype(np.int64)

    def _overlaps(
        self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray
    ) -> Iterator[_Overlap]:
        number = np.zeros(len(images), np.int64)
        image_keys = images << _SHIFT
        for order, items in zip(self._orders, _distinct(tokens, lengths), strict=True):
            caption, prefix, word, count = items
            pairs = number[prefix] << _SHIFT | word
            number = order.grams.searchsorted(pairs)
            number[order.grams[number] != pairs] = len(order.grams) - 1
            wanted = image_keys[caption] | number
            first = order.entries.searchsorted(wanted)
            hits = order.entries.searchsorted(wanted, "right") - first
            item = np.arange(len(hits)).repeat(hits)
            entry = np.arange(len(item)) + (first + hits - hits.cumsum())[item]
            yield _Overlap(order, caption, count, order.idf[number], item, entry)
