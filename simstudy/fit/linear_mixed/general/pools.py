"""The sparse matrix for independent, equal residuals, whose cross-products are formed once.

The first factor's units are integrated out first, so their N and B never change. Where each has one
effect, of variance g, those with equal N make a pool: they share T = g / (1 + g N), and the sum of
their B T B' needs only the sum of B B'.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.general.elimination import Block, Space, clear
from simstudy.fit.linear_mixed.general.layout import Layout
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, as_lanes, local, splat
from simstudy.numeric.sparse_cholesky import Pattern, column_of, place, subtract_outer, unsigned

MOST_POOLS = 128


class Pools(NamedTuple):
    # The whole batch's matrix.
    products: Floats
    # Each data set's first column that is in no pool. Its matrix in a pass starts there.
    starts: Ints
    # Data set `i` has `n_pools[i]`, whose N and number of units stand from its first column on.
    n_pools: Ints
    information: Floats
    counts: Ints
    # From `places[i]` on, for each pool: minus the sum of B B', laid out as the pass's matrix.
    places: Ints
    sums: Floats


def pool(layout: Layout, data: Floats, bounds: Ints, wanted: bool) -> Pools:
    entries, products = layout.pattern.starts, np.zeros(len(layout.pattern.rows))
    _add_rows(layout, data, bounds, products)
    starts, n_pools = layout.bounds[:-1].copy(), np.zeros(len(bounds) - 1, np.int64)
    counts, members = np.zeros((2, layout.bounds[-1]), np.int64)
    pools = Pools(products, starts, n_pools, np.empty(len(counts)), counts, bounds, products)
    if wanted:
        _find_pools(layout, pools, members)
    places = bounds_of(n_pools * (entries[layout.bounds[1:]] - entries[starts]))
    pools = pools._replace(places=places, sums=np.zeros(places[-1]))
    _sum_pools(layout, pools, members)
    return pools


@lean_kernel
def _add_rows(layout: Layout, data: Floats, bounds: Ints, products: Floats) -> None:
    pattern, m = layout.pattern, layout.m
    for index in range(len(bounds) - 1):
        start, stop = bounds[index], bounds[index + 1]
        for column in range(layout.bounds[index + 1] - m, layout.bounds[index + 1]):
            products[pattern.starts[column]] = stop - start
        for effect in range(len(layout.effects) if start < stop else 0):
            own, z = layout.columns[effect][start:stop], data[m + layout.effects[effect]][start:]
            for row in range(len(own)):
                first, value = pattern.starts[unsigned(own[row] + 1)] - m, z[row]
                for a in range(m):
                    products[unsigned(first + a)] += value * data[a, unsigned(start + row)]
            for other in range(len(layout.effects)):
                later, w = layout.columns[other][start:], data[m + layout.effects[other]][start:]
                for row in range(len(own) if later[0] >= own[0] else 0):
                    products[unsigned(place(pattern, own[row], later[row]))] += z[row] * w[row]


@lean_kernel
def _find_pools(layout: Layout, pools: Pools, members: Ints) -> None:
    """A data set's pools may take as much memory as their units would in lanes, or it has none."""
    entries = layout.pattern.starts
    for index in range(len(pools.starts)):
        first = stop = layout.bounds[index]
        level, found = layout.levels[first], 0
        while layout.levels[stop] == level < len(layout.sizes) and layout.sizes[level] == 1:
            stop += 1
        each = entries[layout.bounds[index + 1]] - entries[stop]
        most = min(WIDTH * (entries[stop] - entries[first]) // each, MOST_POOLS)
        for unit in range(first, stop):
            own, information = 0, pools.products[entries[unit]]
            while own < found and pools.information[first + own] != information:
                own += 1
            if own == most:
                found, stop = 0, first
                break
            pools.information[first + own], members[unit] = information, own
            pools.counts[first + own] += 1
            found = max(found, own + 1)
        pools.starts[index], pools.n_pools[index] = stop, found


@lean_kernel
def _sum_pools(layout: Layout, pools: Pools, members: Ints) -> None:
    whole = layout.pattern
    for index, start in enumerate(pools.starts):
        rest = Pattern(whole.starts, whole.rows, whole.starts[start])
        first, sums = _of_set(layout, pools, index)
        for unit in range(first, start):
            rows, column = column_of(whole, pools.products, unit)
            subtract_outer(rest, sums[members[unit]], rows[1:], column[1:], column[1:])


@inline
def _of_set(layout: Layout, pools: Pools, index: int) -> tuple[int, Floats]:
    """A data set's first column, and its sums: (pools, entries)."""
    sums, count = pools.sums[pools.places[index] : pools.places[index + 1]], pools.n_pools[index]
    return layout.bounds[index], sums.reshape(count, len(sums) // max(count, 1))


@routine
def add_pools(layout: Layout, pools: Pools, block: Block, space: Space) -> Lanes:
    """Fill the matrix with the pools integrated out, and return their part of log det V."""
    products, log_determinant = pools.products[block.pattern.origin :], splat(0.0)
    for entry in range(len(block.matrix)):
        block.matrix[entry] = splat(products[entry])
    first, sums = _of_set(layout, pools, block.data_set)
    posteriors = as_lanes(space.vectors)[0]
    for own in range(len(sums)):
        effect = layout.firsts[layout.levels[first]]
        variance = as_lanes(space.at.effects)[effect, effect]
        determinant = 1.0 + variance * pools.information[first + own]
        log_determinant += pools.counts[first + own] * log(determinant)
        posteriors[own] = variance / determinant
    add_times(sums.T, posteriors, block.matrix)
    return log_determinant


@routine
def pull_pools(layout: Layout, pools: Pools, block: Block, space: Space) -> None:
    """`add_pools` run backwards, which adds to the gradient by g."""
    first, sums = _of_set(layout, pools, block.data_set)
    by_posterior = as_lanes(space.vectors)[0, : len(sums)]
    clear(by_posterior)
    add_times(sums, block.matrix, by_posterior)
    for own in range(len(sums)):
        effect, information = layout.firsts[layout.levels[first]], pools.information[first + own]
        kept = 1.0 / (1.0 + as_lanes(space.at.effects)[effect, effect] * information)
        slope = kept * (pools.counts[first + own] * information + kept * by_posterior[own])
        as_lanes(space.gradient.effects)[effect, effect] += slope


@inline
def add_times(matrix: Floats, vector: LaneArray, out: LaneArray) -> None:
    """Add a matrix of floats times a vector of lanes. Four sums at a time stay in registers."""
    for first in range(0, len(matrix), 4):
        sums = local(splat(0.0), 4)
        for column in range(matrix.shape[1]):
            for row in range(4):
                own = unsigned(min(first + row, len(matrix) - 1))
                sums[row] += matrix[own, column] * vector[column]
        for row in range(4):
            if first + row < len(matrix):
                out[unsigned(first + row)] += sums[row]
