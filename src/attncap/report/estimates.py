"""Means over words or captions, with intervals over images and seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from attncap.data.dataset import ImageId
from attncap.metrics.significance import Runs, difference, image_counts

Item = TypeVar("Item")


def with_runs(
    items: Iterable[Item], image_of: Callable[[Item], ImageId]
) -> Iterator[tuple[int, Item]]:
    """Each item with the number of its run, given that a run has each image once."""
    seen: Counter[ImageId] = Counter()
    for item in items:
        yield seen[image_of(item)], item
        seen[image_of(item)] += 1


class Mean:
    """A mean over runs of each one's mean. Terms are grouped by image, as the bootstrap draws."""

    def __init__(self) -> None:
        self.terms: defaultdict[int, defaultdict[str, np.ndarray]]
        self.terms = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))

    def add(self, image: ImageId, value: float, run: int = 0) -> None:
        self.terms[run][str(image)] += (value, 1)

    @property
    def images(self) -> set[str]:
        return {image for by_image in self.terms.values() for image in by_image}

    @property
    def count(self) -> int:
        return int(sum(count for by_image in self.terms.values() for _, count in by_image.values()))

    @property
    def value(self) -> float | None:
        means = [np.divide(*np.sum([*by_image.values()], 0)) for by_image in self.terms.values()]
        return round(float(np.mean(means)), 6) if means else None

    def resampled(self, runs: list[int], images: list[str], resamples: int) -> Runs:
        terms = np.array([[self.terms[run].get(i, (0, 0)) for i in images] for run in runs])
        sums = np.concatenate([block @ terms for block in image_counts(len(images), resamples)], 1)
        scores = np.divide(*terms.sum(1).T)
        fallback = np.repeat(scores[:, None], resamples, 1)  # for a resample with nothing to count
        return Runs(
            scores, np.divide(sums[..., 0], sums[..., 1], out=fallback, where=sums[..., 1] > 0)
        )


def estimate(
    mean: Mean, resamples: int, minus: Mean | None = None, same_runs: bool = True
) -> dict[str, float | None]:
    """A mean, or a difference of two on the same images, with its 95% interval and its seeds."""
    means = [mean] if minus is None else [mean, minus]
    runs = [sorted(each.terms) for each in means]
    if same_runs:
        runs = [sorted(set(runs[0]) & set(runs[-1]))] * len(means)
    if not all(runs):
        return {"value": None, "low": None, "high": None}
    images = sorted(set().union(*(each.images for each in means)))
    one, *rest = (m.resampled(r, images, resamples) for m, r in zip(means, runs, strict=True))
    if same_runs and rest:
        one = one - rest.pop()
    found = difference(one, rest[0] if rest else None, len(images))
    value, low, high = (round(x, 6) + 0.0 for x in (found.value, found.low, found.high))
    if min(len(each.images) for each in means) < 2:
        return {"value": value, "low": None, "high": None}
    return {"value": value, "low": low, "high": high, "seeds": max(map(len, runs))}


def finding(difference: dict[str, Any]) -> str:
    """Whether a difference that is claimed to be positive is so."""
    if difference["low"] is None:
        return "too few cases"
    if difference["low"] <= 0 <= difference["high"]:
        return "undecided"
    found = "holds" if difference["low"] > 0 else "the opposite"
    return found if difference.get("seeds", 1) > 1 else f"undecided; {found} in this run"


def proportion(mean: Mean) -> dict[str, float | None]:
    """A share with Wilson's 95% interval, which unlike a bootstrap's has a width at 0 and 1.

    Each image counts as one trial, since seeds that see the same image are not independent.
    """
    share, trials = mean.value, len(mean.images)
    if share is None:
        return {"value": None, "low": None, "high": None}
    z2_over_n = NormalDist().inv_cdf(0.975) ** 2 / trials
    margin = math.sqrt(z2_over_n * share * (1 - share) + z2_over_n**2 / 4)
    centre = share + z2_over_n / 2
    low, high = (round((centre + side) / (1 + z2_over_n), 6) for side in (-margin, margin))
    return {"value": share, "low": low + 0.0, "high": high}
