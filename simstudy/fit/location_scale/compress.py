"""Replace a subject's rows by fewer that have the same cross-products.

Where the scale predictors do not change within a subject, its rows count only through the
cross-products of (c, x, y), and so through the triangular factor of those columns. That has a row
for each column that varies on its own, however many occasions there are.
"""

import numpy as np

from simstudy.fit.location_scale.arrays import Columns, Subjects
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import (
    WIDTH,
    LaneArray,
    aligned_zeros,
    any_lane,
    as_lanes,
    splat,
    sqrt,
    where,
)
from simstudy.numeric.linalg import dot

# A column has nothing of its own within a subject when this share of its squares is left.
ROUNDING = 1e-26


def compress(subjects: Subjects) -> None:
    """In place, for each block where that is possible and saves at least a quarter of the rows."""
    columns = subjects.columns
    used = np.r_[columns.loadings : columns.scale_loadings, : columns.tau, columns.outcome]
    factor = aligned_zeros(len(used), len(used), WIDTH)
    axes = aligned_zeros(len(used), subjects.depths.max(initial=0), WIDTH)
    _compress_each(subjects, used, axes, factor)


@lean_kernel
def _compress_each(subjects: Subjects, used: Ints, axes: Floats, factor: Floats) -> None:
    for index in range(len(subjects.unit)):
        # Later blocks are shallower, so once one cannot be compressed the rest are not tried.
        for block in range(subjects.blocks[index], subjects.blocks[index + 1]):
            if not _compress_block(subjects, block, used, as_lanes(axes), as_lanes(factor)):
                break


@inline
def _compress_block(
    subjects: Subjects, block: int, used: Ints, axes: LaneArray, factor: LaneArray
) -> bool:
    rows, columns = as_lanes(subjects.rows), subjects.columns
    first, depth = subjects.levels[block], subjects.depths[block]
    if _scale_varies(rows, columns, first, depth):
        return False
    rank = _factorise(rows, used, first, depth, axes, factor)
    count = splat(0.0)
    for level in range(first, first + depth):
        count += rows[columns.stands_for, level]
    for row in range(rank):
        for index in range(len(used)):
            rows[used[index], first + row] = factor[row, index]
        for column in range(columns.tau, columns.gamma):
            rows[column, first + row] = rows[column, first]
        rows[columns.stands_for, first + row] = count if row == 0 else splat(0.0)
    subjects.depths[block] = rank or depth
    return rank > 0


@inline
def _scale_varies(rows: LaneArray, columns: Columns, first: int, depth: int) -> bool:
    change = splat(0.0)
    for column in range(columns.tau, columns.gamma):
        for level in range(first + 1, first + depth):
            difference = rows[column, level] - rows[column, first]
            change += rows[columns.stands_for, level] * abs(difference)
    return any_lane(change > 0)


@inline
def _factorise(
    rows: LaneArray, used: Ints, first: int, depth: int, axes: LaneArray, factor: LaneArray
) -> int:
    """Gram-Schmidt within each subject. Returns the rank, or 0 once too little is saved."""
    rank = 0
    for index in range(len(used)):
        column, rest = rows[used[index]][first:], axes[rank]
        for row in range(depth):
            rest[row] = column[row]
        explained = splat(0.0)
        for earlier in range(rank):
            share = factor[earlier, index] = dot(axes[earlier], rest, depth)
            for row in range(depth):
                rest[row] -= share * axes[earlier, row]
            explained += share * share
        squares = dot(rest, rest, depth)
        own = squares > ROUNDING * explained
        if any_lane(own):
            if 4 * (rank + 1) > 3 * depth:
                return 0
            for other in range(index):
                factor[rank, other] = splat(0.0)
            factor[rank, index] = where(own, sqrt(squares), 0.0)
            scaling = where(own, 1.0 / factor[rank, index], 0.0)
            for row in range(depth):
                rest[row] *= scaling
            rank += 1
    return rank
