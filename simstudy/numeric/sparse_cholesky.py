"""The Cholesky factor of a sparse matrix, and its adjoint, on floats or on lanes.

A matrix is its lower triangle, column by column. The routines work in place on the columns
`start:stop`, which must end a diagonal block. Derivatives are by the stored entries, so that one
below the diagonal counts for its mirror image too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.numeric.arrays import Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LaneArray, sqrt

# numba checks every signed index for counting from the end.
unsigned: Any = np.uint64


class Pattern(NamedTuple):
    """Column j of the factor has the entries `starts[j]:starts[j + 1]`, in ascending `rows`."""

    starts: Ints
    rows: Ints
    # The first entry that a matrix holds, where it holds only some of the columns.
    origin: int


def fill_in(entries: Sequence[tuple[Ints, Ints]], size: int, longest: int) -> Pattern:
    """The factor's pattern, for a matrix with these columns and rows on or below its diagonal.

    Of a dense piece, the first column is enough. A column of more than `longest` entries is an
    `OverflowError`.
    """
    bounds = np.zeros(size + 2, np.int64)
    for columns, rows in entries:
        _deal(columns, rows, bounds[2:], bounds[:0])
    by_row = np.empty(np.cumsum(bounds, out=bounds)[-1], np.int64)
    for columns, rows in entries:
        _deal(columns, rows, bounds[1:], by_row)
    starts, tree = np.zeros(size + 1, np.int64), np.empty((2, size), np.int64)
    if not _climb(bounds, by_row, tree, starts[1:], starts[:0], longest):
        raise OverflowError
    np.cumsum(starts, out=starts)
    pattern = Pattern(starts, np.empty(starts[-1], np.int64), 0)
    _climb(bounds, by_row, tree, starts[:-1].copy(), pattern.rows, starts[-1])
    return pattern


def analyse(pieces: Ints, size: int, longest: int) -> tuple[Pattern, Ints]:
    """`fill_in` for a sum of dense pieces. Each row of `pieces` has one's columns, ascending.

    Also returns where each piece's entries lie in the factor: (pieces, k, k), symmetric.
    """
    pattern = fill_in([(np.repeat(pieces[:, :1], pieces.shape[1]), pieces.ravel())], size, longest)
    places = np.empty((*pieces.shape, pieces.shape[1]), np.int64)
    _locate(pattern, pieces, places)
    return pattern, places


@lean_kernel
def _deal(columns: Ints, rows: Ints, ends: Ints, by_row: Ints) -> None:
    """Advance each row's end, and write its earlier columns if there is room for them."""
    for entry in range(len(rows)):
        if rows[entry] != columns[entry]:
            if len(by_row):
                by_row[unsigned(ends[unsigned(rows[entry])])] = columns[entry]
            ends[unsigned(rows[entry])] += 1


@lean_kernel
def _climb(bounds: Ints, by_row: Ints, tree: Ints, ends: Ints, rows: Ints, limit: int) -> bool:
    """Row i has an entry in each column on the elimination tree's paths from its own columns to i.

    Advances each column's end, and writes the rows if there is room for them. Stops with False
    where an end passes the limit.
    """
    parent, visitor = tree[0], tree[1]
    for row in range(len(ends)):
        parent[row], visitor[row] = len(ends), row
        if len(rows):
            rows[ends[row]] = row
        ends[row] += 1
        for first in by_row[bounds[row] : bounds[row + 1]]:
            column = unsigned(first)
            while visitor[column] != row:
                if ends[column] >= limit:
                    return False
                if len(rows):
                    rows[unsigned(ends[column])] = row
                ends[column] += 1
                visitor[column], parent[column] = row, min(parent[column], row)
                column = unsigned(parent[column])
    return True


@lean_kernel
def _locate(pattern: Pattern, pieces: Ints, places: Ints) -> None:
    for index, piece in enumerate(pieces):
        for k in range(len(piece)):
            for j in range(k + 1):
                places[index, k, j] = places[index, j, k] = place(pattern, piece[j], piece[k])


@inline
def place(pattern: Pattern, column: int, row: int) -> int:
    """Where a matrix holds an entry of the pattern."""
    start, stop = pattern.starts[unsigned(column)], pattern.starts[unsigned(column + 1)]
    below = _find(pattern.rows[unsigned(start) : unsigned(stop)], row) if row != column else 0
    return start - pattern.origin + below


@inline
def column_of(pattern: Pattern, matrix: LaneArray, column: int) -> tuple[Ints, LaneArray]:
    """Its rows, and the matrix from its diagonal on."""
    start, stop = pattern.starts[unsigned(column)], pattern.starts[unsigned(column + 1)]
    rows = pattern.rows[unsigned(start) : unsigned(stop)]
    return rows, matrix[unsigned(start - pattern.origin) :]


@inline
def _find(rows: Ints, row: int) -> int:
    """Bisection for a row after the first. It ends at once if no gap follows the second."""
    low, high = 0, min(row - rows[1] + 1, len(rows) - 1)
    while rows[unsigned(high)] != row:
        middle = (low + high) >> 1
        low, high = (middle, high) if rows[unsigned(middle)] < row else (low, middle)
    return high


@inline
def subtract_outer(
    pattern: Pattern, matrix: LaneArray, rows: Ints, left: LaneArray, right: LaneArray
) -> None:
    """Subtract left right' from the matrix. The vectors' `rows` are the last of some column."""
    for a in range(len(rows)):
        (own, column), first, multiple = column_of(pattern, matrix, rows[a]), rows[a], left[a]
        if len(own) == len(rows) - a:
            for b in range(len(own)):
                column[b] -= multiple * right[unsigned(a + b)]
        else:
            column[0] -= multiple * right[a]
            dense = own[-1] - first < len(own)
            for b in range(unsigned(a + 1), unsigned(len(rows))):
                entry = rows[b] - first if dense else _find(own, rows[b])
                column[unsigned(entry)] -= multiple * right[b]


@inline
def pull_outer(
    pattern: Pattern, slopes: LaneArray, rows: Ints, vector: LaneArray, out: LaneArray
) -> None:
    """The adjoint of subtracting v v': add to `out` the derivatives by v."""
    for a in range(len(rows)):
        (own, column), first, multiple = column_of(pattern, slopes, rows[a]), rows[a], vector[a]
        slope = out[a] - 2.0 * column[0] * multiple
        same, dense = len(own) == len(rows) - a, own[-1] - first < len(own)
        for b in range(unsigned(a + 1), unsigned(len(rows))):
            entry = np.int64(b) - a if same else rows[b] - first if dense else _find(own, rows[b])
            by_entry = column[unsigned(entry)]
            slope -= by_entry * vector[b]
            out[b] -= by_entry * multiple
        out[a] = slope


@inline
def factorize(pattern: Pattern, factor: LaneArray, start: int, stop: int) -> None:
    """Replace a positive definite matrix by its factor L."""
    for index in range(start, stop):
        rows, column = column_of(pattern, factor, index)
        column[0] = sqrt(column[0])
        reciprocal = 1.0 / column[0]
        for entry in range(1, len(rows)):
            column[entry] *= reciprocal
        subtract_outer(pattern, factor, rows[1:], column[1:], column[1:])


@inline
def solve(pattern: Pattern, factor: LaneArray, vector: LaneArray, start: int, stop: int) -> None:
    """Replace the vector v by (L L')^-1 v."""
    for index in range(start, stop):
        rows, column = column_of(pattern, factor, index)
        solved = vector[index] = vector[index] / column[0]
        for entry in range(1, len(rows)):
            vector[unsigned(rows[entry])] -= column[entry] * solved
    for index in range(stop - 1, start - 1, -1):
        rows, column = column_of(pattern, factor, index)
        rest = vector[index]
        for entry in range(1, len(rows)):
            rest -= column[entry] * vector[unsigned(rows[entry])]
        vector[index] = rest / column[0]


@inline
def reverse(pattern: Pattern, factor: LaneArray, slopes: LaneArray, start: int, stop: int) -> None:
    """Replace a function's derivatives by L with those by the matrix.

    This is `factorize` run backwards. From the derivatives of log det L, it gives the entries
    of the inverse matrix that lie in the pattern, with the diagonal halved.
    """
    for index in range(stop - 1, start - 1, -1):
        rows, column = column_of(pattern, factor, index)
        _, own = column_of(pattern, slopes, index)
        pull_outer(pattern, slopes, rows[1:], column[1:], own[1:])
        reciprocal, pivot = 1.0 / column[0], own[0]
        for entry in range(1, len(rows)):
            own[entry] *= reciprocal
            pivot -= own[entry] * column[entry]
        own[0] = 0.5 * pivot * reciprocal
