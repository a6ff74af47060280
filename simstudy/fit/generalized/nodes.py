"""Adaptive quadrature over one block: an outer unit, and inner units that are its cells.

Given the outer effects the cells are independent, so the cost is that of a rule for one cell's
effects. With a single grouping, a block is one cell and there are no outer effects.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized import cells
from simstudy.fit.generalized.cells import FIXED_BAR, MEAN_SCORE, NODE_SCORE, Cell
from simstudy.fit.generalized.laplace import (
    MODE_BAR,
    ROOT,
    ROOT_BAR,
    SPARE,
    Block,
    cell_at,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, as_lanes, local, maximum, minimum, splat
from simstudy.numeric.linalg import invert_lower
from simstudy.numeric.products import add_outer, add_times
from simstudy.numeric.quadrature import gauss_hermite

# The log of a weight of 0, and the most by which a node may outweigh the central one.
NOTHING, HEAVIEST = -1e300, 400.0


class Nodes(NamedTuple):
    """A rule for the inner effects and one for the outer: each (nodes, 1 + effects, lanes).

    A node is its log weight and its z. If the nodes are `dealt`, each lane has an eighth of them,
    and all lanes must hold the same parameters.
    """

    count: int
    dealt: bool
    inner: Floats
    outer: Floats


@cache
def nodes_for(count: int, inner: int, outer_count: int, outer: int, dealt: bool) -> Nodes:
    """`count` nodes for each of `inner` effects, and `outer_count` for each of `outer` ones."""
    inside = _in_lanes(count, inner, dealt and not outer)
    return Nodes(count, dealt, inside, _in_lanes(outer_count, outer, dealt and outer > 0))


def _in_lanes(count: int, dimensions: int, dealt: bool) -> Floats:
    rule = gauss_hermite(count, dimensions)
    nodes = np.column_stack([rule.log_adaptive, rule.nodes])[
        np.argsort(-rule.weights, kind="stable")
    ]
    if not dealt:
        return np.repeat(nodes[..., None], WIDTH, axis=2)
    padding = np.tile([NOTHING, *[0] * dimensions], (-len(nodes) % WIDTH, 1))
    return np.vstack([nodes, padding]).reshape(-1, WIDTH, 1 + dimensions).mT.copy()


@inline
def _pour_rows(cell: Cell, source: int, share: Lanes, target: int) -> None:
    for row in range(cell.start, cell.stop):
        for a in range(cell.form.width):
            cell.work[target, row, a] += share * cell.work[source, row, a]
            cell.work[source, row, a] = splat(0.0)


@inline
def _pour(arrays: LaneArray, share: Lanes, target: int, start: int, stop: int) -> None:
    for index in range(np.uint64(start), np.uint64(stop)):
        arrays[target, index] += share * arrays[SPARE, index]
        arrays[SPARE, index] = splat(0.0)


@inline
def _integrate_cell(
    block: Block, index: int, inner: LaneArray, outer: LaneArray, pull: bool, factor_bar: LaneArray
) -> Lanes:
    """A cell's log integral at one outer node.

    With `pull`, add its derivatives to MEAN_SCORE, the block's SPARE arrays and `factor_bar`.
    """
    size, own = block.whole.form.size, inner.shape[1] - 1
    mode, mode_bar, spread = (
        local(splat(0.0), size),
        local(splat(0.0), size),
        local(splat(0.0), size, size),
    )
    root_bar, by_factor = local(splat(0.0), size, size), local(splat(0.0), size, size)
    cell = cell_at(block, index, mode)
    for k in range(size):
        for j in range(k + 1):
            spread[k, j] = block.matrices[ROOT, block.joins.places[index, k, j]]
    invert_lower(spread, size)
    # The cells share the outer effects' prior equally.
    outer_share, central, mass = 1.0 / (block.cells[1] - block.cells[0]), splat(0.0), splat(0.0)
    for node in range(len(inner)):
        z, away, u = local(splat(0.0), size), local(splat(0.0), size), local(splat(0.0), size)
        by_b, by_u, by_z = local(splat(0.0), size), local(splat(0.0), size), local(splat(0.0), size)
        for k in range(size):
            z[k] = inner[node, 1 + k] if k < own else outer[1 + k - own]
        add_times(spread.T, z, away, size)
        value = inner[node, 0]
        for k in range(size):
            u[k] = mode[k] + away[k]
            by_u[k] = -u[k] if k < own else -outer_share * u[k]
            value += 0.5 * u[k] * by_u[k]
        density, divisor = cells.weigh(cell, u, pull, by_b)
        # A node so far out that its density overflows has no weight.
        value = maximum(splat(NOTHING), value + density)
        if node == 0:
            central = value - log(divisor)
        weight = exp(minimum(value - central, HEAVIEST)) / divisor
        mass += weight
        if pull:
            _pour_rows(cell, NODE_SCORE, weight, MEAN_SCORE)
            add_times(cell.factor.T, by_b, by_u, size)
            for k in range(size):
                by_b[k], by_u[k] = weight * by_b[k], weight * by_u[k]
                mode_bar[k] += by_u[k]
            add_times(spread, by_u, by_z, size)
            add_outer(away, by_z, root_bar, size)
            add_outer(by_b, u, by_factor, size)
    if pull:
        share = 1.0 / mass
        for row in range(cell.start, cell.stop):
            for a in range(cell.form.width):
                cell.work[MEAN_SCORE, row, a] *= share
        for k in range(size):
            block.vectors[SPARE, block.joins.effects[index, k]] += share * mode_bar[k]
            for j in range(size):
                factor_bar[k, j] += share * by_factor[k, j]
            for j in range(k + 1):
                block.matrices[SPARE, block.joins.places[index, k, j]] -= share * root_bar[k, j]
    return central + log(mass)


@inline
def integrate(block: Block, nodes: Nodes, peak: Lanes, pull: bool, factor_bar: LaneArray) -> Lanes:
    """The rule's sum, over the integrand at its `peak`. With `pull`, add its derivatives."""
    inner, outer, size = as_lanes(nodes.inner), as_lanes(nodes.outer), block.whole.form.size
    (start, stop), starts, total = block.effects, block.joins.pattern.starts, splat(0.0)
    for node in range(len(outer)):
        value, by_factor = outer[node, 0] - peak, local(splat(0.0), size, size)
        for index in range(block.cells[0], block.cells[1]):
            value += _integrate_cell(block, index, inner, outer[node], pull, by_factor)
        weight = exp(value)
        total += weight
        if pull:
            _pour_rows(block.whole, MEAN_SCORE, weight, FIXED_BAR)
            _pour(block.vectors, weight, MODE_BAR, start, stop)
            _pour(block.matrices, weight, ROOT_BAR, starts[start], starts[stop])
            for k in range(size):
                for j in range(size):
                    factor_bar[k, j] += weight * by_factor[k, j]
    return total
