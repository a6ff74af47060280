"""The least-squares fit of A = [X y] in each data set, most often without a copy of its rows."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, Lanes, as_lanes, load_some, local, splat, total
from simstudy.numeric.linalg import cholesky, dot, invert_lower

# Rows of every column that stay in the nearest cache together.
STRIP = 512
# The products of this many columns with as many others are summed at once, in registers.
TILE = 2

# X' and y, both contiguous.
Table = tuple[Floats, Floats]


class Factored(NamedTuple):
    """`factor` is that of A's `Basis`, whose values are `transform` times the `table`."""

    factor: Floats
    transform: Floats
    table: Table
    # What `factor` is a view of: (m, m, groups, lanes), with the data sets side by side.
    lanes: Floats

    def faults(self) -> Ints:
        """Why a data set has no least-squares fit, or `CONVERGED` if it has one."""
        pivots = self.factor.diagonal(0, 1, 2)
        ending = Ending.PERFECT_FIT.value * (pivots[:, -1] == 0)
        ending[~pivots[:, :-1].all(1)] = Ending.RANK_DEFICIENT
        ending[~np.isfinite(pivots.sum(1))] = Ending.NOT_FINITE
        return ending


def factorize(predictors: Floats, outcome: Floats, bounds: Ints, loss: float) -> Factored:
    """By Cholesky, or by Gram-Schmidt where cross-products would lose this factor of precision."""
    sets, m = len(bounds) - 1, len(predictors) + 1
    table = np.ascontiguousarray(predictors), np.ascontiguousarray(outcome)
    groups = -(-sets // WIDTH)
    lanes, inflation = np.zeros((2, m, m, groups, WIDTH)), np.zeros((groups, WIDTH))
    factor, transform = np.moveaxis(lanes.reshape(2, m, m, -1), -1, 1)[:, :sets]
    add_mean_products(table, bounds, factor)
    _factorize_each(lanes, inflation)
    if (poor := ~(inflation.ravel()[:sets] < loss)).any():
        values, exact = orthonormal(np.vstack(table), bounds)
        factor[poor], transform[poor], sound = exact[poor], np.eye(m), ~poor.repeat(np.diff(bounds))
        for target, source in zip(values, (*predictors, outcome), strict=True):
            np.copyto(target, source, where=sound)
        table = values[:-1], values[-1]
    return Factored(factor, transform, table, lanes[0])


@lean_kernel
def _factorize_each(lanes: Floats, inflation: Floats) -> None:
    """`inflation` is the sum of the columns' variance inflation factors, each less 1."""
    m = lanes.shape[1]
    for group in range(len(inflation)):
        factor, inverse = as_lanes(lanes)[0, :, :, group], as_lanes(lanes)[1, :, :, group]
        cholesky(factor, m)
        for a in range(m):
            for b in range(a + 1):
                inverse[a, b] = factor[a, b]
        invert_lower(inverse, m)
        for a in range(m):
            row, below = factor[a], inverse[a:, a]
            as_lanes(inflation)[group] += dot(row, row, a + 1) * dot(below, below, m - a) - 1


@lean_kernel
def add_mean_products(table: Table, bounds: Ints, out: Floats) -> None:
    """To the lower triangles of `out`, (sets, m, m)."""
    for index in range(len(out)):
        start, stop = bounds[index], bounds[index + 1]
        for strip in range(start, stop, STRIP):
            add_strip(table, strip, min(strip + STRIP, stop), 1 / (stop - start), out[index])


@inline
def add_strip(table: Table, start: int, stop: int, weight: float, out: Floats) -> None:
    """Add the weighted products of these rows, for as many columns as `out` has."""
    whole = stop - (stop - start) % WIDTH
    for top in range(0, len(out), TILE):
        for left in range(0, top + 1, TILE):
            sums = local(splat(0.0), TILE, TILE)
            for row in range(start, whole, WIDTH):
                _add_tile(table, top, left, row, WIDTH, sums)
            _add_tile(table, top, left, whole, stop - whole, sums)
            for i in range(TILE):
                for j in range(TILE):
                    if left + j <= top + i < len(out):
                        out[top + i, left + j] += total(sums[i, j]) * weight


@inline
def _add_tile(table: Table, top: int, left: int, row: int, count: int, sums: Lanes) -> None:
    for i in range(TILE):
        own = _rows(table, top + i, row, count)
        for j in range(TILE):
            sums[i, j] += own * _rows(table, left + j, row, count)


@inline
def _rows(table: Table, column: int, first: int, count: int) -> Lanes:
    """Up to eight rows. Any column beyond the predictors gives the outcome."""
    x, y = table
    return load_some(x[np.uint64(column)] if column < len(x) else y, first, count)
