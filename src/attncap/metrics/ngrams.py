"""The references' n-grams as sorted arrays, against which whole batches of captions are matched.

An n-gram is packed into one integer. Four words would not fit, so pairs of words are numbered
first, and a 4-gram is two such numbers. That is exact for any vocabulary: nothing is hashed.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

_ORDERS = 4
_SIGMA = 6.0  # of CIDEr-D's penalty on a difference in length

_BITS = 30
_LOW = (1 << _BITS) - 1
_PAST_THE_END = np.iinfo(np.int64).max  # closes each table, so that every search lands inside it
_IMAGES_AT_ONCE = 4096  # bounds the memory that building takes


class _Items(NamedTuple):
    """Each sentence's distinct n-grams. A sentence has a vector of them for each n."""

    vector: np.ndarray  # 4 * sentence + n - 1
    number: np.ndarray  # the n-gram's place in the table; unseen ones lie beyond it
    counts: np.ndarray


def flatten(sentences: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """All tokens end to end, and each sentence's length."""
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    return np.fromiter(chain.from_iterable(sentences), np.int64, lengths.sum()), lengths


class NgramIndex:
    """Every image's references, with document frequencies counted once over all of them.

    Too few images to count over can give `word_idf`, by token id. An n-gram then weighs the sum of
    its words', and only captions whose n-grams are all among the references can be scored.
    """

    def __init__(
        self, references: Sequence[Sequence[Sequence[int]]], word_idf: np.ndarray | None = None
    ) -> None:
        self._references_of = np.fromiter(map(len, references), np.int64, len(references))
        if not len(references) or not self._references_of.all():
            raise ValueError("there must be at least one image, and a reference for each")
        blocks = [
            flatten(list(chain.from_iterable(references[start : start + _IMAGES_AT_ONCE])))
            for start in range(0, len(references), _IMAGES_AT_ONCE)
        ]
        self._pairs = _table(_pairs(tokens) for tokens, _ in blocks)
        self._grams = _table(self._ngrams(*block)[0] for block in blocks)
        self._bigrams = _bigrams(np.concatenate([lengths for _, lengths in blocks]))
        image_of = np.arange(len(references)).repeat(self._references_of)

        # An entry says that one reference of an image holds an n-gram, and how often.
        capacity = _ORDERS * sum(len(tokens) for tokens, _ in blocks)
        entries = np.empty(capacity + 1, np.int64)
        vectors, counts = np.empty((2, capacity), np.int32)
        frequency = np.zeros(len(self._grams), np.int64)
        spans, first, end = [], 0, 0
        for tokens, lengths in blocks:
            items = self._items(tokens, lengths)
            keys = image_of[first + items.vector // _ORDERS] << _BITS | items.number
            order = keys.argsort(kind="stable")
            spans.append(span := slice(end, end + len(keys)))
            entries[span], counts[span] = keys[order], items.counts[order]
            vectors[span] = items.vector[order] + _ORDERS * first
            np.add.at(frequency, _runs(entries[span])[0] & _LOW, 1)
            first, end = first + len(lengths), span.stop
        entries[end] = _PAST_THE_END
        self._entries, self._vectors, self._counts = entries[: end + 1], vectors[:end], counts[:end]
        self._idf = np.log(len(references) / np.maximum(frequency, 1))
        if word_idf is not None:
            self._idf[:-1] = self._sums_over_words(word_idf)
        squares = np.zeros(_ORDERS * len(image_of))
        for span in spans:
            np.add.at(squares, vectors[span], (counts[span] * self._idf[entries[span] & _LOW]) ** 2)
        self._inverse_norm = _inverse_root(squares)

    def cider(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """CIDEr-D of each caption, given as by `flatten`, against its image's references."""
        items = self._items(tokens, lengths)
        idf = self._idf.take(items.number, mode="clip")
        squares = np.bincount(items.vector, (items.counts * idf) ** 2, _ORDERS * len(images))
        item, entry = self._hits(images, items)
        ours, theirs, count = (
            items.vector[item],
            self._vectors.take(entry),
            self._counts.take(entry),
        )
        clipped = np.minimum(items.counts[item], count) * count * idf[item] ** 2
        cosine = clipped * _inverse_root(squares)[ours] * self._inverse_norm.take(theirs)
        caption = ours // _ORDERS
        gap = _bigrams(lengths)[caption] - self._bigrams.take(theirs // _ORDERS)
        total = np.bincount(caption, cosine * np.exp(gap * gap * (-0.5 / _SIGMA**2)), len(images))
        return total * (10 / _ORDERS) / self._references_of[images]

    def matches(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """BLEU's counts [N, 4]: an n-gram matches as often as any one reference holds it."""
        items = self._items(tokens, lengths)
        item, entry = self._hits(images, items)
        most = np.zeros(len(items.counts), self._counts.dtype)
        np.maximum.at(most, item, self._counts[entry])
        totals = np.bincount(items.vector, np.minimum(items.counts, most), _ORDERS * len(images))
        return totals.astype(np.int64).reshape(-1, _ORDERS)

    def _sums_over_words(self, values: np.ndarray) -> np.ndarray:
        """For each n-gram of the table, which is sorted by n."""
        pairs = values[self._pairs[:-1] >> _BITS] + values[self._pairs[:-1] & _LOW]
        starts = self._grams.searchsorted(np.arange(1, _ORDERS) << 2 * _BITS)
        highs = np.split(self._grams[:-1] >> _BITS & _LOW, starts)
        lows = np.split(self._grams[:-1] & _LOW, starts)
        trigrams, fourgrams = pairs[highs[2]] + values[lows[2]], pairs[highs[3]] + pairs[lows[3]]
        return np.concatenate([values[lows[0]], pairs[lows[1]], trigrams, fourgrams])

    def _ngrams(self, tokens: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every n-gram as an integer, with n - 1 in its top bits, and the sentence of each."""
        pairs = _numbers(self._pairs, _pairs(tokens))
        high = pairs << _BITS
        by_order = [tokens, pairs, high[:-1] | tokens[2:], high[:-2] | pairs[2:]]
        grams = np.concatenate([gram | n << 2 * _BITS for n, gram in enumerate(by_order)])
        sentence = np.arange(len(lengths)).repeat(lengths)
        begins = np.concatenate([sentence[: len(gram)] for gram in by_order])
        inside = begins == np.concatenate([sentence[n:] for n in range(_ORDERS)])
        return grams[inside], begins[inside]

    def _items(self, tokens: np.ndarray, lengths: np.ndarray) -> _Items:
        grams, sentence = self._ngrams(tokens, lengths)
        vector = _ORDERS * sentence + (grams >> 2 * _BITS)
        keys, counts = _tally(vector << _BITS | _numbers(self._grams, grams))
        return _Items(keys >> _BITS, keys & _LOW, counts)

    def _hits(self, images: np.ndarray, items: _Items) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of an item and an entry of its image for the same n-gram."""
        wanted = images[items.vector // _ORDERS] << _BITS | items.number
        order = wanted.argsort()  # searches in order stay in the processor's cache
        wanted = wanted[order]
        first = self._entries.searchsorted(wanted)
        (found,) = (self._entries[first] == wanted).nonzero()
        first = first[found]
        hits = self._entries.searchsorted(wanted[found], "right") - first
        item = order[found].repeat(hits)
        return item, np.arange(len(item)) + (first + hits - hits.cumsum()).repeat(hits)


def _pairs(tokens: np.ndarray) -> np.ndarray:
    if (tokens >> _BITS).any():
        raise ValueError(f"token ids must lie between 0 and {_LOW}")
    return tokens[:-1] << _BITS | tokens[1:]


def _bigrams(lengths: np.ndarray) -> np.ndarray:
    """The official CIDEr-D measures a sentence's length in bigrams."""
    return np.maximum(lengths - 1, 0)


def _inverse_root(squares: np.ndarray) -> np.ndarray:
    # A vector of zeros has no overlap either, so any finite value will do for it.
    return 1 / np.sqrt(np.maximum(squares, 1e-100))


def _runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their counts. `np.unique` would sort them again."""
    changes = np.ones(len(ordered) + 1, bool)
    changes[1:-1] = ordered[1:] != ordered[:-1]
    (edges,) = changes.nonzero()
    return ordered[edges[:-1]], edges[1:] - edges[:-1]


def _tally(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _runs(np.sort(keys))


def _table(blocks: Iterable[np.ndarray]) -> np.ndarray:
    return _tally(np.concatenate([*(_tally(keys)[0] for keys in blocks), [_PAST_THE_END]]))[0]


def _numbers(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's place in the table. Keys that it lacks get numbers of their own, past its end."""
    order = keys.argsort()
    distinct, counts = _runs(keys[order])
    places = table.searchsorted(distinct)
    fresh = np.arange(len(table), len(table) + len(distinct))
    numbers = np.empty_like(keys)
    numbers[order] = np.where(table[places] == distinct, places, fresh).repeat(counts)
    return numbers


class TextIndex(NgramIndex):
    """The same for references and captions that are space-separated tokens."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._words: dict[str, int] = {}
        super().__init__([_encode(texts, self._words) for texts in references])

    def flatten(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        if len(captions) != len(self._references_of):
            raise ValueError(f"{len(captions)} captions for {len(self._references_of)} images")
        return flatten(_encode(captions, dict(self._words)))


def _encode(texts: Sequence[str], words: dict[str, int]) -> list[list[int]]:
    return [[words.setdefault(word, len(words)) for word in text.split()] for text in texts]
