import numpy as np

from simstudy.numeric.jit import Fixed, lean_kernel
from simstudy.numeric.lanes import WIDTH, as_lanes
from simstudy.numeric.unrolled import slopes, unrolled


def algebra(matrix, vector, number):
    return (np.eye(len(vector)) - number * matrix.T) @ vector * (2 / vector[0]) - 1


@unrolled
def _add_algebra(size, matrix, vectors, number, out):
    out.add(algebra(matrix.read(size, size), vectors.read(size), number))


@lean_kernel
def _run_algebra(size, matrix, vectors, number, out):
    _add_algebra(size, matrix, as_lanes(vectors), number, as_lanes(out))


def test_floats_and_lanes_mix_as_in_numpy():
    rng = np.random.default_rng(0)
    matrix, vectors = rng.normal(size=(3, 3)), rng.normal(size=(3, WIDTH))
    out = np.ones((3, WIDTH))
    _run_algebra(Fixed(3), matrix, vectors, 0.7, out)
    np.testing.assert_allclose(out, 1 + algebra(matrix, vectors, 0.7), rtol=1e-12)


@unrolled
def _write_hessian(point, out):
    x, y = both = point.read(2)
    out.write(slopes(slopes(np.sin(x) * np.sqrt(y) + np.cos(x) * (1 / y), both), both))


@lean_kernel
def _run_hessian(point, out):
    _write_hessian(point, out)


def test_second_derivatives_match_their_closed_form():
    x, y, found = 0.4, 1.7, np.empty((2, 2))
    _run_hessian(np.array([x, y]), found)
    cross = np.cos(x) / (2 * y**0.5) + np.sin(x) / y**2
    by_x = -np.sin(x) * y**0.5 - np.cos(x) / y
    by_y = -np.sin(x) / (4 * y**1.5) + 2 * np.cos(x) / y**3
    np.testing.assert_allclose(found, [[by_x, cross], [cross, by_y]], rtol=1e-12)
