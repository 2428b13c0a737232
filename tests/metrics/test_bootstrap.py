import numpy as np
import pytest

from attncap.metrics.significance import holm, intervals, paired_test
from attncap.metrics.statistics import ImageStatistics, columns

TRIALS = 200
RESAMPLES = 200


def simulate(rng, ease, shift=0.0):
    """A run on images of the given ease, with independent noise on each image."""
    images = len(ease)
    quality = np.clip(ease + shift + rng.normal(0, 0.1, images), 0, 1)
    length = rng.integers(6, 14, images)
    matches = [rng.binomial(length - n, quality ** (n + 1)) for n in range(4)]
    meteor = np.zeros((images, 23), int)
    meteor[:, 0], meteor[:, 1] = length, length + 1
    meteor[:, [4, 5, 21, 22]] = matches[0][:, None]
    meteor[:, 20] = (matches[0] + 1) // 2
    bleu = np.column_stack([length, length + rng.integers(-1, 3, images), *matches])
    return ImageStatistics(bleu, quality, 2 * quality**2, meteor)


def draw_images(rng, images=100):
    return rng.beta(6, 6, images)


def system(rng, ease, seeds, seed_noise, shift=0.0):
    return [simulate(rng, ease, shift + rng.normal(0, seed_noise)) for _ in range(seeds)]


def test_intervals_cover_the_population_score():
    rng = np.random.default_rng(0)
    truth = simulate(rng, draw_images(rng, 200_000)).corpus()
    found = [intervals([simulate(rng, draw_images(rng, 400))], 500) for _ in range(600)]
    for metric in columns():
        covered = np.mean([one[metric].low <= truth[metric] <= one[metric].high for one in found])
        assert 0.91 < covered < 0.975, metric


@pytest.mark.parametrize(
    ("images", "seeds", "seed_noise"),
    [(100, (1, 1), 0), (10, (1, 1), 0), (100, (1, 3), 0), (100, (1, 3), 0.05), (100, (2, 3), 0.05)],
)
def test_equal_systems_are_seldom_called_different(images, seeds, seed_noise):
    rng = np.random.default_rng(1)
    results = []
    for _ in range(TRIALS):
        ease = draw_images(rng, images)
        sides = [system(rng, ease, count, seed_noise) for count in seeds]
        results += paired_test(*sides, RESAMPLES).values()
    assert np.mean([result.p_value < 0.05 for result in results]) < 0.075
    assert np.mean([result.low <= 0 <= result.high for result in results]) > 0.92
    if seed_noise:  # here a test over images alone is wrong much of the time
        assert np.mean([result.p_value_images < 0.05 for result in results]) > 0.3


@pytest.mark.parametrize(("seeds", "shift"), [((1, 1), 0.06), ((1, 3), 0.12), ((5, 5), 0.04)])
def test_a_real_gain_is_found(seeds, shift):
    rng = np.random.default_rng(2)
    found = 0
    for _ in range(30):
        ease = draw_images(rng)
        better, baseline = system(rng, ease, seeds[0], 0, shift), system(rng, ease, seeds[1], 0)
        result = paired_test(better, baseline, RESAMPLES)["ROUGE_L"]
        found += result.p_value < 0.05 and result.low > 0
    assert found >= 26


def test_without_image_noise_it_is_students_test():
    def constant(value):
        return ImageStatistics(np.ones((20, 6), int), np.full(20, value), np.full(20, value))

    baseline = [constant(value) for value in (0.49, 0.50, 0.51)]
    result = paired_test([constant(0.53)], baseline)["CIDEr"]
    error = 0.01 * np.sqrt(1 + 1 / 3)
    t = 0.03 / error
    assert result.p_value == pytest.approx(1 - t / np.sqrt(2 + t * t), rel=0.05)  # 2 degrees
    assert result.high - result.value == pytest.approx(4.303 * error, rel=0.03)


@pytest.mark.parametrize(
    ("images", "seeds", "noise", "borrowed"),
    [
        (20, (1, 1), "images", False),
        (20, (1, 3), "images and seeds", True),
        (20, (3, 1), "images and seeds", True),
        (20, (2, 2), "images and seeds", False),
        (1, (1, 1), "none", False),
    ],
)
def test_it_says_which_noise_it_counted(images, seeds, noise, borrowed):
    rng = np.random.default_rng(3)
    sides = [system(rng, draw_images(rng, images), count, 0.01) for count in seeds]
    result = paired_test(*sides, RESAMPLES)["CIDEr"]
    assert (result.noise, result.borrowed_spread) == (noise, borrowed)
    assert result == paired_test(*sides, RESAMPLES)["CIDEr"]
    backwards = paired_test(*reversed(sides), RESAMPLES)["CIDEr"]
    assert backwards.value == pytest.approx(-result.value)


def test_a_system_does_not_differ_from_itself():
    rng = np.random.default_rng(4)
    runs = system(rng, draw_images(rng), 1, 0)
    assert {result.p_value for result in paired_test(runs, runs).values()} == {1.0}


def test_seeds_give_a_mean_and_a_spread_of_the_metrics_that_all_have():
    rng = np.random.default_rng(5)
    runs = system(rng, draw_images(rng), 3, 0.05)
    runs[1] = ImageStatistics(**runs[1].rows | {"meteor": None})
    scores = [run.rows["cider"].mean() for run in runs]
    found = intervals(runs)
    assert "METEOR" not in found
    assert "METEOR" not in paired_test(runs[:1], runs, RESAMPLES)
    assert found["CIDEr"].value == pytest.approx(np.mean(scores))
    assert found["CIDEr"].spread == pytest.approx(np.std(scores, ddof=1))
    assert intervals(runs[:1])["CIDEr"].spread is None


def test_different_images_are_refused():
    rng = np.random.default_rng(6)
    with pytest.raises(ValueError, match="same images"):
        paired_test([simulate(rng, np.ones(3))], [simulate(rng, np.ones(4))])


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.7, 0.6]) == [1.0, 1.0]
    assert holm([]) == []
