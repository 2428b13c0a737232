"""The test between variants, simulated at the noise that Flickr8k has."""

import numpy as np
import pytest

from attncap.metrics.significance import Runs, difference, verdicts

RESAMPLES, TRIALS, VARIANTS = 300, 120, 8
# In CIDEr points on 1,000 images: a run's noise on single images, what else seeds change, and how
# far a difference between two designs moves with the choice of images.
PER_IMAGE, SEEDS, IMAGES = 0.85, 0.5, 0.5


def system(rng, seeds, gain=0.0, between=SEEDS, parent=None):
    """Each source of noise moves the score once, and each resample again by as much."""
    noise = rng.normal(0, IMAGES / 2**0.5, RESAMPLES + 1) + rng.normal(
        0, PER_IMAGE, (seeds, RESAMPLES + 1)
    )
    scores = gain + noise[:, 0] + rng.normal(0, between, seeds) + (parent.scores if parent else 0)
    return Runs(scores, scores[:, None] + noise[:, 1:] + (parent.deviations if parent else 0))


def study(rng, seeds, gain):
    """Five variants against a baseline, of which the first alone gains; and two more to pool."""
    pool = [system(rng, seeds, gain * (number == 1)) for number in range(VARIANTS)]
    return [difference(runs, pool[0], 1000, pool, margin=2) for runs in pool[1:6]]


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_intervals_cover_and_a_table_of_equal_variants_seldom_has_a_winner(seeds):
    rng = np.random.default_rng(seeds)
    studies = [study(rng, seeds, 0) for _ in range(TRIALS)]
    assert 0.93 < np.mean([d.low <= 0 <= d.high for study in studies for d in study]) < 0.99
    assert np.mean([bool({"better", "worse"} & set(verdicts(study))) for study in studies]) < 0.08


def test_a_further_seed_never_lowers_power():
    rng = np.random.default_rng(0)
    power = [
        np.mean([verdicts(study(rng, seeds, 3))[0] == "better" for _ in range(TRIALS)])
        for seeds in range(1, 6)
    ]
    assert power == sorted(power)
    assert (power[0], power[2] > 0.5, power[4] > 0.8) == (0, True, True)


def test_a_difference_at_the_margin_is_seldom_called_equivalent():
    rng = np.random.default_rng(1)
    at_margin, none = (
        [verdicts(study(rng, 5, gain)[:1])[0] for _ in range(TRIALS)] for gain in (2, 0)
    )
    assert at_margin.count("equivalent") < 0.08 * TRIALS < 0.4 * TRIALS < none.count("equivalent")


@pytest.mark.parametrize("inherits", [False, True])
def test_pairing_a_child_with_its_parent_keeps_coverage_and_cancels_what_it_inherits(inherits):
    rng, found, reaches = np.random.default_rng(2), [], []
    for _ in range(2 * TRIALS):
        pool = [system(rng, 3, between=4) for _ in range(VARIANTS)]
        child = system(rng, 3, between=0, parent=pool[0]) if inherits else pool[1]
        paired, unpaired = (
            difference(child, pool[0], 1000, pool, follows) for follows in (True, False)
        )
        found.append(paired.low <= 0 <= paired.high)
        reaches.append((paired.high - paired.low) / (unpaired.high - unpaired.low))
    assert np.mean(found) > 0.92
    assert np.median(reaches) < 0.7 if inherits else np.median(reaches) > 0.8


def test_with_seeds_as_the_only_noise_it_is_the_pooled_t_test():
    def steady(*scores):
        return Runs(np.array(scores), np.repeat(np.array(scores)[:, None], 5000, 1))

    pool = [steady(1.0, 2, 3), steady(4.0, 6, 8), steady(0.0, 0, 3)]
    found = difference(pool[1], pool[0], 1000, pool)
    error = np.sqrt((2 + 8 + 6) / 6 * (1 / 3 + 1 / 3))
    assert (found.value, found.high - found.value) == pytest.approx((4, 2.447 * error), rel=0.02)
    assert verdicts([found]) + verdicts([found], higher_is_better=False) == ["better", "worse"]
