"""The search, on power curves whose answers are known."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from simstudy.planning.solve.search import Axis, Score, Search


def search(power, start, seed=0, step=1, most=1e6, valid=lambda value: True, target=0.8):
    """Where `power` gives None, most fits fail."""
    rng, successes, counts = np.random.default_rng(seed), {}, {}
    axis = Axis(start, step or 1e-4, most, step, valid)
    found = Search(axis, lambda value: 20_000, floor=norm.ppf(0.05) - norm.ppf(target))
    steps = found.run()
    try:
        while True:
            next(steps)
            for value, count in found.wanted.items():
                assert valid(value)
                if count == counts.get(value):
                    continue
                if power(value) is None:
                    found.scores[value], counts[value] = Score(-3.0, 0.5, math.nan), count
                    continue
                more = rng.binomial(count - counts.get(value, 0), power(value))
                successes[value], counts[value] = successes.get(value, 0) + more, count
                rate = (successes[value] + 0.5) / (count + 1)
                error = math.sqrt(rate * (1 - rate) / count) / norm.pdf(z := norm.ppf(rate))
                found.scores[value] = Score(z - norm.ppf(target), error, rate)
    except StopIteration as stop:
        return stop.value, counts


def z_test(answer):
    return lambda n: norm.cdf(math.sqrt(n / answer) * (norm.ppf(0.8) + 1.96) - 1.96)


@pytest.mark.parametrize("start", [3, 130, 20_000])
def test_answers_are_close_and_intervals_cover(start):
    found = [search(z_test(127.5), start, seed)[0] for seed in range(25)]
    assert all(abs(crossing.answer / 128 - 1) < 0.04 for crossing in found)
    assert sum(crossing.lower <= 128 <= crossing.upper for crossing in found) >= 22


def test_replications_go_near_the_answer():
    _, counts = search(z_test(500), 10)
    assert sum(n for value, n in counts.items() if 380 < value < 640) > 0.9 * sum(counts.values())


@pytest.mark.parametrize(("answer", "step", "expected"), [(4.5, 1, 5), (6.5, 4, 8), (0.2, 1, 1)])
def test_small_sizes_are_exact(answer, step, expected):
    assert {search(z_test(answer), 40, s, step)[0].answer for s in range(8)} == {expected}


def test_an_effect_stays_among_valid_values():
    crossing, _ = search(lambda r: norm.cdf(3 * r - 1.96), 0.3, step=None, valid=lambda r: r <= 1)
    assert crossing.answer == pytest.approx(2.8016 / 3, rel=0.02)


@pytest.mark.parametrize(
    ("ceiling", "reached"), [(0.6, False), (0.76, False), (0.82, True), (0.86, True)]
)
def test_a_power_that_levels_off(ceiling, reached):
    def power(n):
        return norm.cdf((norm.ppf(ceiling) + 1.96) * math.sqrt(n / (n + 4)) - 1.96)

    for seed in range(20):
        crossing, counts = search(power, 5, seed)
        assert crossing.found == reached
        assert max(counts) < 50_000
        assert not reached or power(crossing.answer) == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize(("critical", "target"), [(1.96, 0.5), (1.1, 0.8)])
def test_a_power_that_has_not_yet_left_the_size_is_not_taken_to_level_off(critical, target):
    def power(n):
        shift = math.sqrt(n / 5000)
        return norm.cdf(shift - critical) + norm.cdf(-shift - critical)

    for seed in range(10):
        crossing, _ = search(power, 5, seed, target=target)
        assert crossing.found
        assert power(crossing.answer) == pytest.approx(target, abs=0.015)


def test_an_answer_just_inside_the_range_is_found():
    assert all(search(z_test(127.5), 20, seed, most=132)[0].found for seed in range(20))


def test_the_answer_is_no_size_at_which_fits_fail():
    found = {search(lambda n: None if n < 37 else 0.93, 10, seed)[0].answer for seed in range(8)}
    assert found == {37}
