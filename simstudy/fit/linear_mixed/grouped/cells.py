"""Cross-products of one grouping factor's units, formed once and laid eight units side by side.

A cell is a run of a unit's rows with equal scale predictors, so a unit is most often one cell.
A block is eight units of a data set, and a layer is one cell of each unit of a block.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.fit.cross_products import Table
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, bounds_of
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import (
    WIDTH,
    Lanes,
    aligned_zeros,
    any_lane,
    as_lanes,
    load,
    local,
    splat,
)
from simstudy.numeric.linalg import dot
from simstudy.numeric.transposed import DEPTH, load_across


class Cells(NamedTuple):
    # Data set `i` has the blocks `blocks[i]:blocks[i + 1]`; likewise a block's `layers`.
    blocks: Ints
    layers: Ints
    n_rows: Floats
    # Where a lower triangle holds each entry of A' A.
    pairs: Ints
    # For each layer, in lanes: Z' Z's lower triangle, A' Z, the scale predictors and, if there are
    # any of those, A' A.
    effects: Floats
    products: Floats
    predictors: Floats
    squares: Floats


def gather(problem: Problem) -> Cells:
    (_, transform, table, _), scale = problem.columns, problem.scale
    m, q, s = problem.n_fixed + 1, problem.n_effects, len(scale)
    blocks, edges = _seat_units(problem)
    layers, starts, stops = np.arange(blocks[-1] + 1), edges[:-1], edges[1:]
    if s:
        layers, starts, stops = _cut(edges, scale)
        # The filler carries only A' Z over to the orthonormal columns.
        table, transform = (problem.data[: m - 1], problem.data[m - 1]), 0 * transform + np.eye(m)
    later, earlier = np.sort(np.indices((m, m)), 0)[::-1]
    shapes = (q, q), (m, q), (s,), (m * (m + 1) // 2 if s else 0,)
    values = [aligned_zeros(layers[-1], *shape, WIDTH) for shape in shapes]
    cells = Cells(blocks, layers, 1.0 * problem.n_rows, later * (later + 1) // 2 + earlier, *values)
    if s and len(starts):
        own = np.where(stops > starts, scale.take(starts, 1, mode="clip"), 0.0)
        cells.predictors[:] = own.reshape(s, -1, WIDTH).swapaxes(0, 1)
    spans = np.array([starts, stops], float)
    _filler(q)(table, np.ascontiguousarray(transform), problem.effect_columns, spans, cells)
    return cells


def _seat_units(problem: Problem) -> tuple[Ints, Ints]:
    """The bounds of each data set's blocks, and of the rows in each lane of each block."""
    bounds = problem.design.bounds
    if not problem.levels:
        # Any rows make a unit: deal them into one for each lane.
        starts = bounds[:-1, None] + problem.n_rows[:, None] * np.arange(WIDTH) // WIDTH
        return np.arange(len(bounds)), np.append(starts, bounds[-1])
    group = problem.levels[0].group
    blocks = bounds_of(-(-group.counts // WIDTH))
    edges = np.zeros(blocks[-1] * WIDTH + 1, np.int64)
    _find_ends(group.codes, bounds, blocks, edges[1:])
    return blocks, edges


def _cut(edges: Ints, scale: Floats) -> tuple[Ints, Ints, Ints]:
    """The bounds of each block's layers, and where each lane of each layer starts and stops."""
    new = np.ones(edges[-1] + 1, np.bool_)
    new[1:-1], new[edges] = (scale[:, 1:] != scale[:, :-1]).any(0), True
    cuts = np.flatnonzero(new)
    firsts = np.searchsorted(cuts, edges)
    own, following = firsts[:-1].reshape(-1, WIDTH), firsts[1:].reshape(-1, WIDTH)
    layers = bounds_of((following - own).max(1))
    blocks = block_of_row(layers)
    cells = own[blocks] + (np.arange(layers[-1]) - layers[blocks])[:, None]
    starts, stops = (cuts[np.minimum(cells + end, following[blocks]).ravel()] for end in (0, 1))
    return layers, starts, stops


@lean_kernel
def _find_ends(codes: Ints, bounds: Ints, blocks: Ints, ends: Ints) -> None:
    for index in range(len(bounds) - 1):
        start, stop = bounds[index], bounds[index + 1]
        own = ends[blocks[index] * WIDTH : blocks[index + 1] * WIDTH]
        for spare in range(max(len(own) - WIDTH, 0), len(own)):
            own[spare] = stop
        # No branch here depends on the data, as units of unequal size would defeat prediction.
        for step in range(start, stop, DEPTH):
            for ahead in range(DEPTH):
                row = min(step + ahead, stop - 1)
                own[np.uint64(codes[np.uint64(row)])] = row + 1


@cache
def _filler(q: int) -> Callable[..., None]:
    """The kernel for q effects. Each lane walks down its own cell, whose ends are in `spans`."""

    @inline
    def add(table: Table, z: Floats, rows: Lanes, stop: Lanes, cells: Cells, layer: int) -> None:
        (x, y), m, zero = table, len(table[0]) + 1, splat(0.0)
        effects, own, other = local(zero, q, DEPTH), local(zero, DEPTH), local(zero, DEPTH)
        products, squares = as_lanes(cells.products)[layer], as_lanes(cells.squares)[layer]
        for i in range(q):
            load_across(z[i], rows, stop, effects[i])
            for j in range(i + 1):
                as_lanes(cells.effects)[layer, i, j] += dot(effects[i], effects[j], DEPTH)
        for a in range(m):
            load_across(x[a] if a < len(x) else y, rows, stop, own)
            for i in range(q):
                products[a, i] += dot(own, effects[i], DEPTH)
            for b in range(a + 1 if len(squares) else 0):
                load_across(x[b] if b < len(x) else y, rows, stop, other)
                squares[cells.pairs[a, b]] += dot(own, other, DEPTH)

    @lean_kernel
    def fill(table: Table, transform: Floats, z: Floats, spans: Floats, cells: Cells) -> None:
        for index in range(len(cells.n_rows)):
            first, last = cells.layers[cells.blocks[index]], cells.layers[cells.blocks[index + 1]]
            for layer in range(first, last):
                rows, stop = load(spans[0], layer * WIDTH), load(spans[1], layer * WIDTH)
                while any_lane(rows < stop):
                    add(table, z, rows, stop, cells, layer)
                    rows += DEPTH
                products = as_lanes(cells.products)[layer]
                for a in range(len(products) - 1, -1, -1):
                    for i in range(q):
                        products[a, i] = dot(products[:, i], transform[index, a], a + 1)

    return fill
