"""Replace a subject's rows by fewer that have the same cross-products.

Where the scale predictors do not change within a subject, its rows count only through the
cross-products of (c, x, y), and so through the triangular factor of those columns. That has a row
for each column that varies on its own, however many occasions there are.
"""

import numpy as np

from simstudy.fit.location_scale.arrays import Columns, Subjects
from simstudy.numeric.arrays import Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LaneArray, any_lane, as_lanes, splat, sqrt, where
from simstudy.numeric.linalg import dot

# A column has nothing of its own within a subject when this share of its squares is left.
ROUNDING = 1e-26


def compress(subjects: Subjects) -> Subjects:
    """The blocks move up in the same memory."""
    columns, levels = subjects.columns, subjects.levels.copy()
    used = np.r_[columns.loadings : columns.scale_loadings, : columns.tau, columns.outcome]
    if np.diff(levels).max(initial=0) >= len(used):
        _compress_each(subjects, used, levels)
    return subjects._replace(levels=levels)


@lean_kernel
def _compress_each(subjects: Subjects, used: Ints, levels: Ints) -> None:
    rows, columns = as_lanes(subjects.rows), subjects.columns
    for block in range(len(levels) - 1):
        own = rows[:, subjects.levels[block] : subjects.levels[block + 1]]
        depth = own.shape[1]
        if depth >= len(used) and not _scale_varies(own, columns):
            for row in range(1, depth):
                own[columns.stands_for, 0] += own[columns.stands_for, row]
                own[columns.stands_for, row] = splat(0.0)
            depth = _triangulate(own, used)
            for column in range(columns.tau, columns.gamma):
                for row in range(depth):
                    own[column, row] = own[column, 0]
        for column in range(len(rows)):
            for row in range(depth):
                rows[column, levels[block] + row] = own[column, row]
        levels[block + 1] = levels[block] + depth


@inline
def _scale_varies(own: LaneArray, columns: Columns) -> bool:
    change = splat(0.0)
    for column in range(columns.tau, columns.gamma):
        for row in range(own.shape[1]):
            change += own[columns.stands_for, row] * abs(own[column, row] - own[column, 0])
    return any_lane(change > 0)


@inline
def _triangulate(own: LaneArray, used: Ints) -> int:
    """Householder's reflections within each subject. Returns how many rows are not then 0."""
    rank = 0
    for index in range(len(used)):
        whole, axis, count = own[used[index]], own[used[index], rank:], own.shape[1] - rank
        squares = dot(axis, axis, count)
        if rank and not any_lane(squares > ROUNDING * dot(whole, whole, rank)):
            continue
        length = where(axis[0] > 0, -sqrt(squares), sqrt(squares))
        axis[0] -= length
        gain = where(squares > 1e-300, 1.0 / (length * axis[0]), 0.0)
        for later in used[index + 1 :]:
            column = own[later, rank:]
            share = gain * dot(axis, column, count)
            for row in range(count):
                column[row] += share * axis[row]
        for row in range(count):
            axis[row] = splat(0.0) if row else length
        rank += 1
    return rank
