"""The sparse matrix for correlated or unequal residuals, and the gradient by their parameters.

A subject with covariance V and columns C adds C' V^-1 C to the matrix. V^-1 is the sum of w w' over
the rows w of the inverse of V's Cholesky factor, and a subject cut short has the first of these.

V is linear in the entries: the scale coefficients are read at an anchor, and act to first order
beyond it. An anchor equal to the entries gives the model itself.
"""

from typing import NamedTuple

from simstudy.fit.linear_mixed.general.elimination import Block, Space, clear
from simstudy.fit.linear_mixed.general.layout import Layout
from simstudy.fit.linear_mixed.general.pools import add_times
from simstudy.fit.linear_mixed.general.subjects import Subjects, span_of
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, routine
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import cholesky, dot, invert_lower
from simstudy.numeric.sparse_cholesky import column_of, place, unsigned

# The vectors: each row's standard deviation, its relative change beyond the anchor, and two more.
SD, SHIFT, PRODUCT, PULL = range(4)


class Desk(NamedTuple):
    """Room for one subject of n rows that meet c columns."""

    # In lanes: the rows w (n, n), and the vectors (4, n).
    root: Floats
    vectors: Floats
    # Lower triangles in lanes, row by row. The weights are V^-1 with half its diagonal, and going
    # back 2 C K C'. The slopes are the derivatives by V.
    weights: Floats
    slopes: Floats
    # C' as floats (c, n), and where each of these columns is in the matrix.
    columns: Floats
    sources: Ints


@routine
def add_subjects(
    layout: Layout, subjects: Subjects, block: Block, space: Space, desk: Desk
) -> Lanes:
    """Fill the matrix, and return the subjects' part of log det V."""
    root, weights, log_determinant = as_lanes(desk.root), as_lanes(desk.weights), splat(0.0)
    clear(block.matrix)
    for family in range(subjects.sets[block.data_set], subjects.sets[block.data_set + 1]):
        first, stop = subjects.families[family], subjects.families[family + 1]
        rows, own, known = subjects.rows[span_of(subjects, stop - 1, 0)], splat(0.0), 0
        _invert_factor(subjects, rows, space, desk)
        clear(weights[: _at(len(rows), 0)])
        for group in range(first, stop):
            for row in range(known, subjects.sizes[group]):
                own -= 2.0 * log(root[row, row])
                for i in range(row + 1):
                    for j in range(i + 1):
                        weights[_at(i, j)] += root[row, i] * root[row, j] * (1.0 if j < i else 0.5)
            log_determinant += subjects.counts[group] * own
            _add_group(layout, subjects, group, block, desk)
            known = subjects.sizes[group]
    return log_determinant


@inline
def _add_group(layout: Layout, subjects: Subjects, group: int, block: Block, desk: Desk) -> None:
    """Add each subject's C' V^-1 C."""
    weights, product = as_lanes(desk.weights), as_lanes(desk.vectors)[PRODUCT]
    pooled = subjects.pooled[subjects.places[group] : subjects.places[group + 1]]
    if len(pooled):
        add_times(pooled.T, weights, column_of(block.pattern, block.matrix, block.corner)[1])
        return
    for subject in range(subjects.counts[group]):
        rows = subjects.rows[span_of(subjects, group, subject)]
        for a in range(_read_columns(layout, subjects.data, rows, block.corner, desk)):
            column = desk.columns[a]
            for i in range(len(rows)):
                product[i] = _row_times(weights, i, column, len(rows))
                product[i] += weights[_at(i, i)] * column[i]
            for b in range(a + 1):
                block.matrix[_entry(block, desk, a, b)] += dot(product, desk.columns[b], len(rows))


@routine
def pull_subjects(
    layout: Layout, subjects: Subjects, block: Block, space: Space, desk: Desk
) -> None:
    """`add_subjects` run backwards, which adds to the gradient by the entries."""
    last = subjects.sets[block.data_set + 1] - 1
    for family in range(last, subjects.sets[block.data_set] - 1, -1):
        first, stop = subjects.families[family], subjects.families[family + 1]
        rows, count = subjects.rows[span_of(subjects, stop - 1, 0)], 0
        # The last family's factor is still on the desk.
        if family < last:
            _invert_factor(subjects, rows, space, desk)
        clear(as_lanes(desk.weights)[: _at(len(rows), 0)])
        clear(as_lanes(desk.slopes)[: _at(len(rows), 0)])
        for group in range(stop - 1, first - 1, -1):
            _pull_group(layout, subjects, group, block, desk)
            count += subjects.counts[group]
            known = subjects.sizes[group - 1] if group > first else 0
            for row in range(known, subjects.sizes[group]):
                _pull_row(row, count, desk)
        _pull_entries(subjects, rows, space, desk)


@inline
def _pull_group(layout: Layout, subjects: Subjects, group: int, block: Block, desk: Desk) -> None:
    """Add each subject's 2 C K C' to the weights."""
    weights, product = as_lanes(desk.weights), as_lanes(desk.vectors)[PRODUCT]
    pooled = subjects.pooled[subjects.places[group] : subjects.places[group + 1]]
    if len(pooled):
        add_times(pooled, column_of(block.pattern, block.matrix, block.corner)[1], weights)
        return
    for subject in range(subjects.counts[group]):
        rows = subjects.rows[span_of(subjects, group, subject)]
        for a in range(_read_columns(layout, subjects.data, rows, block.corner, desk)):
            for b in range(a + 1):
                moment, column = block.matrix[_entry(block, desk, a, b)], desk.columns[b]
                for i in range(len(rows)):
                    product[i] = moment * column[i] + (product[i] if b else splat(0.0))
            _add_both_ways(weights, product, desk.columns[a], len(rows))


@inline
def _pull_row(row: int, count: int, desk: Desk) -> None:
    """Add the derivative by V of count log(1 / w[row]^2) + w' C K C' w, for one row w."""
    root, vectors, size = as_lanes(desk.root), as_lanes(desk.vectors), row + 1
    product, pull = vectors[PRODUCT], vectors[PULL]
    for k in range(size):
        product[k] = _row_times(as_lanes(desk.weights), k, root[row], size)
        share, pull[k] = -0.5 * dot(root[k], product, k + 1), splat(0.0)
        if k == row:
            share = 0.5 * (share + count)
        for i in range(k + 1):
            pull[i] += share * root[k, i]
    _add_both_ways(as_lanes(desk.slopes), pull, root[row], size)


@inline
def _at(i: int, j: int) -> int:
    """Where a triangle holds the entry j <= i."""
    return unsigned((i * (i + 1) >> 1) + j)


@inline
def _row_times(triangle: LaneArray, i: int, vector: LaneArray, size: int) -> Lanes:
    """One row of a symmetric matrix, times the vector."""
    product = dot(triangle[_at(i, 0) :], vector, i + 1)
    for j in range(i + 1, size):
        product += triangle[_at(j, i)] * vector[j]
    return product


@inline
def _add_both_ways(triangle: LaneArray, u: LaneArray, v: LaneArray, size: int) -> None:
    """Add u v' + v u'."""
    for i in range(size):
        first, second = u[i], v[i]
        for j in range(i + 1):
            triangle[_at(i, j)] += first * v[j] + second * u[j]


@routine
def _invert_factor(subjects: Subjects, rows: Ints, space: Space, desk: Desk) -> None:
    """Form V for these rows, and leave the inverse of its Cholesky factor on the desk."""
    matrix, vectors, own = as_lanes(desk.root), as_lanes(desk.vectors), subjects.own
    residual, scale = as_lanes(space.at.residual), as_lanes(space.at.scale)
    anchor, anchor_scale = as_lanes(space.anchor.residual), as_lanes(space.anchor.scale)
    effects = as_lanes(space.at.effects)[subjects.first_own :, subjects.first_own :]
    sd, shift = vectors[SD], vectors[SHIFT]
    for i, row in enumerate(rows):
        exponent = shift[i] = splat(0.0)
        for w in range(len(scale)):
            exponent += 0.5 * subjects.scale[w, row] * anchor_scale[w]
            shift[i] += 0.5 * subjects.scale[w, row] * (scale[w] - anchor_scale[w])
        sd[i] = exp(exponent) if len(scale) else splat(1.0)
        for j in range(i + 1):
            times = unsigned(subjects.times[row]), unsigned(subjects.times[rows[j]])
            matrix[i, j] = (residual[times] + anchor[times] * (shift[i] + shift[j])) * sd[i] * sd[j]
        for e in range(len(own)):
            loading = dot(effects[e], own[:, row], len(own))
            for j in range(i + 1):
                matrix[i, j] += loading * own[e, rows[j]]
    cholesky(matrix, len(rows))
    invert_lower(matrix, len(rows))


@routine
def _pull_entries(subjects: Subjects, rows: Ints, space: Space, desk: Desk) -> None:
    """From the derivatives by V, on the desk, to those by the entries."""
    slopes, sd, own = as_lanes(desk.slopes), as_lanes(desk.vectors)[SD], subjects.own
    residual, scale = as_lanes(space.gradient.residual), as_lanes(space.gradient.scale)
    effects = as_lanes(space.gradient.effects)[subjects.first_own :, subjects.first_own :]
    for i, row in enumerate(rows):
        by_exponent = splat(0.0)
        for j in range(len(rows)):
            times = unsigned(subjects.times[row]), unsigned(subjects.times[rows[j]])
            slope = slopes[_at(max(i, j), min(i, j))] * sd[i] * sd[j]
            residual[times] += slope
            by_exponent += slope * as_lanes(space.anchor.residual)[times]
        for w in range(len(scale)):
            scale[w] += by_exponent * subjects.scale[w, row]
        for e in range(len(own)):
            loading = splat(0.0)
            for j in range(len(rows)):
                loading += slopes[_at(max(i, j), min(i, j))] * own[e, rows[j]]
            for f in range(len(own)):
                effects[f, e] += loading * own[f, row]


@routine
def _read_columns(layout: Layout, data: Floats, rows: Ints, corner: int, desk: Desk) -> int:
    """Lay the columns that a subject's rows meet on the desk, and count them."""
    columns, sources, count = desk.columns, desk.sources, layout.m
    for a in range(count):
        sources[a] = corner + a
        for i, row in enumerate(rows):
            columns[a, i] = data[a, unsigned(row)]
    for own, effect in enumerate(layout.effects):
        known = count
        for i, row in enumerate(rows):
            sources[count], a = layout.columns[own, row], known
            while sources[a] != sources[count]:
                a += 1
            if a == count:
                columns[a, : len(rows)], count = 0.0, count + 1
            columns[a, i] = data[layout.m + effect, row]
    return count


@inline
def _entry(block: Block, desk: Desk, a: int, b: int) -> int:
    """Where two of the desk's columns meet in the matrix."""
    first, second = desk.sources[a], desk.sources[b]
    return unsigned(place(block.pattern, min(first, second), max(first, second)))
