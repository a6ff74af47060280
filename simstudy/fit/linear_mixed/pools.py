"""The sparse matrix for independent, equal residuals, whose cross-products are formed once.

The first factor's units are integrated out first, so their N and B never change. Those with equal
N share one T, and make a pool: the sum of their B T B' needs only the sums of B's products.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.elimination import (
    POSTERIOR,
    SQUARES,
    Space,
    absorb_unit,
    add_slopes,
    below,
)
from simstudy.fit.linear_mixed.layout import Layout
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import dot
from simstudy.numeric.sparse_cholesky import (
    Pattern,
    column_of,
    place,
    subtract_outer,
    unsigned,
)

MOST_POOLS = 32


class Pools(NamedTuple):
    # The whole batch's matrix.
    products: Floats
    # Each data set's first column that is in no pool. Its matrix in a pass starts there.
    starts: Ints
    # (sets, MOST_POOLS): one unit of each pool, and how many it has. A count of 0 ends the list.
    units: Ints
    counts: Ints
    # From `places[i]` on: for each pool and pair of effects, minus B_i B_j' as one such matrix.
    places: Ints
    sums: Floats


def pool(layout: Layout, data: Floats, bounds: Ints, wanted: bool) -> Pools:
    products, shape = np.zeros(len(layout.pattern.rows)), (len(bounds) - 1, MOST_POOLS)
    _add_rows(layout, data, bounds, products)
    units, counts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    lengths, members = np.zeros(shape[0], np.int64), np.empty(layout.bounds[-1], np.int64)
    pools = Pools(products, layout.bounds[:-1].copy(), units, counts, lengths, products[:0])
    if wanted and len(layout.sizes):
        _find_pools(layout, pools, members, lengths)
        pools = pools._replace(places=bounds_of(lengths), sums=np.zeros(lengths.sum()))
        _sum_pools(layout, pools, members)
    return pools


@lean_kernel
def _add_rows(layout: Layout, data: Floats, bounds: Ints, products: Floats) -> None:
    pattern, m = layout.pattern, layout.m
    for index in range(len(bounds) - 1):
        start, stop = bounds[index], bounds[index + 1]
        for column in range(layout.bounds[index + 1] - m, layout.bounds[index + 1]):
            products[pattern.starts[column]] = stop - start
        for level, units in enumerate(layout.members[:, start:stop]):
            for effect in range(layout.sizes[level]):
                values = data[m + layout.firsts[level] + effect][start:stop]
                for row in range(len(values)):
                    last = products[
                        unsigned(pattern.starts[unsigned(units[row] + effect + 1)] - m) :
                    ]
                    for a in range(m):
                        last[a] += values[row] * data[a, unsigned(start + row)]
                for other, partners in enumerate(layout.members[:, start:stop]):
                    for later in range(layout.sizes[other] if start < stop else 0):
                        if partners[0] + later < units[0] + effect:
                            continue
                        factors = data[m + layout.firsts[other] + later][start:stop]
                        for row in range(len(values)):
                            entry = place(pattern, units[row] + effect, partners[row] + later)
                            products[unsigned(entry)] += values[row] * factors[row]


@lean_kernel
def _find_pools(layout: Layout, pools: Pools, members: Ints, lengths: Ints) -> None:
    """A data set's pools may take as much memory as their units would in lanes, or it has none."""
    starts = layout.pattern.starts
    for index in range(len(lengths)):
        first = stop = layout.bounds[index]
        while layout.levels[stop] == layout.levels[first] < len(layout.sizes):
            stop += 1
        if stop == first:
            continue
        size, units, counts = (
            layout.sizes[layout.levels[first]],
            pools.units[index],
            pools.counts[index],
        )
        each = size * size * (starts[layout.bounds[index + 1]] - starts[stop])
        most, found = min(WIDTH * (starts[stop] - starts[first]) // each, MOST_POOLS), 0
        for unit in range(first, stop, size):
            own = 0
            while own < found and not _alike(
                layout.pattern, pools.products, unit, units[own], size
            ):
                own += 1
            if own == most:
                counts[0], found, stop = 0, 0, first
                break
            units[own], members[unit], found = unit, own, max(found, own + 1)
            counts[own] += 1
        pools.starts[index], lengths[index] = stop, found * each


@inline
def _alike(pattern: Pattern, products: Floats, unit: int, other: int, size: int) -> bool:
    same = True
    for j in range(size):
        _, first = column_of(pattern, products, unit + j)
        _, second = column_of(pattern, products, other + j)
        for i in range(size - j):
            same &= first[i] == second[i]
    return same


@lean_kernel
def _sum_pools(layout: Layout, pools: Pools, members: Ints) -> None:
    whole = layout.pattern
    for index in range(len(pools.starts)):
        unit, rest = (
            layout.bounds[index],
            Pattern(whole.starts, whole.rows, whole.starts[pools.starts[index]]),
        )
        while unit < pools.starts[index]:
            size = layout.sizes[layout.levels[unit]]
            for i in range(size):
                for j in range(size):
                    rows, left = below(whole, pools.products, unit, size, i)
                    _, right = below(whole, pools.products, unit, size, j)
                    sums = pools.sums[
                        _sums(layout, pools, index, (members[unit] * size + i) * size + j)
                    ]
                    subtract_outer(rest, sums, rows, left, right)
            unit += size


@inline
def _sums(layout: Layout, pools: Pools, index: int, number: int) -> slice:
    """Where one of a data set's matrices of sums lies."""
    starts = layout.pattern.starts
    length = starts[layout.bounds[index + 1]] - starts[pools.starts[index]]
    first = pools.places[index] + number * length
    return slice(first, first + length)


@routine
def add_pools(layout: Layout, pools: Pools, index: int, space: Space) -> Lanes:
    """Fill the matrix with the pools integrated out, and return their part of log det V."""
    matrix, posterior = as_lanes(space.matrix), as_lanes(space.small)[POSTERIOR]
    starts, log_determinant = layout.pattern.starts, splat(0.0)
    products = pools.products[starts[pools.starts[index]] : starts[layout.bounds[index + 1]]]
    for entry in range(len(products)):
        matrix[entry] = splat(products[entry])
    for own in range(MOST_POOLS):
        unit, count = pools.units[index, own], pools.counts[index, own]
        if not count:
            break
        size = layout.sizes[layout.levels[unit]]
        log_determinant += count * log(
            absorb_unit(layout, layout.pattern, pools.products, unit, space)
        )
        for i in range(size):
            for j in range(size):
                weight, sums = (
                    posterior[i, j],
                    pools.sums[_sums(layout, pools, index, (own * size + i) * size + j)],
                )
                for entry in range(len(sums)):
                    matrix[entry] += weight * sums[entry]
    return log_determinant


@routine
def pull_pools(layout: Layout, pools: Pools, index: int, space: Space, gradient: LaneArray) -> None:
    """`add_pools` run backwards, which adds to the gradient by G."""
    matrix, squares = as_lanes(space.matrix), as_lanes(space.small)[SQUARES]
    for own in range(MOST_POOLS):
        unit, count = pools.units[index, own], pools.counts[index, own]
        if not count:
            break
        size = layout.sizes[layout.levels[unit]]
        absorb_unit(layout, layout.pattern, pools.products, unit, space)
        for i in range(size):
            for j in range(size):
                sums = pools.sums[_sums(layout, pools, index, (own * size + i) * size + j)]
                squares[i, j] = -dot(matrix, sums, len(sums))
        for i in range(size):
            for j in range(i):
                squares[i, j] = squares[j, i] = 0.5 * (squares[i, j] + squares[j, i])
        add_slopes(layout, unit, count, space, gradient)
