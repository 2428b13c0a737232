"""Minimum Bayes risk decoding: of many drawn captions, the one that most resembles the others."""

from collections.abc import Sequence

import numpy as np

from attncap.data.vocabulary import END
from attncap.metrics.ngrams import NgramIndex, flatten


def agreement(captions: Sequence[Sequence[int]]) -> np.ndarray:
    """Each caption's CIDEr-D with all of them as its references.

    Document frequencies from a batch would let one photo's caption depend on another's. But the
    vocabulary is ordered by frequency, so by Zipf's law a word's weight is the log of its rank.
    END counts as the commonest word, so that stopping in mid-phrase loses agreement.
    """
    tokens, lengths = flatten(captions)
    ranks = np.arange(tokens.max() + 1) - END
    index = NgramIndex([captions], word_idf=np.log(ranks.clip(1)))
    return index.cider(np.zeros(len(captions), np.int64), tokens, lengths)
