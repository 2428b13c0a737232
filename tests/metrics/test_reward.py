import math
from collections import Counter

import numpy as np
import pytest

from attncap.metrics import ngrams
from attncap.metrics.cider import CiderReward


def cider_d(corpus, image, caption):
    """Vedantam et al., "CIDEr", written out: the definition of CIDEr-D."""

    def grams(sentence, n):
        return [tuple(sentence[i : i + n]) for i in range(len(sentence) - n + 1)]

    def vector(sentence, n):
        weights = {}
        for gram, count in Counter(grams(sentence, n)).items():
            images = sum(any(gram in grams(text, n) for text in texts) for texts in corpus)
            weights[gram] = count * math.log(len(corpus) / max(images, 1))
        return weights

    total = 0.0
    for n in range(1, 5):
        ours = vector(caption, n)
        for reference in corpus[image]:
            theirs = vector(reference, n)
            overlap = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
            if overlap:
                norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
                total += overlap / norms * math.exp(-((len(caption) - len(reference)) ** 2) / 72)
    return 10 * total / 4 / len(corpus[image])


@pytest.mark.parametrize("block", [3, 4096])
@pytest.mark.parametrize(
    "ids",
    [[0, 1, 2, 3, 4, 5], [0, 1, 65_536, 65_537, 2**30 - 1, 131_072], [9, 8, 7, 6, 5, 0]],
)
def test_rewards_equal_the_definition(ids, block, monkeypatch):
    monkeypatch.setattr(ngrams, "_IMAGES_AT_ONCE", block)
    rng = np.random.default_rng(block)
    corpus = [
        [rng.choice(ids[:4], rng.integers(1, 9)).tolist() for _ in range(rng.integers(1, 6))]
        for _ in range(8)
    ]
    # Images repeat, two words are in no reference, and the padding is junk.
    images, lengths = rng.integers(8, size=24), np.arange(24) % 12
    tokens = rng.choice(ids, (24, 11), p=[0.2, 0.2, 0.2, 0.2, 0.1, 0.1])
    tokens[-1] = ids[-1]
    expected = [
        cider_d(corpus, image, row[:length].tolist())
        for image, row, length in zip(images, tokens, lengths, strict=True)
    ]
    assert max(expected) > 0.5
    assert CiderReward(corpus)(images, tokens, lengths) == pytest.approx(expected, abs=1e-9)


def test_an_empty_batch():
    assert CiderReward([[[1, 0]]])(np.zeros(0), np.zeros((0, 5)), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    ("images", "tokens", "lengths", "cause"),
    [
        ([2], [[1, 0]], [2], "image numbers"),
        ([-1], [[1, 0]], [2], "image numbers"),
        ([0], [[1, 0]], [3], "lengths"),
        ([0], [[-1, 0]], [2], "token ids"),
        ([0, 1], [[1, 0]], [2], "expected"),
    ],
)
def test_a_batch_that_would_score_wrongly_is_refused(images, tokens, lengths, cause):
    with pytest.raises(ValueError, match=cause):
        CiderReward([[[1, 0]], [[2, 0]]])(images, tokens, lengths)


def test_an_image_without_references_is_refused():
    with pytest.raises(ValueError, match="a reference for each"):
        CiderReward([[[1, 0]], []])
