"""Means over words or captions, with intervals that treat the image as the unit."""

import math
from collections import defaultdict
from statistics import NormalDist

import numpy as np

from attncap.data.dataset import ImageId
from attncap.metrics.significance import image_counts


class Mean:
    """A mean whose terms are grouped by image, since images are what the bootstrap draws."""

    def __init__(self) -> None:
        self.by_image: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def add(self, image: ImageId, value: float) -> None:
        self.by_image[str(image)] += (value, 1)

    @property
    def count(self) -> int:
        return int(sum(count for _, count in self.by_image.values()))

    @property
    def value(self) -> float | None:
        total = sum(total for total, _ in self.by_image.values())
        return round(float(total) / self.count, 6) if self.count else None


def estimate(mean: Mean, resamples: int, minus: Mean | None = None) -> dict[str, float | None]:
    """A mean, or a difference of two on the same images, with its 95% bootstrap interval."""
    means = [mean] if minus is None else [mean, minus]
    if not all(each.count for each in means):
        return {"value": None, "low": None, "high": None}
    images = sorted({image for each in means for image in each.by_image})
    terms = np.array([[each.by_image.get(i, (0, 0)) for each in means] for i in images])
    signs = np.array([1, -1][: len(means)])
    sums = np.concatenate(
        [block @ terms.reshape(len(images), -1) for block in image_counts(len(images), resamples)]
    )
    sums = sums.reshape(resamples, -1, 2)
    sums = sums[sums[:, :, 1].all(1)]
    draws = list(sums[:, :, 0] / sums[:, :, 1] @ signs)
    value = round(float(signs @ np.divide(*terms.sum(0).T)), 6)
    if not draws or min(len(each.by_image) for each in means) < 2:
        return {"value": value, "low": None, "high": None}
    low, high = (np.percentile(draws, [2.5, 97.5]).round(6) + 0.0).tolist()  # no -0.0
    return {"value": value, "low": low, "high": high}


def proportion(mean: Mean) -> dict[str, float | None]:
    """A share with Wilson's 95% interval, which keeps a width at 0 and 1 as a bootstrap's does not.

    Each image counts as one trial, since seeds that see the same image are not independent.
    """
    share, trials = mean.value, len(mean.by_image)
    if share is None:
        return {"value": None, "low": None, "high": None}
    pull = NormalDist().inv_cdf(0.975) ** 2 / trials
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (round((share + pull / 2 + side) / (1 + pull), 6) for side in (-margin, margin))
    return {"value": share, "low": low + 0.0, "high": high}
