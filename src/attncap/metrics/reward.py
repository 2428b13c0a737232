"""The reward of self-critical training (Rennie et al., "Self-critical Sequence Training")."""

from collections.abc import Sequence

import numpy as np

from attncap.metrics.ngrams import NgramIndex


class CiderReward:
    """CIDEr-D on token ids, with document frequencies from all the training references.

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
