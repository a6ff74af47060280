"""How the rows of a batch hang together through their random effects, and fill the lanes.

A cell is a run of rows with the same unit of every grouping, or one row if there is none. A block
is the shortest run of cells that shares no unit with other rows, so its integral stands alone.
Where the groupings are nested, eight blocks can stand side by side and be worked on as one: rows
of no trials pad them to the same shape.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.packing import Packing, pack, scatter
from simstudy.model.design import Grouping
from simstudy.model.families.family import Rows
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, bounds_of, joined_ranges
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.sparse_cholesky import Pattern, analyse

# The time grows with the cube of this, and the memory with its square.
MOST_CROSSED = 3000
# The arrays of `Layout.data`.
OUTCOME, TRIALS, OFFSET, COLUMNS = range(4)


class Layout(NamedTuple):
    # How many blocks stand side by side: 1 or `WIDTH`.
    lanes: int
    packing: Packing
    # Bounds of each block's cells, and of each cell's rows.
    cells: Ints
    rows: Ints

    def data(self, rows: Rows, effects: Floats) -> Floats:
        """(arrays, rows), with a last axis if there are several lanes."""
        parts = [rows.outcome[None], rows.trials[None], rows.offset[None], effects, rows.columns]
        ends = np.cumsum([len(part) for part in parts])
        data = aligned_zeros(ends[-1], self.rows[-1] * self.lanes)
        for part, target in zip(parts, np.split(data, ends[:-1]), strict=True):
            scatter(self.packing, part, target)
        return data.reshape(len(data), self.rows[-1], WIDTH) if self.lanes > 1 else data

    def seats(self, bounds: Ints) -> Ints:
        """Which of the runs with these bounds holds each fitted row: run * lanes + lane."""
        row, lane = np.divmod(self.packing.places, self.lanes)
        return block_of_row(bounds)[row] * self.lanes + lane


class Joins(NamedTuple):
    """Each cell's effects, and the places of their pairs in the factor of the curvature."""

    effects: Ints
    places: Ints
    pattern: Pattern
    # Of each block's effects.
    bounds: Ints


def one_by_one(random: RandomPart) -> tuple[Layout, Ints]:
    """Also each cell's unit for each of its effects: (effects, cells)."""
    rows, cells = random.cells, np.arange(len(random.cells) - 1)
    units = [batch_codes(group, random.bounds)[rows[:-1]] for group in random.groups]
    reach = cells
    for unit in units:
        last = np.zeros_like(cells)
        np.maximum.at(last, unit, cells)
        reach = np.maximum(reach, last[unit])
    blocks = np.append(0, np.flatnonzero(np.maximum.accumulate(reach) == cells) + 1)
    of_set, levels = np.searchsorted(rows[blocks], random.bounds), rows[blocks]
    seats, sizes = np.arange(len(blocks) - 1), np.diff(levels)
    layout = Layout(1, Packing(of_set, levels, np.arange(rows[-1]), seats, sizes), blocks, rows)
    return layout, np.array(units, np.int64).reshape(len(units), len(cells))


def side_by_side(random: RandomPart) -> tuple[Layout, Ints]:
    """As `one_by_one`, for up to two groupings. It is of use only in the sets that are nested."""
    if random.levels > 1:
        layout = _nested(random)
    else:
        packing = pack(random.groups[0] if random.size else _dealt(random.bounds), random.bounds)
        layout = Layout(WIDTH, packing, np.arange(len(packing.levels)), packing.levels)
    outer = block_of_row(layout.cells)
    units = [np.arange(len(outer))] * random.inner + [outer] * (random.size - random.inner)
    return layout, np.array(units, np.int64).reshape(random.size, len(outer))


def _dealt(bounds: Ints) -> Grouping:
    """With no random effects, the rows are dealt to eight units."""
    sizes = np.diff(bounds)
    return Grouping("", joined_ranges(0, sizes) % WIDTH, np.minimum(sizes, WIDTH))


def _nested(random: RandomPart) -> Layout:
    """The outer units are packed as if their cells were rows, with the largest cells first."""
    outer, firsts, sizes = random.groups[-1], random.cells[:-1], np.diff(random.cells)
    of_set = np.searchsorted(random.cells, random.bounds)
    order = np.lexsort((-sizes, block_of_row(of_set)))
    by_cell = pack(replace(outer, codes=outer.codes[firsts[order]]), of_set)
    cell, lane = np.divmod(by_cell.places[np.argsort(order)], WIDTH)
    depths = np.zeros(by_cell.levels[-1], np.int64)
    np.maximum.at(depths, cell, sizes)
    rows = bounds_of(depths)
    places = np.repeat((rows[cell] - firsts) * WIDTH + lane, sizes) + WIDTH * np.arange(sizes.sum())
    packing = by_cell._replace(levels=rows[by_cell.levels], places=places)
    return Layout(WIDTH, packing, by_cell.levels, rows)


def join(layout: Layout, units: Ints) -> Joins:
    """A block's effects are numbered from the grouping with most units to that with fewest.

    Nested groupings then cause no fill in the factor, and crossed ones little.
    """
    counts = units.max(axis=1, initial=-1) + 1
    effects, blocks = units.T + bounds_of(counts)[:-1], np.empty(counts.sum(), np.int64)
    blocks[effects] = block_of_row(layout.cells)[:, None]
    number = np.empty_like(blocks)
    number[np.argsort(blocks, kind="stable")] = np.arange(len(number))
    effects = np.ascontiguousarray(number[effects])
    try:
        pattern, places = analyse(effects, len(number), MOST_CROSSED)
    except OverflowError:
        raise InputError(
            f"the crossed groupings tie more than the limit of {MOST_CROSSED:,} random effects "
            "together, beside those of the largest grouping"
        ) from None
    sizes = np.bincount(blocks, minlength=len(layout.cells) - 1)
    return Joins(effects, places, pattern, bounds_of(sizes))
