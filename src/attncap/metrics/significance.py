"""Intervals and paired tests, over test images and training seeds.

A system is a sequence of `ImageStatistics`, one for each seed, all on the same images in the same
order. Its score is the mean over its seeds. docs/scoring.md gives the reasoning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from attncap.metrics.statistics import ImageStatistics

CONFIDENCE = 0.95
RESAMPLES = 5000

_DRAWS_PER_RESAMPLE = 10  # few seeds give heavy tails, which take more draws to estimate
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
    borrowed_spread: bool  # one side has a single seed, and the other runs' spread stands in for it
    p_value_images: float  # counting images alone: do these very models differ?
    p_equivalent: float = 1.0  # of the two one-sided tests against a margin, if one was given


@dataclass(frozen=True)
class Runs:
    """One metric of one system."""

    scores: np.ndarray  # [seeds]
    resampled: np.ndarray  # [seeds, resamples]
    ancestor: str | None = None  # shared by the systems that were trained from the same models

    @property
    def deviations(self) -> np.ndarray:
        return self.resampled - self.scores[:, None]

    def __sub__(self, other: "Runs") -> "Runs":
        return Runs(self.scores - other.scores, self.resampled - other.resampled)


def intervals(seeds: Sequence[ImageStatistics], resamples: int = RESAMPLES) -> dict[str, Interval]:
    """Percentile bootstrap intervals for each metric that every seed has."""
    tail = (1 - CONFIDENCE) / 2
    found = {}
    for metric, runs in resample(seeds, resamples).items():
        low, high = np.quantile(runs.resampled.mean(axis=0), [tail, 1 - tail]).tolist()
        spread = float(runs.scores.std(ddof=1)) if len(seeds) > 1 else None
        found[metric] = Interval(float(runs.scores.mean()), low, high, len(seeds), spread)
    return found


def paired_test(
    candidate: Sequence[ImageStatistics],
    baseline: Sequence[ImageStatistics],
    resamples: int = RESAMPLES,
    pool: Sequence[Sequence[ImageStatistics]] = (),
    follows: bool = False,
    margins: Mapping[str, float] | None = None,
    ancestors: Sequence[str | None] = (),
) -> dict[str, Difference]:
    """Test each metric that both systems have, resampling the same images for both.

    The systems of `pool`, by default these two, tell how much seeds differ; `ancestors` names the
    one that each was trained from. With `follows`, each of the candidate's runs was trained from
    the baseline's run at the same index.
    """
    images = _image_count([*candidate, *baseline])
    ours, theirs, *pooled = (resample(s, resamples) for s in (candidate, baseline, *pool))
    named = list(zip(pooled, ancestors or [None] * len(pool), strict=True))
    return {
        metric: difference(
            ours[metric],
            theirs[metric],
            images,
            [replace(runs[metric], ancestor=name) for runs, name in named if metric in runs],
            follows,
            (margins or {}).get(metric),
        )
        for metric in ours
        if metric in theirs
    }


def difference(
    one: Runs,
    other: Runs | None,
    images: int,
    pool: Sequence[Runs] = (),
    follows: bool = False,
    margin: float | None = None,
) -> Difference:
    """The mean of `one`, less that of `other` if there is one."""
    sides = [one] if other is None else [one, other]
    value = float(one.scores.mean() - (0 if other is None else other.scores.mean()))
    if images == 1:
        return Difference(value, value, value, 1.0, "none", False, 1.0)
    random, shape = np.random.RandomState(1), (_DRAWS_PER_RESAMPLE, one.resampled.shape[1])
    # Student's correction: on a few dozen images, plain bootstrap intervals are too narrow.
    t_scale = np.sqrt(images / random.chisquare(images - 1, shape))
    deviations = one.deviations.mean(0) - (0 if other is None else other.deviations.mean(0))
    image_noise, normal = deviations * t_scale, random.standard_normal(shape)
    noises, seed_variance = [image_noise], _seed_variance(pool or sides, random, shape)
    if seed_variance is not None:
        variances = [seed_variance * sum(1 / len(side.scores) for side in sides)]
        paired = _seed_variance([one - other], random, shape) if follows and other else None
        # Pairing cancels what a child inherits, but a few pairs estimate their variance poorly. The
        # pooled variance is an upper bound, so take the tighter test, with Bonferroni's correction.
        variances += [] if paired is None else [paired / len(one.scores)]
        noises = [image_noise + normal * np.sqrt(variance) for variance in variances]

    def p_of(gap: float) -> float:
        return min(1.0, len(noises) * min(_p_value(gap, noise) for noise in noises))

    level = 1 - (1 - CONFIDENCE) / len(noises)
    half_width = min(float(np.quantile(np.abs(noise), level)) for noise in noises)
    p_value_images, slack = _p_value(value, image_noise), (margin or 0) - abs(value)
    return Difference(
        value,
        value - half_width,
        value + half_width,
        max(p_of(value), p_value_images),
        "images" if seed_variance is None else "images and seeds",
        seed_variance is not None and any(len(side.scores) == 1 for side in sides),
        p_value_images,
        p_of(slack) / 2 if slack > 0 else 1.0,
    )


def _seed_variance(
    pool: Sequence[Runs], random: np.random.RandomState, shape: tuple[int, int]
) -> np.ndarray | None:
    """Draws of the variance between seeds that no larger test set would remove.

    The part that is noise on single images is subtracted: resampling images counts it already.
    """
    seeded = [runs for runs in pool if len(runs.scores) > 1]
    if not seeded:
        return None
    ancestors = [runs.ancestor for runs in seeded]
    dof = squares = image_variance = 0.0
    for runs in seeded:
        # A child inherits its parent's seed effect, so together they count as one system.
        share = 1 / ancestors.count(runs.ancestor) if runs.ancestor else 1
        dof += share * (len(runs.scores) - 1)
        squares += share * len(runs.scores) * runs.scores.var()
        image_variance += share * len(runs.scores) * runs.deviations.var(axis=0).mean()
    return np.maximum(squares / random.chisquare(dof, shape) - image_variance / dof, 0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction: p-values, in the order given, to compare with 0.05."""
    corrected = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(highest, 1.0)
    return corrected


def verdicts(family: Sequence[Difference], higher_is_better: bool = True) -> list[str]:
    """Better, worse, equivalent or undecided. Without a second seed, nothing is decided."""
    words, alpha = [], round(1 - CONFIDENCE, 9)
    differing = holm([d.p_value for d in family])
    equivalent = holm([d.p_equivalent for d in family])
    for found, p_differing, p_equivalent in zip(family, differing, equivalent, strict=True):
        if found.noise != "images and seeds" or min(p_differing, p_equivalent) >= alpha:
            words.append("undecided")
        elif p_differing < alpha:
            words.append("better" if (found.value > 0) == higher_is_better else "worse")
        else:
            words.append("equivalent")
    return words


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


def resample(seeds: Sequence[ImageStatistics], resamples: int) -> dict[str, Runs]:
    _image_count(seeds)
    runs = [_resampled(run, resamples) for run in seeds]
    return {
        metric: Runs(
            np.concatenate([run[metric][0] for run in runs]),
            np.concatenate([run[metric][1] for run in runs]),
        )
        for metric in runs[0]
        if all(metric in run for run in runs)
    }


@lru_cache(maxsize=256)
def _resampled(run: ImageStatistics, resamples: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    parts, found = [run.resampled(block) for block in image_counts(len(run), resamples)], {}
    for metric, score in run.corpus().items():
        # A resample may hold no image that counts towards this score.
        drawn = np.nan_to_num(np.concatenate([part[metric] for part in parts]), nan=score)
        found[metric] = np.array([score]), drawn[None]
    return found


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
