"""How the rows of a batch hang together through their random effects.

A cell is a run of rows with the same unit of every grouping, or one row if there is none. A block
is the shortest run of cells that shares no unit with other rows, so its integral stands alone.
Within a block, effects are numbered from the grouping with most units to that with fewest: nested
groupings then cause no fill in the factor, and crossed ones little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.model.design import Grouping
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Ints
from simstudy.numeric.sparse_cholesky import Pattern, analyse

# The time grows with the cube of this, and the memory with its square.
MOST_CROSSED = 3000


class Blocks(NamedTuple):
    """Bounds: each set's blocks, each block's cells and effects, and each cell's rows."""

    of_set: Ints
    cells: Ints
    effects: Ints
    rows: Ints


class Joins(NamedTuple):
    """Each cell's effects, and the places of their pairs in the factor of the curvature."""

    effects: Ints
    places: Ints
    pattern: Pattern


def lay_out(groups: Sequence[Grouping], bounds: Ints, source: Ints | None) -> tuple[Blocks, Joins]:
    """`groups` has the grouping of each of a cell's effects, innermost first.

    Rows with the same `source` stay in one cell.
    """
    count = bounds[-1]
    units = np.array([batch_codes(group, bounds) for group in groups], np.int64)
    units = units.reshape(len(groups), count)
    fresh = np.full(count + 1, not groups)
    if source is not None:
        fresh[1:-1] &= source[1:] != source[:-1]
    fresh[bounds] = True
    fresh[1:-1] |= (units[:, 1:] != units[:, :-1]).any(axis=0)
    rows = np.flatnonzero(fresh)
    units, cells = units[:, rows[:-1]], np.arange(len(rows) - 1)

    reach, lasts = cells, []
    for group, unit in zip(groups, units, strict=True):
        last = np.zeros(group.counts.sum(), np.int64)
        np.maximum.at(last, unit, cells)
        reach = np.maximum(reach, last[unit])
        lasts.append(last)
    block_cells = np.append(0, np.flatnonzero(np.maximum.accumulate(reach) == cells) + 1)

    block_of_cell = np.repeat(np.arange(len(block_cells) - 1), np.diff(block_cells))
    block_of_effect = block_of_cell[np.concatenate([cells[:0], *lasts])]
    number = np.empty_like(block_of_effect)
    number[np.argsort(block_of_effect, kind="stable")] = np.arange(len(number))
    firsts = np.cumsum([0, *map(len, lasts)])[:-1]
    effects = np.ascontiguousarray(number[units + firsts[:, None]].T)
    try:
        pattern, places = analyse(effects, len(number), MOST_CROSSED)
    except OverflowError:
        raise InputError(
            f"the crossed groupings tie more than the limit of {MOST_CROSSED:,} random effects "
            "together, beside those of the largest grouping"
        ) from None

    sizes = np.bincount(block_of_effect, minlength=len(block_cells) - 1)
    of_set = np.searchsorted(rows[block_cells], bounds)
    blocks = Blocks(of_set, block_cells, np.append(0, np.cumsum(sizes)), rows)
    return blocks, Joins(effects, places, pattern)
