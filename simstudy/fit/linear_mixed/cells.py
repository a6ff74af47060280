"""Cross-products of one grouping factor's units, formed once and laid eight units side by side.

A cell is a run of a unit's rows with equal scale predictors, so a unit is most often one cell.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.columns import Columns
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, Lanes, aligned_zeros, as_lanes, load_some, splat, total


class Cells(NamedTuple):
    """A block is eight units, and a layer is one cell of each.

    A layer of `values` holds Z' [A Z], row by row. With scale predictors, the lower triangle of
    A' A and then those predictors follow.
    """

    # Data set `i` has the blocks `blocks[i]:blocks[i + 1]`; likewise a block's `layers`.
    blocks: Ints
    layers: Ints
    values: Floats
    n_rows: Ints


def gather(columns: Columns, effects: Floats, scale: Floats, codes: Ints, bounds: Ints) -> Cells:
    """Each unit's rows are together. With scale predictors, the columns must be orthonormal."""
    m, q, s, n_rows = columns.transform.shape[1], len(effects), len(scale), len(codes)
    blocks, layers = np.zeros(len(bounds), np.int64), np.empty(n_rows + 1, np.int64)
    cuts = np.empty((n_rows + 1, 2), np.int64)
    cuts = cuts[: _cut(codes, bounds, scale, blocks, layers, cuts) + 1]
    size = q * (m + q) + (m * (m + 1) // 2 + s if s else 0)
    values = aligned_zeros(layers[blocks[-1]], size, WIDTH)
    _fill(columns, effects, scale, cuts, values)
    if not s:
        _transform(columns.transform, blocks, q, values)
    return Cells(blocks, layers[: blocks[-1] + 1].copy(), values, bounds[1:] - bounds[:-1])


@lean_kernel
def _cut(codes: Ints, bounds: Ints, scale: Floats, blocks: Ints, layers: Ints, cuts: Ints) -> int:
    """Give each cell its first row and its seat, layer * WIDTH + lane, and count the cells."""
    count = block = layers[0] = 0
    for index in range(len(bounds) - 1):
        first, start, previous, lane, layer = count, bounds[index], -1, WIDTH - 1, 0
        own = codes[start : bounds[index + 1]]
        # No branch here depends on the data, as units of unequal size would defeat prediction.
        for row in range(len(own)):
            new, previous = own[row] != previous, own[row]
            for column in range(len(scale) if row else 0):
                new |= (
                    scale[column, np.uint64(start + row)]
                    != scale[column, np.uint64(start + row - 1)]
                )
            cuts[np.uint64(count), 0] = start + row
            count += new
        previous = -1
        for cell in range(first, count):
            if codes[cuts[cell, 0]] != previous:
                previous, lane = codes[cuts[cell, 0]], (lane + 1) % WIDTH
                if lane == 0:
                    layers[block + 1] = layers[block]
                    block += 1
                layer = layers[block - 1]
            cuts[cell, 1], layer = layer * WIDTH + lane, layer + 1
            layers[block] = max(layers[block], layer)
        blocks[index + 1] = block
    cuts[count, 0] = bounds[-1]
    return count


@lean_kernel
def _fill(columns: Columns, effects: Floats, scale: Floats, cuts: Ints, values: Floats) -> None:
    m, q = columns.transform.shape[1], len(effects)
    for cell in range(len(cuts) - 1):
        first, stop, seat = cuts[cell, 0], cuts[cell + 1, 0], np.uint64(cuts[cell, 1])
        out = values[seat // np.uint64(WIDTH), :, seat % np.uint64(WIDTH)]
        while first < stop:
            count, entry = stop - first, 0
            for row in range(q):
                left = _strip(effects[row], first, count)
                entry = _add_products(left, columns.predictors, m - 1, first, count, out, entry)
                out[np.uint64(entry)] += _product(left, columns.outcome, first, count)
                entry = _add_products(left, effects, q, first, count, out, entry + 1)
            for row in range(m if len(scale) else 0):
                own = columns.predictors[row] if row < m - 1 else columns.outcome
                left = _strip(own, first, count)
                entry = _add_products(left, columns.predictors, row, first, count, out, entry)
                out[np.uint64(entry)] += total(left[0] * left[0] + left[1] * left[1])
                entry += 1
            for column in range(len(scale)):
                out[entry + column] = scale[column, first]
            first += 2 * WIDTH


@inline
def _strip(column: Floats, first: int, count: int) -> tuple[Lanes, Lanes]:
    return load_some(column, first, count), load_some(column, first + WIDTH, count - WIDTH)


@inline
def _product(left: tuple[Lanes, Lanes], column: Floats, first: int, count: int) -> float:
    right = _strip(column, first, count)
    return total(left[0] * right[0] + left[1] * right[1])


@inline
def _add_products(
    left: tuple[Lanes, Lanes],
    columns: Floats,
    size: int,
    first: int,
    count: int,
    out: Floats,
    entry: int,
) -> int:
    for column in range(size):
        out[np.uint64(entry + column)] += _product(left, columns[column], first, count)
    return entry + size


@lean_kernel
def _transform(transforms: Floats, blocks: Ints, q: int, values: Floats) -> None:
    """Carry each Z' A over to the orthonormal columns."""
    m, layers = transforms.shape[1], as_lanes(values)
    for index in range(len(transforms)):
        for block in range(blocks[index], blocks[index + 1]):
            for effect in range(q):
                row = layers[block, effect * (m + q) :]
                for a in range(m - 1, -1, -1):
                    combined = splat(0.0)
                    for b in range(a + 1):
                        combined += transforms[index, np.uint64(a), b] * row[b]
                    row[np.uint64(a)] = combined
