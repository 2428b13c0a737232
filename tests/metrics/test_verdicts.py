"""The test between variants, simulated at the noise that Flickr8k has."""

from dataclasses import replace

import numpy as np
import pytest

from attncap.metrics.significance import Origin, Runs, difference, verdicts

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


def named(runs, ancestor, family=0):
    return replace(runs, origin=Origin(str(ancestor), str(family), tuple(range(len(runs.scores)))))


def variants(rng, seeds, gain=0.0, by_all=0.0, by_family=0.0):
    """Two families, of six and two. A seed may move all variants alike, or all of a family."""
    shared = rng.normal(0, by_all, seeds) + rng.normal(0, by_family, (2, seeds))
    return [
        named(system(rng, seeds, gain * (n == 1) + shared[n // 6]), n, n // 6)
        for n in range(VARIANTS)
    ]


def study(rng, seeds, gain, **shared):
    """Five variants against their family's baseline. The first alone gains."""
    pool = variants(rng, seeds, gain, **shared)
    return [difference(runs, pool[0], 1000, pool, margin=2) for runs in pool[1:6]]


@pytest.mark.parametrize(("seeds", "shared"), [(2, 0), (3, 0), (3, 3), (5, 0)])
def test_intervals_cover_and_a_table_of_equal_variants_seldom_has_a_winner(seeds, shared):
    rng = np.random.default_rng(seeds)
    studies = [study(rng, seeds, 0, by_family=shared) for _ in range(TRIALS)]
    assert 0.93 < np.mean([d.low <= 0 <= d.high for study in studies for d in study]) < 0.99
    assert (
        np.mean(
            [bool({"better", "worse", "negligible"} & set(verdicts(study))) for study in studies]
        )
        < 0.08
    )


def test_a_further_seed_never_lowers_power():
    rng = np.random.default_rng(0)
    power = [
        np.mean([verdicts(study(rng, seeds, 3))[0] == "better" for _ in range(TRIALS)])
        for seeds in (1, 2, 3, 5)
    ]
    assert power == sorted(power)
    assert (power[0], power[2] > 0.5, power[3] > 0.8) == (0, True, True)


def test_a_difference_at_the_margin_is_seldom_called_equivalent():
    rng = np.random.default_rng(1)
    at_margin, none = (
        [verdicts(study(rng, 5, gain)[:1])[0] for _ in range(TRIALS)] for gain in (2, 0)
    )
    assert at_margin.count("equivalent") < 0.08 * TRIALS < 0.4 * TRIALS < none.count("equivalent")


@pytest.mark.parametrize("shared", [{}, {"by_all": 3}, {"by_family": 3}])
def test_intervals_between_families_cover_whatever_seeds_share(shared):
    rng = np.random.default_rng(3)
    pools = [variants(rng, 3, **shared) for _ in range(2 * TRIALS)]
    found = [difference(pool[-1], pool[0], 1000, pool) for pool in pools]
    assert np.mean([d.low <= 0 <= d.high for d in found]) > 0.92


@pytest.mark.parametrize("relation", ["none", "child", "sibling"])
def test_pairing_relatives_keeps_coverage_and_cancels_what_they_inherit(relation):
    rng, found, reaches = np.random.default_rng(2), [], []
    for _ in range(2 * TRIALS):
        pool = [system(rng, 3, between=4) for _ in range(VARIANTS)]
        child, sibling = (system(rng, 3, between=0, parent=pool[0]) for _ in range(2))
        pair = {"none": pool[:2], "child": (child, pool[0]), "sibling": (child, sibling)}[relation]
        paired = difference(*(named(runs, "parent") for runs in pair), 1000, pool)
        unpaired = difference(*pair, 1000, pool)
        found.append(paired.low <= 0 <= paired.high)
        reaches.append((paired.high - paired.low) / (unpaired.high - unpaired.low))
    assert np.mean(found) > 0.92
    assert np.median(reaches) > 0.8 if relation == "none" else np.median(reaches) < 0.8


def steady(*scores):
    return Runs(np.array(scores), np.repeat(np.array(scores)[:, None], 5000, 1))


def test_with_seeds_as_the_only_noise_pairing_is_the_randomised_block_test():
    table = np.array([[1.0, 2, 3], [4, 6, 8], [0, 0, 3]])
    pool = [named(steady(*row), n) for n, row in enumerate(table)]
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    error = np.sqrt((residuals**2).sum() / 4 * (1 / 3 + 1 / 3))
    found = difference(pool[1], pool[0], 1000, pool)
    assert found.high - found.value == pytest.approx(2.776 * error, rel=0.02)  # 4 degrees
    paired_t = 4.303 * (table[1] - table[0]).std(ddof=1) / 3**0.5  # 2 degrees
    for family in 0, 1:
        found = difference(named(pool[1], 1, family), pool[0], 1000)
        assert found.high - found.value == pytest.approx(paired_t, rel=0.03)


def test_with_seeds_as_the_only_noise_it_is_the_pooled_t_test():
    pool = [steady(1.0, 2, 3), steady(4.0, 6, 8), steady(0.0, 0, 3)]
    found = difference(pool[1], pool[0], 1000, pool)
    error = np.sqrt((2 + 8 + 6) / 6 * (1 / 3 + 1 / 3))
    assert (found.value, found.high - found.value) == pytest.approx((4, 2.447 * error), rel=0.02)
    assert verdicts([found]) + verdicts([found], higher_is_better=False) == ["better", "worse"]
