"""Saliency maps in their stored form."""

import numpy as np
from PIL import Image

from attncap.features.store import ImageFeatures

SIDE = 64


def map_features(saliency: np.ndarray, size: tuple[int, int]) -> ImageFeatures:
    """A map of any size as one slot: 64 x 64 values in row order, with a peak of 1."""
    picture = Image.fromarray(saliency.astype(np.float32))
    values = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    values = values / (values.max() or 1)
    return ImageFeatures.padded(values.reshape(1, -1), np.array([[0, 0, *size]]), 1, size)
