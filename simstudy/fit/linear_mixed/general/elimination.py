"""Integrating out the units one by one, and the same in reverse for the gradient.

This is a sparse Cholesky factorisation whose pivots are whole units, so that G may be singular.
A unit whose columns hold N above B subtracts B T B' from the later columns, with T = (N + G^-1)^-1,
until only M is left. Going back, each entry is replaced by the deviance's derivative by it. That
is K on the diagonal and 2 K below it, where K is the effects' second moment given the data.
"""

from typing import NamedTuple

from simstudy.fit.linear_mixed.general.layout import Layout
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline, routine
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import cholesky, dot
from simstudy.numeric.sparse_cholesky import (
    Pattern,
    column_of,
    factorize,
    pull_outer,
    reverse,
    subtract_outer,
)

# One unit's small matrices: E N, E = I - N T, T and W = B' K B.
INFORMATION, KEPT, POSTERIOR, SQUARES = range(4)


class Entries(NamedTuple):
    """One point's entries in each lane, and their parts G, S and t."""

    flat: Floats
    effects: Floats
    residual: Floats
    scale: Floats


class Space(NamedTuple):
    """Room for one pass, in lanes; q is the most effects of a unit."""

    at: Entries
    anchor: Entries
    gradient: Entries
    matrix: Floats
    # The Cholesky factors of M, and of each level's G: (levels, q, q).
    root: Floats
    factors: Floats
    # (4, q, q) and (q + 1, longest column).
    small: Floats
    vectors: Floats


class Block(NamedTuple):
    """The matrix of one data set. Units have the columns `start:corner`, and A the rest."""

    data_set: int
    pattern: Pattern
    matrix: LaneArray
    start: int
    corner: int


@routine
def eliminate(layout: Layout, block: Block, space: Space) -> Lanes:
    """Leave M in the corner, and return the units' part of log det V."""
    for level, factor in enumerate(as_lanes(space.factors)):
        first, size = layout.firsts[level], layout.sizes[level]
        for i in range(size):
            for j in range(size):
                factor[i, j] = as_lanes(space.at.effects)[first + i, first + j]
        cholesky(factor, size, True)
    posterior, weighted = as_lanes(space.small)[POSTERIOR], as_lanes(space.vectors)[0]
    log_determinant, unit = splat(0.0), block.start
    while unit < block.corner:
        size = layout.sizes[layout.levels[unit]]
        log_determinant += log(_absorb(block, unit, size, layout.levels[unit], space))
        for i in range(size):
            for j in range(size):
                (rows, column), weight = _below(block, unit, size, j), posterior[i, j]
                for a in range(len(rows)):
                    weighted[a] = weight * column[a] + (weighted[a] if j else splat(0.0))
            rows, column = _below(block, unit, size, i)
            subtract_outer(block.pattern, block.matrix, rows, weighted, column)
        unit += size
    return log_determinant


@routine
def solve_corner(
    block: Block, factor: LaneArray, df: int, restricted: bool, weight: Lanes
) -> Lanes:
    """Return M's part of the deviance, and replace M by its derivatives.

    `df` is 0 unless the dispersion is profiled out. `weight` multiplies the outcome's derivatives.
    """
    pattern, start = block.pattern, block.corner
    rows, slopes = column_of(pattern, block.matrix, start)
    own, stop = Pattern(pattern.starts, pattern.rows, pattern.starts[start]), start + len(rows)
    for entry in range(len(factor)):
        factor[entry], slopes[entry] = slopes[entry], splat(0.0)
    factorize(own, factor, start, stop)
    deviance, last = splat(0.0), factor[-1]
    for column in range(start, stop - 1 if restricted else start):
        diagonal = own.starts[column] - own.origin
        deviance += 2.0 * log(factor[diagonal])
        slopes[diagonal] = 2.0 / factor[diagonal]
    slopes[len(factor) - 1] = 2.0 * weight * (df / last if df else last)
    reverse(own, factor, slopes, start, stop)
    return deviance + (df * log(last * last) if df else last * last)


@routine
def restore(layout: Layout, block: Block, space: Space) -> None:
    """`eliminate` run backwards. Each unit adds E N - E W E' to the gradient by G."""
    small, pulled = as_lanes(space.small), as_lanes(space.vectors)
    posterior, squares, unit = small[POSTERIOR], small[SQUARES], block.corner
    while unit > block.start:
        level = layout.levels[unit - 1]
        first, size = layout.firsts[level], layout.sizes[level]
        unit -= size
        _absorb(block, unit, size, level, space)
        for i in range(size):
            rows, column = _below(block, unit, size, i)
            clear(pulled[i, : len(rows)])
            pull_outer(block.pattern, block.matrix, rows, column, pulled[i])
            for j in range(i + 1):
                squares[i, j] = squares[j, i] = -0.5 * dot(pulled[j], column, len(rows))
        for i in range(size):
            rows, column = _below(block, unit, size, i)
            for a in range(len(rows)):
                column[a] = dot(posterior[i], pulled[:, a], size)
            _, column = column_of(block.pattern, block.matrix, unit + i)
            for j in range(size):
                slope = small[INFORMATION, i, j] - _sandwich(small[KEPT], squares, i, j, size)
                as_lanes(space.gradient.effects)[first + i, first + j] += slope
                if j >= i:
                    moment = posterior[i, j] + _sandwich(posterior, squares, i, j, size)
                    column[j - i] = moment if i == j else 2.0 * moment


@inline
def clear(lanes: LaneArray) -> None:
    for entry in range(len(lanes)):
        lanes[entry] = splat(0.0)


@inline
def _absorb(block: Block, unit: int, size: int, level: int, space: Space) -> Lanes:
    """Fill the small matrices of the unit that starts at this column, and return det(I + G N).

    Taking one column of G's factor at a time needs no inverse of G or of N.
    """
    small, vectors, determinant = as_lanes(space.small), as_lanes(space.vectors), splat(1.0)
    information, kept, pull, reach = small[INFORMATION], small[KEPT], vectors[0], vectors[1]
    for i in range(size):
        for j in range(size):
            _, column = column_of(block.pattern, block.matrix, unit + min(i, j))
            information[i, j], kept[i, j] = column[abs(i - j)], splat(1.0 * (i == j))
            small[POSTERIOR, i, j] = splat(0.0)
    for column in as_lanes(space.factors)[level].T[:size]:
        for i in range(size):
            pull[i], reach[i] = dot(information[i], column, size), dot(kept[:, i], column, size)
        pivot = 1.0 + dot(pull, column, size)
        determinant, share = determinant * pivot, 1.0 / pivot
        for i in range(size):
            for j in range(size):
                information[i, j] -= share * pull[i] * pull[j]
                kept[i, j] -= share * pull[i] * reach[j]
                small[POSTERIOR, i, j] += share * reach[i] * reach[j]
    return determinant


@inline
def _below(block: Block, unit: int, size: int, effect: int) -> tuple[Ints, LaneArray]:
    """The rows of a unit's B, and one of its columns."""
    rows, column = column_of(block.pattern, block.matrix, unit + effect)
    return rows[size - effect :], column[size - effect :]


@inline
def _sandwich(outer: LaneArray, inner: LaneArray, i: int, j: int, size: int) -> Lanes:
    """One entry of outer inner outer'."""
    entry = splat(0.0)
    for k in range(size):
        entry += outer[i, k] * dot(inner[k], outer[j], size)
    return entry
