"""Adaptive quadrature over one block: an outer unit, and inner units that are its cells.

Given the outer effects the cells are independent, so the cost is that of a rule for one cell's
effects. With a single grouping, a block is one cell and there are no outer effects.

At a node, a cell's effects are its mode + R z, where R' is the inverse of its part of L. A row's
predictor is then linear in z, so its exp is a product of factors from a short table.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized import block as rows
from simstudy.fit.generalized.block import ETA, EXP_ETA, MODE, MODE_BAR, ROOT, ROOT_BAR, Block
from simstudy.fit.generalized.densities import add_row, node_weight
from simstudy.fit.generalized.layout import span
from simstudy.model.families.family import Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray, Lanes, local, maximum, minimum, splat
from simstudy.numeric.linalg import add_outer, add_product, add_times, invert_lower
from simstudy.numeric.quadrature import gauss_hermite
from simstudy.numeric.sparse_cholesky import unsigned

# The limit on the log of a factor in the table.
FARTHEST = 200.0
# Lines over the nodes, and then over the outer ones: the log of each one's part, and its share.
DIVISOR, LOG, SHARE = range(3)


class Nodes(NamedTuple):
    """The product of two rules: the inner one's nodes for each of the outer one's in turn."""

    # The log weights, which start with the largest.
    inner: Floats
    outer: Floats
    inner_effects: int
    # (nodes, effects), and the place of each in the table.
    z: Floats
    places: Ints
    # The table has a factor and its reciprocal for each of these sizes of z, and whose effect.
    sizes: Floats
    owners: Floats
    # Whether all the effects are intercepts, so that one table serves a cell.
    flat: bool


class Sums(NamedTuple):
    """Work arrays of lanes."""

    # (cells, nodes). A block with more cells than this has room for is weighed twice.
    weights: LaneArray
    lines: LaneArray
    # (width, places)
    table: LaneArray


@cache
def nodes_for(count: int, inner: int, outer_count: int, outer: int, flat: bool) -> Nodes:
    """`count` nodes for each of `inner` effects, and `outer_count` for each of `outer` ones."""
    rules = gauss_hermite(count, inner), gauss_hermite(outer_count, outer)
    orders = [np.argsort(-rule.weights, kind="stable") for rule in rules]
    inside, outside = (rule.nodes[order] for rule, order in zip(rules, orders, strict=True))
    logs = [rule.log_adaptive[order] for rule, order in zip(rules, orders, strict=True)]
    z = np.hstack([np.tile(inside, (len(outside), 1)), np.repeat(outside, len(inside), axis=0)])
    # As complex numbers, pairs of an effect and a size can be told apart.
    pairs, places = np.unique(np.arange(inner + outer) + 1j * np.abs(z), return_inverse=True)
    places = (2 * places.reshape(z.shape) + (z < 0)).astype(np.uint64)
    return Nodes(logs[0], logs[1], inner, z, places, pairs.imag.copy(), pairs.real.copy(), flat)


@inline
def _centre(block: Block, cell: int, mode: LaneArray, inverse: LaneArray) -> None:
    """Find the cell's mode, and R'."""
    rows.gather(block.vectors[MODE], block.joins.effects[cell], mode)
    for k in range(block.form.size):
        for j in range(k + 1):
            inverse[k, j] = block.matrices[ROOT, unsigned(block.joins.places[cell, k, j])]
    invert_lower(inverse, block.form.size)


@inline
def _prior(block: Block, nodes: Nodes, node: int, centre: Pair, slope: LaneArray) -> Lanes:
    """A cell's log prior at a node, and its slope. The cells share the outer effects' equally."""
    (mode, inverse), away, value = centre, local(splat(0.0), block.form.size), splat(0.0)
    add_times(inverse.T, nodes.z[node], away)
    for k in range(len(away)):
        share = 1.0 if k < nodes.inner_effects else 1.0 / (block.cells[1] - block.cells[0])
        slope[k] = -share * (mode[k] + away[k])
        value += 0.5 * (mode[k] + away[k]) * slope[k]
    return value


@inline
def _tabulate(nodes: Nodes, by_z: LaneArray, table: LaneArray) -> None:
    """`by_z` holds the slopes of a row's predictors."""
    for place in range(len(nodes.sizes)):
        for a in range(len(by_z)):
            slope = by_z[a, 0]
            for k in range(1, by_z.shape[1]):
                slope = by_z[a, k] if nodes.owners[place] == k else slope
            factor = exp(minimum(maximum(slope * nodes.sizes[place], -FARTHEST), FARTHEST))
            table[a, 2 * place], table[a, 2 * place + 1] = factor, 1.0 / factor


@inline
def _at(block: Block, nodes: Nodes, sums: Sums, row: int, by_z: LaneArray, node: int) -> Pair:
    """The density of the row in hand, at a node."""
    known, kept = block.row, block.kept[row - block.first]
    for a in range(block.form.width):
        known.eta[a], known.exp_eta[a] = kept[ETA, a], kept[EXP_ETA, a]
        for k in range(block.form.size):
            known.exp_eta[a] *= sums.table[a, nodes.places[node, k]]
    add_times(by_z, nodes.z[node], known.eta)
    return rows.density(block, row)


@inline
def _weigh(block: Block, nodes: Nodes, sums: Sums, cell: int, weights: LaneArray) -> None:
    """Find the inner nodes' shares at each outer node, and add the log of their sum to LOG."""
    size, divisors, count, zero = block.form.size, sums.lines[DIVISOR], len(nodes.inner), splat(0.0)
    mode, inverse, unused = local(zero, size), local(zero, size, size), local(zero, size)
    _centre(block, cell, mode, inverse)
    for outer in range(len(nodes.outer)):
        for inner in range(count):
            node = unsigned(outer * count + inner)
            prior = _prior(block, nodes, node, (mode, inverse), unused)
            weights[node], divisors[node] = nodes.inner[inner] + prior, splat(1.0)
    for row in range(*span(block.rows, cell)):
        by_z = local(zero, block.form.width, size)
        rows.take(block, row)
        add_product(block.row.loading, inverse.T, by_z)
        if row == block.rows[cell] or not nodes.flat:
            _tabulate(nodes, by_z, sums.table)
        for node in range(len(weights)):
            density = _at(block, nodes, sums, row, by_z, node)
            weights[node], divisors[node] = add_row((weights[node], divisors[node]), density)
    central = weights[0] - log(divisors[0])
    for outer in range(len(nodes.outer)):
        own, below, mass = weights[outer * count :], divisors[outer * count :], splat(1e-300)
        for inner in range(count):
            own[inner] = node_weight(own[inner] - central, below[inner])
            mass += own[inner]
        sums.lines[LOG, outer] += central + log(mass)
        for inner in range(count):
            own[inner] *= 1.0 / mass


@inline
def _pull(block: Block, nodes: Nodes, sums: Sums, cell: int, weights: LaneArray) -> None:
    """Pass back the mean over the nodes of the derivatives of the cell's part of g."""
    size, width, known, zero = block.form.size, block.form.width, block.row, splat(0.0)
    mode, inverse, slope = local(zero, size), local(zero, size, size), local(zero, size)
    mode_bar, spread_bar = local(zero, size), local(zero, size, size)
    _centre(block, cell, mode, inverse)
    for outer in range(len(nodes.outer)):
        for inner in range(len(nodes.inner)):
            node = unsigned(outer * len(nodes.inner) + inner)
            weights[node] *= sums.lines[SHARE, outer]
            _prior(block, nodes, node, (mode, inverse), slope)
            for k in range(size):
                slope[k] *= weights[node]
                mode_bar[k] += slope[k]
            add_outer(slope, nodes.z[node], spread_bar)
    for row in range(*span(block.rows, cell)):
        by_z, tilt = local(zero, width, size), local(zero, width, size)
        eta_bar, loading_bar = local(zero, width), local(zero, width, size)
        rows.take(block, row)
        add_product(known.loading, inverse.T, by_z)
        if row == block.rows[cell] or not nodes.flat:
            _tabulate(nodes, by_z, sums.table)
        for node in range(len(weights)):
            _at(block, nodes, sums, row, by_z, node)
            for a in range(width):
                known.score[a] *= weights[node]
                eta_bar[a] += known.score[a]
            add_outer(known.score, nodes.z[node], tilt)
        add_product(known.loading.T, tilt, spread_bar)
        add_product(tilt, inverse, loading_bar)
        add_times(known.loading.T, eta_bar, mode_bar)
        rows.pull_row(block, row, mode, eta_bar, loading_bar)
    rows.add_part(mode_bar, block.joins.effects[cell], block.vectors[MODE_BAR])
    half, fall = local(zero, size, size), local(zero, size, size)
    add_product(inverse.T, spread_bar.T, half)
    add_product(half, inverse.T, fall)
    for k in range(size):
        for j in range(k + 1):
            block.matrices[ROOT_BAR, unsigned(block.joins.places[cell, k, j])] -= fall[k, j]


@inline
def integrate(block: Block, nodes: Nodes, sums: Sums, peak: Lanes, pull: bool) -> Lanes:
    """The log of the rule's sum. With `pull`, a second sweep passes its derivatives back."""
    (start, stop), room, mass = block.cells, unsigned(len(sums.weights)), splat(0.0)
    for outer in range(len(nodes.outer)):
        sums.lines[LOG, outer] = nodes.outer[outer] - peak
    for second in range(1 + pull):
        for cell in range(start, stop):
            if not second or stop - start > room:
                _weigh(block, nodes, sums, cell, sums.weights[(cell - start) % room])
            if second:
                _pull(block, nodes, sums, cell, sums.weights[(cell - start) % room])
        if not second:
            for outer in range(len(nodes.outer)):
                sums.lines[SHARE, outer] = exp(sums.lines[LOG, outer])
                mass += sums.lines[SHARE, outer]
            for outer in range(len(nodes.outer)):
                sums.lines[SHARE, outer] /= mass
    return peak + log(mass)
