"""Integrating out the units one by one, and the same in reverse for the gradient.

This is a sparse Cholesky factorisation whose pivots are whole units, so that G may be singular.
A unit whose columns hold N above B subtracts B T B' from the later columns, with T from `absorb`,
until only M is left. Going back, each entry is replaced by the deviance's derivative by it. That
is K on the diagonal and 2 K below it, where K is the effects' second moment given the data.
"""

from typing import NamedTuple

from simstudy.fit.linear_mixed.absorb import absorb
from simstudy.fit.linear_mixed.layout import Layout
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline, routine
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import dot, semidefinite_cholesky
from simstudy.numeric.sparse_cholesky import (
    Pattern,
    column_of,
    factorize,
    pull_outer,
    reverse,
    subtract_outer,
)

# One unit's small matrices: `absorb`'s E N, E and T, then W = B' K B.
INFORMATION, KEPT, POSTERIOR, SQUARES, SPARE = range(5)


class Space(NamedTuple):
    """Room for one data set, in lanes; q is the most effects of a unit."""

    matrix: Floats
    # The Cholesky factor of M.
    root: Floats
    # Each level's factor of G: (levels, q, q).
    factors: Floats
    # (5, q + 1, q + 1).
    small: Floats
    # (q, longest column).
    vectors: Floats


@routine
def factor_levels(layout: Layout, effects: LaneArray, space: Space) -> None:
    for level, factor in enumerate(as_lanes(space.factors)):
        first, size = layout.firsts[level], layout.sizes[level]
        for i in range(size):
            for j in range(size):
                factor[i, j] = effects[first + i, first + j]
        semidefinite_cholesky(factor, size)


@inline
def absorb_unit(
    layout: Layout, pattern: Pattern, matrix: LaneArray, unit: int, space: Space
) -> Lanes:
    """Fill the small matrices of the unit that starts at this column, and return det(I + G N)."""
    level, small = layout.levels[unit], as_lanes(space.small)
    size, information, factor = layout.sizes[level], small[INFORMATION], as_lanes(space.factors)
    for j in range(size):
        _, column = column_of(pattern, matrix, unit + j)
        for i in range(j, size):
            information[i, j] = information[j, i] = splat(column[i - j])
    return absorb(factor[level], information, small[KEPT], small[POSTERIOR], small[SPARE], size)


@inline
def below(
    pattern: Pattern, matrix: LaneArray, unit: int, size: int, effect: int
) -> tuple[Ints, LaneArray]:
    """The rows of a unit's B, and one of its columns."""
    rows, column = column_of(pattern, matrix, unit + effect)
    return rows[size - effect :], column[size - effect :]


@routine
def eliminate(layout: Layout, pattern: Pattern, start: int, stop: int, space: Space) -> Lanes:
    """Integrate out the units of these columns, and return their part of log det V."""
    matrix, posterior = as_lanes(space.matrix), as_lanes(space.small)[POSTERIOR]
    log_determinant, weighted, unit = splat(0.0), as_lanes(space.vectors)[0], start
    while unit < stop:
        size = layout.sizes[layout.levels[unit]]
        log_determinant += log(absorb_unit(layout, pattern, matrix, unit, space))
        for i in range(size):
            for j in range(size):
                (rows, column), weight = below(pattern, matrix, unit, size, j), posterior[i, j]
                for a in range(len(rows)):
                    weighted[a] = weight * column[a] + (weighted[a] if j else splat(0.0))
            rows, column = below(pattern, matrix, unit, size, i)
            subtract_outer(pattern, matrix, rows, weighted, column)
        unit += size
    return log_determinant


@routine
def solve_root(
    pattern: Pattern, start: int, stop: int, space: Space, df: int, restricted: bool, weight: Lanes
) -> Lanes:
    """Return M's part of the deviance, and replace M by its derivatives.

    `df` is 0 unless the dispersion is profiled out. `weight` multiplies the outcome's derivatives.
    """
    (_, slopes), factor = column_of(pattern, as_lanes(space.matrix), start), as_lanes(space.root)
    own, deviance = Pattern(pattern.starts, pattern.rows, pattern.starts[start]), splat(0.0)
    for entry in range(len(factor)):
        factor[entry], slopes[entry] = slopes[entry], splat(0.0)
    factorize(own, factor, start, stop)
    for column in range(start, stop - 1 if restricted else start):
        diagonal = own.starts[column] - own.origin
        deviance += 2.0 * log(factor[diagonal])
        slopes[diagonal] = 2.0 / factor[diagonal]
    last = factor[len(factor) - 1]
    slopes[len(factor) - 1] = 2.0 * weight * (df / last if df else last)
    reverse(own, factor, slopes, start, stop)
    return deviance + (df * log(last * last) if df else last * last)


@routine
def restore(
    layout: Layout, pattern: Pattern, start: int, stop: int, space: Space, gradient: LaneArray
) -> None:
    """`eliminate` run backwards, which adds to the gradient by G."""
    matrix, small, pulled = as_lanes(space.matrix), as_lanes(space.small), as_lanes(space.vectors)
    posterior, squares, unit = small[POSTERIOR], small[SQUARES], stop
    while unit > start:
        size = layout.sizes[layout.levels[unit - 1]]
        unit -= size
        absorb_unit(layout, pattern, matrix, unit, space)
        for i in range(size):
            rows, column = below(pattern, matrix, unit, size, i)
            for a in range(len(rows)):
                pulled[i, a] = splat(0.0)
            pull_outer(pattern, matrix, rows, column, pulled[i])
            for j in range(i + 1):
                squares[i, j] = squares[j, i] = -0.5 * dot(pulled[j], column, len(rows))
        add_slopes(layout, unit, 1, space, gradient)
        for i in range(size):
            rows, column = below(pattern, matrix, unit, size, i)
            for a in range(len(rows)):
                column[a] = dot(posterior[i], pulled[:, a], size)
            _, column = column_of(pattern, matrix, unit + i)
            for j in range(i, size):
                moment = posterior[i, j] + _sandwich(posterior, squares, i, j, size)
                column[j - i] = moment if i == j else 2.0 * moment


@inline
def add_slopes(layout: Layout, unit: int, count: int, space: Space, gradient: LaneArray) -> None:
    """Add count E N - E W E' to the gradient by G, for so many units like this one."""
    level, small = layout.levels[unit], as_lanes(space.small)
    first, size = layout.firsts[level], layout.sizes[level]
    for i in range(size):
        for j in range(size):
            explained = _sandwich(small[KEPT], small[SQUARES], i, j, size)
            gradient[first + i, first + j] += count * small[INFORMATION, i, j] - explained


@inline
def _sandwich(outer: LaneArray, inner: LaneArray, i: int, j: int, size: int) -> Lanes:
    """One entry of outer inner outer'."""
    entry = splat(0.0)
    for k in range(size):
        entry += outer[i, k] * dot(inner[k], outer[j], size)
    return entry
