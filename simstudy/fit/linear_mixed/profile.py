"""The profiled likelihood of one grouping factor and its derivatives, by two sweeps of the cells.

The first sweep gives M = L L'. The second works on the columns A L'^-1, whose M is I, so that the
determinants need second derivatives of the diagonal alone. `moments.py` has the formulas.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed import moments
from simstudy.fit.linear_mixed.absorb import absorb
from simstudy.fit.linear_mixed.cells import Cells, combine
from simstudy.fit.linear_mixed.moments import Sizes
from simstudy.numeric import lanes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, as_lanes, local, splat, total
from simstudy.numeric.linalg import cholesky, invert_lower
from simstudy.numeric.optimizer import Derivatives

# Determinants are multiplied until they pass this, as a log costs more than a product.
LARGEST_PRODUCT = 1e100
# Rows of `shares`: the determinants, log r, and the X part of M, which ML leaves out.
DETERMINANTS, SQUARES, UNUSED = range(3)


class Work(NamedTuple):
    """Room for one data set. The first three end in an axis of lanes."""

    # Each entry of a block's layers, summed with each weight. Those of A' A run over all blocks.
    sums: Floats
    # What `add_column` gives for each column, and `add_changes` for each entry.
    loadings: Floats
    changes: Floats
    # L^-1, and each A_w.
    inverse: Floats
    weighted: Floats


class Record(NamedTuple):
    """Of each data set's latest pass: the numbers of `Scoring`, and those of `Engine.products`."""

    score: Floats
    information: Floats
    products: Floats


def make_work(sizes: Sizes, m: int) -> Work:
    q, entries = sizes.effects, m * (m + 1) // 2
    return Work(
        lanes.aligned_zeros(((q + m) * q + entries) * sizes.weights, WIDTH),
        lanes.aligned_zeros(m, (2 + 2 * sizes.scale) * q, WIDTH),
        lanes.aligned_zeros(entries, sizes.lines, WIDTH),
        np.empty((m, m)),
        np.empty((m, m, sizes.weights)),
    )


@lean_kernel
def fill_values(
    sizes: Sizes, cells: Cells, work: Work, sets: Ints, points: Floats, logs: Floats, out: Floats
) -> None:
    for row in range(len(sets)):
        logs[row] = _sum_products(sizes, cells, sets[row], points[row], work, out[row])


@lean_kernel
def fill_profile(
    sizes: Sizes,
    cells: Cells,
    work: Work,
    restricted: bool,
    sets: Ints,
    points: Floats,
    record: Record,
    out: Derivatives,
) -> None:
    m = len(work.inverse)
    for row in range(len(sets)):
        index, point, products = sets[row], points[row], record.products[sets[row]]
        deviance = _sum_products(sizes, cells, index, point, work, products[0])
        cholesky(products[0], m)
        rows, shares = float(cells.n_rows[index]), local(0.0, 3, sizes.moments)
        df, x_part = (rows - m + 1, DETERMINANTS) if restricted else (rows, UNUSED)
        for a in range(m):
            deviance += 2 * math.log(products[0, a, a]) * (df if a == m - 1 else restricted)
            for b in range(a + 1):
                work.inverse[a, b] = products[0, a, b]
        out.value[row] = -0.5 * deviance
        invert_lower(work.inverse, m)
        _sum_moments(sizes, cells, index, point, work, x_part, shares)
        _take_entries(sizes, point, work, x_part, shares, products[1:])
        found = record.score[index], out.gradient[row], out.hessian[row]
        moments.write_derivatives(sizes, point, shares, df, found)
        moments.write_information(sizes, shares, df, rows, record.information[index])


@routine
def _sum_products(
    sizes: Sizes, cells: Cells, index: int, point: Floats, work: Work, out: Floats
) -> float:
    """Fill M, and return log det V."""
    q, m, zero = sizes.effects, len(out), splat(0.0)
    squares, absorbed = as_lanes(work.sums)[(q + m) * q :], local(zero, 3, q, q)
    for entry in range(m * (m + 1) // 2):
        squares[entry] = zero
    logs, product = zero, splat(1.0)
    for block in range(cells.blocks[index], cells.blocks[index + 1]):
        sums = as_lanes(work.sums) if sizes.scale > 0 else as_lanes(cells.values)[np.uint64(block)]
        product *= _absorb_block(sizes, 1, cells, block, point, sums, m, absorbed)
        if lanes.any_lane(product > LARGEST_PRODUCT):
            logs, product = logs + log(product), splat(1.0)
        entry = 0
        for a in range(m):
            effects = local(zero, q)
            for i in range(q):
                for j in range(q):
                    effects[i] += absorbed[0, i, j] * sums[np.uint64((q + a) * q + j)]
            for b in range(a + 1):
                rest = squares[np.uint64(entry + b)]
                for i in range(q):
                    rest -= effects[i] * sums[np.uint64((q + b) * q + i)]
                squares[np.uint64(entry + b)] = rest
            entry += a + 1
    for a in range(m):
        for b in range(a + 1):
            out[a, b] = out[b, a] = total(squares[np.uint64(a * (a + 1) // 2 + b)])
        # Without scale predictors, A' A is known.
        out[a, a] += 0 if sizes.scale > 0 else cells.n_rows[index]
    return total(logs + log(product))


@routine
def _sum_moments(
    sizes: Sizes, cells: Cells, index: int, point: Floats, work: Work, x_part: int, out: Floats
) -> None:
    """Sum dM and each A_w in `work`. Give the moments of log det V, and tr d2M but for A_w."""
    q, m, zero = sizes.effects, len(work.inverse), splat(0.0)
    loadings, changes = as_lanes(work.loadings), as_lanes(work.changes)
    shares, absorbed = local(zero, 3, sizes.moments), local(zero, 3, q, q)
    for entry in range(len(changes)):
        for line in range(sizes.lines):
            changes[entry, line] = zero
    for entry in range(len(work.sums) if sizes.scale > 0 else 0):
        as_lanes(work.sums)[entry] = zero
    for block in range(cells.blocks[index], cells.blocks[index + 1]):
        sums = as_lanes(work.sums) if sizes.scale > 0 else as_lanes(cells.values)[np.uint64(block)]
        _absorb_block(sizes, sizes.weights, cells, block, point, sums, m, absorbed)
        moments.add_determinant(sizes, sums, absorbed, shares[DETERMINANTS])
        entry = 0
        for a in range(m):
            column, part = local(zero, sizes.width), SQUARES if a == m - 1 else x_part
            combine(work.inverse[a], a + 1, sums[q * sizes.width :], sizes.width, column)
            moments.add_column(sizes, sums, absorbed, column, loadings[a], shares[np.uint64(part)])
            for b in range(a + 1):
                moments.add_changes(sizes, loadings[a], loadings[b], changes[np.uint64(entry + b)])
            entry += a + 1
    for part in range(len(out)):
        for moment in range(sizes.moments):
            out[part, moment] = total(shares[part, moment])


@inline
def _absorb_block(
    sizes: Sizes,
    count: int,
    cells: Cells,
    block: int,
    point: Floats,
    sums: LaneArray,
    m: int,
    out: LaneArray,
) -> Lanes:
    """Sum the layers with the first `count` weights, give T, E and H, and return det(I + G N)."""
    q, weights = sizes.effects, local(splat(0.0), sizes.weights)
    if sizes.scale > 0:
        for entry in range((q + m) * q * count):
            sums[entry] = splat(0.0)
        for place in range(cells.layers[block], cells.layers[block + 1]):
            layer, exponent = as_lanes(cells.values)[place], splat(0.0)
            size = len(layer) - sizes.scale
            for w in range(sizes.scale):
                exponent -= layer[size + w] * point[w - sizes.scale]
            moments.write_weights(sizes, exp(exponent), layer[size:], weights)
            for entry in range(size):
                for weight in range(count):
                    sums[np.uint64(entry * count + weight)] += weights[weight] * layer[entry]
    factor = local(0.0, q, q)
    moments.write_factor(sizes, point, factor)
    for i in range(q):
        for j in range(q):
            out[2, i, j] = sums[(i * q + j) * count]
    return absorb(factor, out[2], out[1], out[0], local(splat(0.0), 2, q), q)


@inline
def _take_entries(
    sizes: Sizes, point: Floats, work: Work, x_part: int, shares: Floats, out: Floats
) -> None:
    """Finish dM and the `shares`, and give dM by each working parameter."""
    q, m, inverse = sizes.effects, len(work.inverse), work.inverse
    squares, entry = as_lanes(work.sums)[(q + m) * q * sizes.weights :], 0
    for a in range(m):
        for b in range(a + 1):
            changes, weighted = local(0.0, sizes.lines), local(0.0, sizes.weights)
            for line in range(sizes.lines):
                changes[line] = total(as_lanes(work.changes)[np.uint64(entry), line])
            if sizes.scale > 0:
                for k in range(sizes.weights):
                    own = total(squares[entry * sizes.weights + k])
                    work.weighted[a, b, k] = work.weighted[b, a, k] = own
                for c in range(a + 1):
                    for d in range(b + 1):
                        for k in range(1, sizes.weights):
                            weighted[k] += inverse[a, c] * inverse[b, d] * work.weighted[c, d, k]
            part = np.uint64(SQUARES if a == m - 1 else x_part)
            moments.take_entry(sizes, changes, weighted, 1.0 * (a == b), shares[part])
            moments.write_by_point(sizes, point, changes)
            for line in range(sizes.lines):
                out[line, a, b] = out[line, b, a] = changes[line]
            entry += 1
