"""Rows laid out so that eight units of a data set stand side by side, one in each lane.

Units go into blocks largest first. A block is as deep as its largest unit, and zeros fill the rest.
"""

from typing import NamedTuple

import numpy as np

from simstudy.model.design import Grouping
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, bounds_of
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import WIDTH


class Packing(NamedTuple):
    # Data set `i` has the blocks `blocks[i]:blocks[i + 1]`.
    blocks: Ints
    # Block `b` has the levels `levels[b]:levels[b + 1]`, each a row of each of its units.
    levels: Ints
    # Each row's place in a packed column: level * WIDTH + lane.
    places: Ints
    # The place of each unit of each data set: block * WIDTH + lane.
    seats: Ints
    # How many rows the unit in each place has.
    sizes: Ints


def pack(group: Grouping, bounds: Ints) -> Packing:
    first_units = bounds_of(group.counts)
    blocks = bounds_of(-(-group.counts // WIDTH))
    sizes, places = np.zeros(first_units[-1], np.int64), np.empty(len(group.codes), np.int64)
    # Dealing the rows out from place 0 counts them.
    _deal_rows(group.codes, bounds, first_units, sizes, places)
    sizes //= WIDTH
    owners = block_of_row(first_units)
    order = np.argsort(owners * (len(group.codes) + 1) - sizes, kind="stable")
    seats = np.empty_like(order)
    seats[order] = np.arange(len(order)) + (blocks * WIDTH - first_units)[owners]
    depths = np.zeros(blocks[-1] * WIDTH, np.int64)
    depths[seats] = sizes
    levels = bounds_of(depths[::WIDTH])
    firsts = levels[seats // WIDTH] * WIDTH + seats % WIDTH
    _deal_rows(group.codes, bounds, first_units, firsts, places)
    return Packing(blocks, levels, places, seats, depths)


def scatter(packing: Packing, columns: Floats, packed: Floats) -> None:
    """Copy `columns` (columns, rows) into `packed` (columns, levels * WIDTH), which holds zeros."""
    _scatter(packing.places, np.ascontiguousarray(columns), packed)


@lean_kernel
def _deal_rows(codes: Ints, bounds: Ints, first_units: Ints, free: Ints, places: Ints) -> None:
    """Give each row the free place of its unit, which then moves a level on."""
    for index in range(len(bounds) - 1):
        own = free[first_units[index] :]
        for row in range(bounds[index], bounds[index + 1]):
            code = np.uint64(codes[row])
            places[row], own[code] = own[code], own[code] + WIDTH


@lean_kernel
def _scatter(places: Ints, columns: Floats, packed: Floats) -> None:
    for column in range(len(columns)):
        for row in range(len(places)):
            # Unsigned, so that no time goes on the test for a negative index.
            packed[column, np.uint64(places[row])] = columns[column, row]
