import numpy as np

from simstudy.numeric.lanes import WIDTH
from simstudy.numeric.symbols import slopes
from simstudy.numeric.traced import lanes, traced


def algebra(matrix, vector, number):
    return (np.eye(len(vector)) - number * matrix.T) @ vector * (2 / vector[0]) - 1


def _write_algebra(size, matrix, vectors, number, out):
    yield
    found = algebra(matrix.of(size, size)[()], lanes(vectors).of(size)[()], number)
    lanes(out).of(size)[()] = found


def test_floats_and_lanes_mix_as_in_numpy():
    rng = np.random.default_rng(0)
    matrix, vectors = rng.normal(size=(3, 3)), rng.normal(size=(3, WIDTH))
    out = np.empty((3, WIDTH))
    traced(_write_algebra, 3)(matrix, vectors, 0.7, out)
    np.testing.assert_allclose(out, algebra(matrix, vectors, 0.7), rtol=1e-12)


def _write_hessian(point, out):
    yield
    x, y = both = point.of(2)[()]
    out.of(2, 2)[()] = slopes(slopes(np.sin(x) * np.sqrt(y) + np.cos(x) * (1 / y), both), both)


def test_second_derivatives_match_their_closed_form():
    x, y, found = 0.4, 1.7, np.empty((2, 2))
    traced(_write_hessian)(np.array([x, y]), found)
    cross = np.cos(x) / (2 * y**0.5) + np.sin(x) / y**2
    by_x = -np.sin(x) * y**0.5 - np.cos(x) / y
    by_y = -np.sin(x) / (4 * y**1.5) + 2 * np.cos(x) / y**3
    np.testing.assert_allclose(found, [[by_x, cross], [cross, by_y]], rtol=1e-12)
