"""The mean of A'A in each data set, for A = [X y], without a copy of the rows."""

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, Lanes, load_some, local, splat, total

# Rows of every column that stay in the nearest cache together.
STRIP = 512
# The products of this many columns with as many others are summed at once, in registers.
TILE = 2

Table = tuple[Floats, Floats]


@lean_kernel
def add_mean_products(table: Table, bounds: Ints, out: Floats) -> None:
    """To the lower triangles of `out`, (sets, m, m). `table` is X' and y, both contiguous."""
    for index in range(len(out)):
        start, stop = bounds[index], bounds[index + 1]
        for strip in range(start, stop, STRIP):
            _add_strip(table, strip, min(strip + STRIP, stop), 1 / (stop - start), out[index])


@inline
def _add_strip(table: Table, start: int, stop: int, weight: float, out: Floats) -> None:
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
