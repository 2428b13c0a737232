"""Intervals and paired tests, over test images and training seeds.

A system is a sequence of `ImageStatistics`, one for each seed, all on the same images in the same
order. Its score is the mean over its seeds. docs/scoring.md gives the reasoning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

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
    is_within_margin: bool = False  # `value` is, though its interval may not be
    is_paired: bool = False  # by seed


@dataclass(frozen=True)
class Origin:
    """What a system's runs may have in common with another's."""

    ancestor: str  # the same for systems that come from the same trained models
    family: str = ""  # within one, layers of the same name start alike
    seeds: tuple[int, ...] = ()  # which fix the start and the batches; none if trained elsewhere


@dataclass(frozen=True)
class Runs:
    """One metric of one system."""

    scores: np.ndarray  # [seeds]
    resampled: np.ndarray  # [seeds, resamples]
    origin: Origin | None = None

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
) -> dict[str, Difference]:
    """Test each metric that both systems have, resampling the same images for both."""
    images = _image_count([*candidate, *baseline])
    ours, theirs = resample(candidate, resamples), resample(baseline, resamples)
    return {key: difference(ours[key], theirs[key], images) for key in ours if key in theirs}


def difference(
    one: Runs, other: Runs | None, images: int, pool: Sequence[Runs] = (), margin: float = 0
) -> Difference:
    """The mean of `one`, less that of `other` if there is one.

    The systems of `pool`, by default these two, tell how much seeds differ.
    """
    sides = [one] if other is None else [one, other]
    value = float(one.scores.mean() - (0 if other is None else other.scores.mean()))
    if images == 1:
        return Difference(value, value, value, 1.0, "none", False, 1.0)
    random, shape = np.random.RandomState(1), (_DRAWS_PER_RESAMPLE, one.resampled.shape[1])
    # Student's correction: on a few dozen images, plain bootstrap intervals are too narrow.
    t_scale = np.sqrt(images / random.chisquare(images - 1, shape))
    deviations = one.deviations.mean(0) - (0 if other is None else other.deviations.mean(0))
    image_noise, normal = deviations * t_scale, random.standard_normal(shape)
    spreads, is_paired = _spreads(sides, pool or sides)
    runs = sum(1 / len(side.scores) for side in sides)
    noises = [image_noise + normal * np.sqrt(runs * s.draw(random, shape)) for s in spreads]
    noises = noises or [image_noise]

    def p_of(gap: float) -> float:
        """Of two tests the tighter counts, with Bonferroni's correction."""
        return min(1.0, len(noises) * min(_p_value(gap, noise) for noise in noises))

    level = 1 - (1 - CONFIDENCE) / len(noises)
    half_width = min(float(np.quantile(np.abs(noise), level)) for noise in noises)
    p_value_images, slack = _p_value(value, image_noise), margin - abs(value)
    return Difference(
        value,
        value - half_width,
        value + half_width,
        max(p_of(value), p_value_images),
        "images and seeds" if spreads else "images",
        bool(spreads) and any(len(side.scores) == 1 for side in sides),
        p_value_images,
        p_of(slack) / 2 if slack > 0 else 1.0,
        slack > 0,
        is_paired,
    )


class _Spread(NamedTuple):
    """How much runs differ by seed, as in an analysis of variance. Spreads pool by adding."""

    dof: float
    squares: float
    image_squares: float  # the part of them that noise on single images would give

    @classmethod
    def of(cls, systems: Sequence[Runs], by: str = "ancestor", paired: bool = False) -> "_Spread":
        """Systems with the same `by` may repeat each other's seed effects, so they count as one.

        With `paired`, what a seed does to all the systems alike is left out.
        """
        keys = [getattr(runs.origin, by, place) for place, runs in enumerate(systems)]
        weights = np.array([1 / keys.count(key) for key in keys])
        tables = [np.column_stack([runs.scores, runs.deviations]) for runs in systems]
        residuals = [table - table.mean(0) for table in tables]
        dof = weights @ [len(table) - 1 for table in tables]
        if paired:
            seed_effects = np.average(residuals, axis=0, weights=weights)
            residuals = [table - seed_effects for table in residuals]
            dof -= len(seed_effects) - 1
        squares = weights @ [np.square(table).sum(0) for table in residuals]
        return cls(dof, squares[0], squares[1:].mean())

    def draw(self, random: np.random.RandomState, shape: tuple[int, int]) -> np.ndarray:
        """Draws of the variance that no larger test set would remove.

        The part that is noise on single images is subtracted: resampling images counts it already.
        """
        variance = self.squares / random.chisquare(self.dof, shape)
        return np.maximum(variance - self.image_squares / self.dof, 0)


def _spreads(sides: Sequence[Runs], pool: Sequence[Runs]) -> tuple[list[_Spread], bool]:
    """The estimates to test a difference against, and whether they pair the runs by seed."""
    if not (seeded := [runs for runs in pool if len(runs.scores) > 1]):
        return [], False
    ours, theirs = sides[0].origin, sides[-1].origin
    if not (ours and theirs and len(sides) == 2 and ours.seeds[1:] and ours.seeds == theirs.seeds):
        return [_Spread.of(seeded)], False
    if ours.ancestor == theirs.ancestor:
        # No other pair need be as close as this one, and it alone estimates its variance poorly.
        alone = _Spread.of([replace(side, origin=None) for side in sides], paired=True)
        return [_Spread.of(seeded), alone], True
    families: dict[str, list[Runs]] = {}
    for runs in seeded:
        if runs.origin and runs.origin.seeds == ours.seeds:
            families.setdefault(runs.origin.family, []).append(runs)
    if ours.family != theirs.family:  # these share a seed's batches, but not its start
        return [_Spread.of([*chain(*families.values())], "family", paired=True)], True
    within = [_Spread.of(family, paired=True) for family in families.values()]
    return [_Spread(*np.sum([spread for spread in within if spread.dof > 0.5], axis=0))], True


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction: p-values, in the order given, to compare with 0.05."""
    corrected = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(highest, 1.0)
    return corrected


def verdicts(family: Sequence[Difference], higher_is_better: bool = True) -> list[str]:
    """Better, worse, negligible, equivalent or undecided. One seed each decides nothing."""
    words, alpha = [], round(1 - CONFIDENCE, 9)
    differing = holm([d.p_value for d in family])
    equivalent = holm([d.p_equivalent for d in family])
    for found, p_differing, p_equivalent in zip(family, differing, equivalent, strict=True):
        if found.noise != "images and seeds" or min(p_differing, p_equivalent) >= alpha:
            words.append("undecided")
        elif p_differing < alpha and found.is_within_margin:
            words.append("negligible")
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
