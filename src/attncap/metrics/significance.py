"""Intervals and paired tests, over test images and training seeds.

A system is a sequence of `ImageStatistics`, one for each seed, all on the same images in the same
order. Its score is the mean over its seeds. docs/scoring.md gives the reasoning.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from attncap.metrics.statistics import ImageStatistics

CONFIDENCE = 0.95
RESAMPLES = 5000

_DRAWS_PER_RESAMPLE = 10  # few seeds give heavy tails, which take more draws to trace
_CELLS_AT_ONCE = 500_000

Noise = Literal["none", "images", "images and seeds"]


@dataclass(frozen=True)
class Interval:
    """A score and its 95% interval over images. The seeds' noise stands beside it, in `spread`."""

    value: float
    low: float
    high: float
    seeds: int
    spread: float | None  # the standard deviation over seeds; None for one seed


@dataclass(frozen=True)
class Difference:
    """Candidate minus baseline, with a 95% interval and a two-sided, uncorrected p-value."""

    value: float
    low: float
    high: float
    p_value: float
    noise: Noise  # what the interval and `p_value` count; "none" for one image alone
    borrowed_spread: bool  # one side has a single seed, and the other's spread stands in for it
    p_value_images: float  # counting images alone: do these very models differ?


@dataclass(frozen=True)
class _Runs:
    """One metric of one system."""

    scores: np.ndarray  # [seeds]
    resampled: np.ndarray  # [seeds, resamples]

    @property
    def deviations(self) -> np.ndarray:
        return self.resampled - self.scores[:, None]

    def seed_variance(self, chi_square_ratio: np.ndarray) -> np.ndarray:
        """Draws of the variance between seeds that no larger test set would remove.

        Seeds also differ by luck on single images. Resampling images counts that already.
        """
        luck = self.deviations.var(axis=0, ddof=1).mean()
        return np.maximum(self.scores.var(ddof=1) * chi_square_ratio - luck, 0)


def intervals(seeds: Sequence[ImageStatistics], resamples: int = RESAMPLES) -> dict[str, Interval]:
    """Percentile bootstrap intervals for each metric that every seed has."""
    tail = (1 - CONFIDENCE) / 2
    found = {}
    for metric, runs in _resample(seeds, resamples).items():
        low, high = np.quantile(runs.resampled.mean(axis=0), [tail, 1 - tail]).tolist()
        spread = float(runs.scores.std(ddof=1)) if len(seeds) > 1 else None
        found[metric] = Interval(float(runs.scores.mean()), low, high, len(seeds), spread)
    return found


def paired_test(
    candidate: Sequence[ImageStatistics],
    baseline: Sequence[ImageStatistics],
    resamples: int = RESAMPLES,
) -> dict[str, Difference]:
    """Test each metric that both systems have, resampling the same images for both."""
    images = _image_count([*candidate, *baseline])
    ours, theirs = _resample(candidate, resamples), _resample(baseline, resamples)
    random = np.random.RandomState(1)
    shape = (_DRAWS_PER_RESAMPLE, resamples)

    def chi_square_ratio(samples: int) -> np.ndarray:
        """How many times larger than its estimate from `samples` values a variance may be."""
        freedom = max(samples - 1, 1)
        return freedom / random.chisquare(freedom, shape)

    # Student's correction: the bootstrap alone is too sure of itself on a few dozen images.
    widening = np.sqrt(chi_square_ratio(images) * images / max(images - 1, 1))
    normal = random.standard_normal(shape)
    fewer, more = sorted([len(candidate), len(baseline)])
    ratios = [chi_square_ratio(more), chi_square_ratio(fewer)]

    found = {}
    for metric in [metric for metric in ours if metric in theirs]:
        one, other = ours[metric], theirs[metric]
        value = float(one.scores.mean() - other.scores.mean())
        if images == 1:
            found[metric] = Difference(value, value, value, 1.0, "none", False, 1.0)
            continue
        noise = image_noise = (one.deviations.mean(0) - other.deviations.mean(0)) * widening
        if more > 1:
            small, large = sorted([one, other], key=lambda runs: len(runs.scores))
            known = large.seed_variance(ratios[0])
            own = small.seed_variance(ratios[1]) if fewer > 1 else known
            noise = image_noise + normal * np.sqrt(known / more + own / fewer)
        margin = float(np.quantile(np.abs(noise), CONFIDENCE))
        p_value, p_value_images = _p_value(value, noise), _p_value(value, image_noise)
        found[metric] = Difference(
            value,
            value - margin,
            value + margin,
            max(p_value, p_value_images),
            "images and seeds" if more > 1 else "images",
            fewer == 1 < more,
            p_value_images,
        )
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction: p-values, in the order given, to compare with 0.05."""
    corrected = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(highest, 1.0)
    return corrected


def _p_value(difference: float, noise: np.ndarray) -> float:
    resamples = noise.shape[1]
    # The tolerance keeps rounding error from telling identical systems apart.
    as_large = np.mean(np.abs(noise) >= abs(difference) - 1e-9)
    return float((as_large * resamples + 1) / (resamples + 1))


def _image_count(runs: Sequence[ImageStatistics]) -> int:
    sizes = {len(run) for run in runs}
    if len(sizes) != 1:
        raise ValueError(f"expected runs on the same images, not on {sorted(sizes)} images")
    return sizes.pop()


def _resample(seeds: Sequence[ImageStatistics], resamples: int) -> dict[str, _Runs]:
    blocks = image_counts(_image_count(seeds), resamples)
    scores = [run.corpus() for run in seeds]
    drawn = [[run.resampled(block) for block in blocks] for run in seeds]
    return {
        metric: _Runs(
            np.array([corpus[metric] for corpus in scores]),
            np.array([np.concatenate([part[metric] for part in parts]) for parts in drawn]),
        )
        for metric in scores[0]
        if all(metric in corpus for corpus in scores)
    }


@lru_cache(maxsize=1)
def image_counts(images: int, resamples: int) -> list[np.ndarray]:
    """How often each resample draws each image, in blocks of rows. Every system gets the same."""
    random = np.random.RandomState(0)  # unlike Generator, the same stream in every NumPy release
    step = max(_CELLS_AT_ONCE // images, 50)
    blocks = []
    for start in range(0, resamples, step):
        rows = min(step, resamples - start)
        drawn = random.randint(images, size=(rows, images), dtype=np.int64)
        cells = (drawn + images * np.arange(rows)[:, None]).ravel()
        blocks.append(np.bincount(cells, minlength=cells.size).astype(np.uint8).reshape(rows, -1))
    return blocks
