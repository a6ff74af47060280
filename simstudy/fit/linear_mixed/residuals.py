"""The sparse matrix for correlated or unequal residuals, and the gradient by their parameters.

A subject with covariance V and columns C adds C' V^-1 C to the matrix. V^-1 is the sum of w w' over
the rows w of the inverse of V's Cholesky factor, and a subject cut short has the first of these.

V is linear in the entries: the scale coefficients are read at an anchor, and act to first order
beyond it. An anchor equal to the entries gives the model itself.
"""

from typing import NamedTuple

from simstudy.fit.linear_mixed.layout import Layout
from simstudy.fit.linear_mixed.subjects import Group, Subjects, group_of, span_of
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, routine
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import cholesky, dot, invert_lower
from simstudy.numeric.sparse_cholesky import Pattern, column_of, place, unsigned

# The square matrices: the rows w; V^-1, or going back 2 C K C'; the derivative by V.
ROOT, WEIGHTS, SLOPES = range(3)
# The vectors: each row's standard deviation, its relative change beyond the anchor, and two more.
SD, SHIFT, PRODUCT, PULL = range(4)


class Entries(NamedTuple):
    """G, S and t in lanes."""

    effects: Floats
    residual: Floats
    scale: Floats


class Desk(NamedTuple):
    """Room for one subject of n rows that meet c columns."""

    at: Entries
    anchor: Entries
    # In lanes: (3, n, n) and (4, n).
    squares: Floats
    vectors: Floats
    # C' as floats (c, n), and where each of these columns is in the matrix.
    columns: Floats
    sources: Ints


@routine
def add_subjects(
    layout: Layout, pattern: Pattern, subjects: Subjects, index: int, desk: Desk, matrix: LaneArray
) -> Lanes:
    """Fill the matrix, and return the subjects' part of log det V."""
    root, inverse = as_lanes(desk.squares)[ROOT], as_lanes(desk.squares)[WEIGHTS]
    end, log_determinant = layout.bounds[index + 1], splat(0.0)
    for entry in range(pattern.starts[end] - pattern.origin):
        matrix[entry] = splat(0.0)
    for family in range(subjects.sets[index], subjects.sets[index + 1]):
        rows, own = subjects.rows[_longest(subjects, family)], splat(0.0)
        _invert_factor(subjects, rows, desk)
        _clear(inverse, len(rows))
        for number in range(subjects.families[family], subjects.families[family + 1]):
            group = group_of(subjects, number)
            for row in range(group.known, group.size):
                own -= 2.0 * log(root[row, row])
                for i in range(row + 1):
                    weight = root[row, i]
                    for j in range(i + 1):
                        inverse[i, j] += weight * root[row, j]
            log_determinant += group.n_subjects * own
            _add_group(layout, pattern, subjects, group, end - layout.m, desk, matrix)
    return log_determinant


@inline
def _add_group(
    layout: Layout,
    pattern: Pattern,
    subjects: Subjects,
    group: Group,
    corner: int,
    desk: Desk,
    matrix: LaneArray,
) -> None:
    """Add each subject's C' V^-1 C. A's columns begin at the `corner`."""
    inverse, product = as_lanes(desk.squares)[WEIGHTS], as_lanes(desk.vectors)[PRODUCT]
    size, pairs = group.size, layout.m * (layout.m + 1) // 2
    if group.place >= 0:
        (_, own), pooled = column_of(pattern, matrix, corner), subjects.pooled[group.place :]
        for i in range(size):
            for j in range(i + 1):
                weight = inverse[i, j] * (0.5 if i == j else 1.0)
                for pair in range(pairs):
                    own[pair] += weight * pooled[pair]
                pooled = pooled[pairs:]
        return
    _mirror(inverse, size)
    for subject in range(group.n_subjects):
        rows = subjects.rows[span_of(subjects, group, subject)]
        for a in range(_read_columns(layout, subjects.data, rows, corner, desk)):
            for i in range(size):
                product[i] = dot(inverse[i], desk.columns[a], size)
            for b in range(a + 1):
                matrix[_entry(pattern, desk, a, b)] += dot(product, desk.columns[b], size)


@routine
def pull_subjects(
    layout: Layout,
    pattern: Pattern,
    subjects: Subjects,
    index: int,
    desk: Desk,
    matrix: LaneArray,
    gradient: Entries,
) -> None:
    """`add_subjects` run backwards, which adds to the gradient by the entries."""
    squares, corner = as_lanes(desk.squares), layout.bounds[index + 1] - layout.m
    last = subjects.sets[index + 1] - 1
    for family in range(last, subjects.sets[index] - 1, -1):
        rows, count = subjects.rows[_longest(subjects, family)], 0
        # The last family's factor is still on the desk.
        if family < last:
            _invert_factor(subjects, rows, desk)
        _clear(squares[WEIGHTS], len(rows))
        _clear(squares[SLOPES], len(rows))
        for number in range(subjects.families[family + 1] - 1, subjects.families[family] - 1, -1):
            group = group_of(subjects, number)
            _pull_group(layout, pattern, subjects, group, corner, desk, matrix)
            _mirror(squares[WEIGHTS], group.size)
            count += group.n_subjects
            for row in range(group.known, group.size):
                _pull_row(row, count, desk)
        _mirror(squares[SLOPES], len(rows))
        _pull_entries(subjects, rows, desk, gradient)


@inline
def _pull_group(
    layout: Layout,
    pattern: Pattern,
    subjects: Subjects,
    group: Group,
    corner: int,
    desk: Desk,
    matrix: LaneArray,
) -> None:
    """Add each subject's 2 C K C' to the weights."""
    spread, product = as_lanes(desk.squares)[WEIGHTS], as_lanes(desk.vectors)[PRODUCT]
    size, pairs = group.size, layout.m * (layout.m + 1) // 2
    if group.place >= 0:
        (_, own), pooled = column_of(pattern, matrix, corner), subjects.pooled[group.place :]
        for i in range(size):
            for j in range(i + 1):
                spread[i, j] += dot(own, pooled, pairs)
                pooled = pooled[pairs:]
        return
    for subject in range(group.n_subjects):
        rows = subjects.rows[span_of(subjects, group, subject)]
        for a in range(_read_columns(layout, subjects.data, rows, corner, desk)):
            for b in range(a + 1):
                moment, column = matrix[_entry(pattern, desk, a, b)], desk.columns[b]
                for i in range(size):
                    product[i] = moment * column[i] + (product[i] if b else splat(0.0))
            column = desk.columns[a]
            _add_both_ways(spread, product, column, size)


@inline
def _pull_row(row: int, count: int, desk: Desk) -> None:
    """Add the derivative by V of count log(1 / w[row]^2) + w' C K C' w, for one row w."""
    squares, vectors, size = as_lanes(desk.squares), as_lanes(desk.vectors), row + 1
    root, product, pull = squares[ROOT], vectors[PRODUCT], vectors[PULL]
    for i in range(size):
        product[i] = dot(squares[WEIGHTS, i], root[row], size)
    for k in range(size):
        share, pull[k] = -0.5 * dot(root[k], product, k + 1), splat(0.0)
        if k == row:
            share = 0.5 * (share + count)
        for i in range(k + 1):
            pull[i] += share * root[k, i]
    _add_both_ways(squares[SLOPES], pull, root[row], size)


@inline
def _add_both_ways(matrix: LaneArray, u: LaneArray, v: LaneArray, size: int) -> None:
    """Add u v' + v u' to the lower triangle."""
    for i in range(size):
        first, second = u[i], v[i]
        for j in range(i + 1):
            matrix[i, j] += first * v[j] + second * u[j]


@inline
def _clear(matrix: LaneArray, size: int) -> None:
    for i in range(size):
        for j in range(i + 1):
            matrix[i, j] = splat(0.0)


@inline
def _mirror(matrix: LaneArray, size: int) -> None:
    for i in range(size):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@inline
def _longest(subjects: Subjects, family: int) -> slice:
    return span_of(subjects, group_of(subjects, subjects.families[family + 1] - 1), 0)


@routine
def _invert_factor(subjects: Subjects, rows: Ints, desk: Desk) -> None:
    """Form V for these rows, and leave the inverse of its Cholesky factor on the desk."""
    matrix, vectors, traits = as_lanes(desk.squares)[ROOT], as_lanes(desk.vectors), subjects.traits
    effects, residual, scale = _in_lanes(desk.at)
    _, anchor, anchor_scale = _in_lanes(desk.anchor)
    sd, shift, own, corner = (
        vectors[SD],
        vectors[SHIFT],
        traits[1 + len(scale) :],
        subjects.first_own,
    )
    for i, row in enumerate(rows):
        exponent = shift[i] = splat(0.0)
        for w in range(len(scale)):
            exponent += 0.5 * traits[1 + w, row] * anchor_scale[w]
            shift[i] += 0.5 * traits[1 + w, row] * (scale[w] - anchor_scale[w])
        sd[i] = exp(exponent) if len(scale) else splat(1.0)
        for j in range(i + 1):
            times = unsigned(traits[0, row]), unsigned(traits[0, rows[j]])
            matrix[i, j] = (residual[times] + anchor[times] * (shift[i] + shift[j])) * sd[i] * sd[j]
        for e in range(len(own)):
            loading = dot(effects[corner + e, corner:], own[:, row], len(own))
            for j in range(i + 1):
                matrix[i, j] += loading * own[e, rows[j]]
    cholesky(matrix, len(rows))
    invert_lower(matrix, len(rows))


@routine
def _pull_entries(subjects: Subjects, rows: Ints, desk: Desk, gradient: Entries) -> None:
    """From the derivative by V, on the desk, to those by the entries."""
    slopes, sd, traits = as_lanes(desk.squares)[SLOPES], as_lanes(desk.vectors)[SD], subjects.traits
    (effects, residual, scale), anchor = _in_lanes(gradient), as_lanes(desk.anchor.residual)
    own, corner = traits[1 + len(scale) :], subjects.first_own
    for i, row in enumerate(rows):
        by_exponent = splat(0.0)
        for j in range(len(rows)):
            times = unsigned(traits[0, row]), unsigned(traits[0, rows[j]])
            slope = slopes[i, j] * sd[i] * sd[j]
            residual[times] += slope
            by_exponent += slope * anchor[times]
        for w in range(len(scale)):
            scale[w] += by_exponent * traits[1 + w, row]
        for e in range(len(own)):
            loading = splat(0.0)
            for j in range(len(rows)):
                loading += slopes[i, j] * own[e, rows[j]]
            for f in range(len(own)):
                effects[corner + f, corner + e] += loading * own[f, row]


@inline
def _in_lanes(entries: Entries) -> tuple[LaneArray, LaneArray, LaneArray]:
    return as_lanes(entries.effects), as_lanes(entries.residual), as_lanes(entries.scale)


@routine
def _read_columns(layout: Layout, data: Floats, rows: Ints, corner: int, desk: Desk) -> int:
    """Lay the columns that a subject's rows meet on the desk, and count them."""
    columns, sources, m = desk.columns, desk.sources, layout.m
    for a in range(m):
        sources[a] = corner + a
        for i, row in enumerate(rows):
            columns[a, i] = data[a, unsigned(row)]
    count = m
    for level in range(len(layout.sizes)):
        for effect in range(layout.sizes[level]):
            values, known = data[m + layout.firsts[level] + effect], count
            for i, row in enumerate(rows):
                sources[count], a = layout.members[level, row] + effect, known
                while sources[a] != sources[count]:
                    a += 1
                if a == count:
                    columns[a, : len(rows)], count = 0.0, count + 1
                columns[a, i] = values[row]
    return count


@inline
def _entry(pattern: Pattern, desk: Desk, a: int, b: int) -> int:
    """Where two of the desk's columns meet in the matrix."""
    first, second = desk.sources[a], desk.sources[b]
    return unsigned(place(pattern, min(first, second), max(first, second)))
