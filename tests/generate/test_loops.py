"""Each kernel beside its plain twin."""

import numpy as np
import pytest

from simstudy.generate.loops import correlate, runs, staying_rows
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.lanes import WIDTH

SIZES = np.array([3, 0, 16, 17, 1, 0, 40, 8, 9, 0])


@pytest.mark.parametrize("kind", [np.int64, np.float64])
@pytest.mark.parametrize("step", [0, 1])
def test_runs(kind, step):
    firsts = np.arange(10, 0, -1, dtype=kind)
    plain = [first + step * np.arange(size) for first, size in zip(firsts, SIZES, strict=True)]
    np.testing.assert_array_equal(
        runs(firsts, bounds_of(SIZES), step), np.concatenate(plain), strict=True
    )


def test_correlate():
    rng, starts = np.random.default_rng(0), bounds_of(SIZES)
    factor, draws = np.tril(rng.normal(size=(40, 40))), rng.normal(size=starts[-1])
    out = np.empty(len(draws) + WIDTH)
    correlate(np.pad(factor, ((0, WIDTH), (0, 0))).T.copy(), draws, starts, out)
    plain = [factor[: len(run), : len(run)] @ run for run in np.split(draws, starts[1:-1])]
    np.testing.assert_allclose(out[:-WIDTH], np.concatenate(plain), atol=1e-12)


def test_staying_rows_of_units_that_take_turns():
    rng = np.random.default_rng(0)
    units, leaves, kept = rng.integers(0, 9, 200), rng.random(200) < 0.05, np.empty(200, np.int64)
    count = staying_rows(leaves, units, np.zeros(9, bool), kept)
    plain = [row for row in range(200) if not (leaves & (units == units[row]))[: row + 1].any()]
    assert kept[:count].tolist() == plain
