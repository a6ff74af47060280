import numpy as np
import pytest

from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import kernel, lean_kernel
from simstudy.numeric.lanes import (
    aligned_zeros,
    any_lane,
    as_lanes,
    load,
    local,
    splat,
    store,
    total,
    where,
)
from simstudy.numeric.linalg import cholesky, inverses, solve


@kernel
def exp_and_log(values):
    result = np.empty((4, len(values)))
    for start in range(0, len(values), 8):
        store(result[0], start, exp(load(values, start)))
        store(result[1], start, log(load(values, start)))
    for index in range(len(values)):
        result[2, index], result[3, index] = exp(values[index]), log(values[index])
    return result


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(-700, 700, 4000),
        np.geomspace(1e-300, 1e300, 4000),
        1 + np.linspace(-1e-6, 1e-6, 80),
        np.array([0, -0.0, np.inf, -np.inf, np.nan, -1000, 1000, 1]),
    ],
)
def test_exp_and_log_match_numpy(values):
    with np.errstate(all="ignore"):
        expected = [np.exp(values), np.log(values)] * 2
    np.testing.assert_allclose(exp_and_log(values), expected, rtol=1e-15)


def solver(size):
    @lean_kernel
    def solve_eight(matrices, vectors):
        factor, solution = local(splat(0.0), size, size), as_lanes(vectors)
        for row in range(size):
            for column in range(size):
                factor[row, column] = as_lanes(matrices)[row, column]
        pivot = cholesky(factor, size)
        solve(factor, solution, size)
        return any_lane(pivot <= 0), total(where(solution[0] > 0, 1, -abs(solution[0])))

    return solve_eight


@pytest.mark.parametrize("size", [1, 3])
def test_each_lane_solves_its_own_system(size):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(8, size, size + 2))
    matrices, vectors = roots @ roots.mT, rng.normal(size=(8, size))
    expected = np.linalg.solve(matrices, vectors[..., None])[..., 0]
    found = aligned_zeros(size, 8)
    found[:] = vectors.T
    singular, summed = solver(size)(matrices.T.copy(), found)
    np.testing.assert_allclose(found.T, expected)
    assert not singular
    assert summed == pytest.approx(np.where(expected[:, 0] > 0, 1, expected[:, 0]).sum())
    assert found.ctypes.data % 64 == 0


def test_inverses_are_missing_where_not_positive_definite():
    root = np.random.default_rng(0).normal(size=(4, 6))
    found = inverses(np.array([root @ root.T, np.diag([1.0, -1, 1, 1]), np.diag([1.0, 1, 1, 0])]))
    np.testing.assert_allclose(found[0], np.linalg.inv(root @ root.T))
    assert np.isnan(found[1:]).all()
