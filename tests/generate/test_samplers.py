import numpy as np
import pytest
from scipy import stats

from simstudy.generate import samplers


def first_splitmix_uniform(seeds):
    bits = (seeds * 2.0**53).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ (bits >> 31)) >> 12) + 0.5) * 2.0**-52


def poisson(seeds, means):
    draws = seeds.copy()
    samplers.poisson(draws, means)
    return draws


@pytest.mark.parametrize("mean", [0.0, 0.01, 6.0, float(samplers.SMALL)])
def test_a_small_mean_gives_the_draws_of_plain_inversion(mean):
    seeds = np.random.default_rng(0).random(20_003)
    expected = stats.poisson.ppf(first_splitmix_uniform(seeds), mean)
    np.testing.assert_array_equal(poisson(seeds, np.full(len(seeds), mean)), expected)


def test_a_poisson_draw_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(1)
    seeds, means = rng.random(700), rng.choice([0, 0.5, 9, 33, 1e4, -1, np.nan, np.inf], 700)
    together = poisson(seeds, means)
    alone = [poisson(seeds[[i]], means[[i]])[0] for i in range(700)]
    np.testing.assert_array_equal(together, alone)
    np.testing.assert_array_equal(np.isnan(together), ~np.isfinite(means) | (means < 0))
