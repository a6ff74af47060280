"""Integrating out a tree's units, and the same in reverse for the gradient.

Lanes are eight parameter points for one data set. A node whose rows hold [B N] takes B' T B from
its ancestors, with T from `absorb`, until M is left at the root. Going back, each entry is replaced
by K, the deviance's derivative by that entry, which is the effects' second moment given the data.
"""

from typing import NamedTuple

from simstudy.fit.linear_mixed.absorb import absorb
from simstudy.fit.linear_mixed.tree import (
    BUSY,
    LEVEL,
    LIST,
    SIZE,
    WIDTH,
    Tree,
    row_address,
    unsigned,
)
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline, routine
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import cholesky, invert_lower, semidefinite_cholesky


class Space(NamedTuple):
    """Room for one data set. Every array ends in an axis of lanes; q is the most effects."""

    matrix: Floats
    # Each level's factor of G: (levels, q, q).
    factors: Floats
    # E, T and H for each of a data set's nodes, end to end.
    kept: Floats
    # B K: (q, widest).
    rows: Floats
    # Small matrices: (4, q + 1, q + 1).
    small: Floats
    root: Floats


@routine
def eliminate(tree: Tree, index: int, effects: LaneArray, space: Space) -> Lanes:
    """Leave M at the root, and return the random effects' part of log det V."""
    nodes, matrix, small = tree.nodes, as_lanes(space.matrix), as_lanes(space.small)
    factors, saved = as_lanes(space.factors), as_lanes(space.kept)
    for level in range(len(tree.levels)):
        first, size = tree.levels[level, 0], tree.levels[level, 1]
        for i in range(size):
            for j in range(size):
                factors[level, i, j] = effects[first + i, first + j]
        semidefinite_cholesky(factors[level], size)
    log_determinant, used = splat(0.0), 0
    information, kept, posterior = small[0], small[1], small[2]
    for node in range(tree.roots[index + 1] - 1, tree.roots[index], -1):
        size, width, listed = nodes[node, SIZE], nodes[node, WIDTH], tree.lists[nodes[node, LIST] :]
        for i in range(size):
            for j in range(i + 1):
                information[i, j] = information[j, i] = matrix[
                    row_address(nodes, node, i) + width + j
                ]
        factor = factors[nodes[node, LEVEL]]
        log_determinant += log(absorb(factor, information, kept, posterior, small[3], size))
        for i in range(size):
            own = matrix[row_address(nodes, node, i) :]
            for j in range(size):
                saved[used, 0], saved[used, 1] = information[i, j], kept[i, j]
                saved[used, 2], used = posterior[i, j], used + 1
            for a in range(width):
                effect, target = splat(0.0), matrix[unsigned(listed[a, 0]) :]
                for j in range(size):
                    effect += posterior[i, j] * matrix[unsigned(row_address(nodes, node, j) + a)]
                if listed[a, 1] == a:
                    for b in range(a + 1):
                        target[b] -= effect * own[b]
                else:
                    for b in range(a + 1):
                        target[unsigned(listed[b, 1])] -= effect * own[b]
    return log_determinant


@routine
def solve_root(space: Space, df: float, restricted: bool, outcome_weight: Lanes) -> Lanes:
    """Replace M by K, and return its part of the deviance. `df` is 0 unless d is profiled."""
    matrix, inverse = as_lanes(space.matrix), as_lanes(space.root)
    m, deviance = len(inverse), splat(0.0)
    cholesky(inverse, m)
    for a in range((m - 1) * restricted):
        deviance += 2.0 * log(inverse[a, a])
    squares = inverse[m - 1, m - 1] * inverse[m - 1, m - 1]
    deviance += df * log(squares) if df else squares
    weight = outcome_weight * df if df else outcome_weight * squares
    invert_lower(inverse, m)
    for a in range(m):
        for b in range(a + 1):
            entry = weight * inverse[m - 1, a] * inverse[m - 1, b]
            for c in range(a, (m - 1) * restricted):
                entry += inverse[c, a] * inverse[c, b]
            matrix[a * (a + 1) // 2 + b] = entry
    return deviance


@routine
def restore(tree: Tree, index: int, space: Space, gradient: LaneArray, whole: bool) -> None:
    """Spread K down from the root, and add H - E W E' to G's gradient, where W = B K B'.

    Without `whole`, K stops short of the leaves, which halves the work.
    """
    nodes, matrix, small = tree.nodes, as_lanes(space.matrix), as_lanes(space.small)
    rows, saved, used = as_lanes(space.rows), as_lanes(space.kept), 0
    for node in range(tree.roots[index] + 1, tree.roots[index + 1]):
        used += nodes[node, SIZE] ** 2
    for node in range(tree.roots[index] + 1, tree.roots[index + 1]):
        size, width = nodes[node, SIZE], nodes[node, WIDTH]
        used, first = used - size * size, tree.levels[nodes[node, LEVEL], 0]
        own, squares, spread = saved[used:], small[0], whole or nodes[node, BUSY] == 1
        for i in range(size):
            row = matrix[row_address(nodes, node, i) :]
            _times_ancestors(tree.lists[nodes[node, LIST] :], matrix, row, rows[i, :width], spread)
            for j in range(i + 1):
                product, partner = splat(0.0), matrix[row_address(nodes, node, j) :]
                for a in range(width):
                    product += rows[i, a] * partner[a] + rows[j, a] * row[a]
                squares[i, j] = squares[j, i] = 0.5 * product if spread else product
        for i in range(size):
            target = matrix[row_address(nodes, node, i) :]
            for a in range(width if spread else 0):
                entry = splat(0.0)
                for j in range(size):
                    entry -= own[i * size + j, 2] * rows[j, a]
                target[a] = entry
            for k in range(size):
                by_kept, by_posterior = splat(0.0), splat(0.0)
                for j in range(size):
                    by_kept += own[i * size + j, 1] * squares[j, k]
                    by_posterior += own[i * size + j, 2] * squares[j, k]
                small[1, 0, k], small[2, 0, k] = by_kept, by_posterior
            for j in range(size):
                slope, moment = own[i * size + j, 0], own[i * size + j, 2]
                for k in range(size):
                    slope -= small[1, 0, k] * own[j * size + k, 1]
                    moment += small[2, 0, k] * own[j * size + k, 2]
                gradient[first + i, first + j] += slope
                if j <= i:
                    target[width + j] = moment


@inline
def _times_ancestors(
    listed: Ints, matrix: LaneArray, row: LaneArray, out: LaneArray, whole: bool
) -> None:
    """K times the row, or else K's lower triangle with half its diagonal."""
    for a in range(len(out)):
        moments, own = matrix[unsigned(listed[a, 0]) :], row[a]
        product = moments[unsigned(listed[a, 1])] * own
        if whole:
            for b in range(a):
                moment = moments[unsigned(listed[b, 1])]
                out[b] += moment * own
                product += moment * row[b]
        elif listed[a, 1] == a:
            product *= 0.5
            for b in range(a):
                product += moments[b] * row[b]
        else:
            product *= 0.5
            for b in range(a):
                product += moments[unsigned(listed[b, 1])] * row[b]
        out[a] = product
