"""Adaptive quadrature over one block: an outer unit, and inner units that are its cells.

Given the outer effects the cells are independent, so the cost is that of a rule for one cell's
effects. With a single grouping, a block is one cell and there are no outer effects.

At a node z, a cell's effects are U (1, z). U holds the mode and then R, where R' is the inverse of
the cell's part of L. A row's predictor is then linear in z, so its exp is a product of factors
from a short table.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized.block import Block, add_row
from simstudy.model.families.family import Expansion, Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, maximum, minimum, where
from simstudy.numeric.linalg import invert_lower
from simstudy.numeric.quadrature import gauss_hermite
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import Array, Value, call, each, loop, scratch, summed, variable, when

# The limit on the log of a factor in the table.
FARTHEST = 200.0
# Room for the weights of so many nodes. A block whose cells have more is weighed twice.
MOST_WEIGHTS = 200_000


class Nodes(NamedTuple):
    """The product of two rules: the inner one's nodes for each of the outer one's in turn."""

    # The log weights, which start with the largest.
    inner: Floats
    outer: Floats
    # (nodes, effects), and the place of each in its effect's table.
    z: Floats
    places: Ints
    # (effects, sizes): a table has 1, and then a factor and its reciprocal for each size of z.
    sizes: Floats
    # For how many cells' weights there is room.
    room: int


@cache
def nodes_for(counts: tuple[int, ...], inner: int) -> Nodes:
    """So many nodes for each effect, of which the first are the inner ones."""
    total, step = math.prod(counts), math.prod(counts[:inner])
    places = np.indices(counts[::-1]).reshape(len(counts), total)[::-1].T.copy()
    z, logs = np.zeros((2, *places.shape))
    sizes = np.zeros((len(counts), max(counts, default=0) // 2))
    for k, count in enumerate(counts):
        # From the middle outwards, with the positive node first.
        rule, order = gauss_hermite(count), np.argsort(np.abs(np.arange(count) - count / 2 + 0.25))
        chosen = order[places[:, k]]
        z[:, k], logs[:, k] = rule.nodes[chosen, 0], rule.log_adaptive[chosen]
        sizes[k, : count // 2] = rule.nodes[count - count // 2 :, 0]
        places[:, k] += 1 - count % 2
    inside, outside = logs[:step, :inner].sum(1), logs[::step, inner:].sum(1)
    return Nodes(inside, outside, z, places, sizes, max(MOST_WEIGHTS // total, 1))


@inline
def _growth(shift: Lanes) -> Lanes:
    return exp(minimum(maximum(shift, -FARTHEST), FARTHEST))


@inline
def _weight(value: Lanes, divisor: Lanes) -> Lanes:
    """The exp of a sum by `add_row`. A node so far out that its density overflows has no weight."""
    return exp(minimum(where(value > -1e300, value, -1e300), 400.0)) / divisor


class Quadrature:
    """The rule for the block in hand."""

    def __init__(self, block: Block, nodes: Numbers) -> None:
        self.block, self.nodes, self.order = block, nodes, block.size + 1
        self.count, self.n_inner = nodes.z.extents[0], nodes.inner.extents[0]
        self.n_outer = 1 if block.single else nodes.outer.extents[0]
        # Each cell's U, below a row that gives the 1 of (1, u).
        self.frames = scratch(block.model.most_cells, self.order, self.order)
        self.table = scratch(block.size, nodes.sizes.extents[1] * 2 + 1, shape=(block.width,))
        # For the inner nodes at each outer one, and for the outer ones: their logs and shares.
        self.logs, self.outer_logs = (scratch(n, shape=(2,)) for n in (self.count, self.n_outer))
        self._weights = scratch(nodes.room.at_most(block.model.most_cells), self.count)
        self.shares = scratch(self.n_outer)

    def weights(self, cell: Value) -> Array:
        return self._weights[cell % self.nodes.room]

    def effects(self, cell: Value) -> Numbers:
        """U."""
        return triangular(self.frames.of(self.order, self.order)[cell][1:])

    def spread(self, cell: Value) -> Numbers:
        """F R."""
        return self.block.factor @ self.effects(cell)[:, 1:]

    def prior(self, cell: Value) -> Numbers:
        """The cell's log prior is minus half of this quadratic form of (1, z)."""
        return self.effects(cell).T * self.owned() @ self.effects(cell)

    def owned(self) -> Numbers:
        """A cell's share of each effect's prior."""
        inner, share = self.block.form.inner, 1 / call(float, self.block.n_cells)
        return np.array([1] * inner + [share] * (self.block.size - inner), object)

    def at(self, outer: Value) -> Iterator[tuple[Value, Value, Numbers]]:
        """Each inner node, its number among all the nodes, and (1, z)."""
        for inner in loop(self.n_inner):
            node = outer * self.n_inner + inner
            yield inner, node, np.append(1, self.nodes.z.of(self.block.size)[node])

    def rows(self, cell: Value, span: Pair) -> Iterator[Pair]:
        """Each row, and the function of a node that gives its density there."""
        block, spread = self.block, self.spread(cell)

        def expand(row: Value, slopes: Numbers, eta: Numbers, t: Numbers, node: Value) -> Expansion:
            for k, slope in enumerate(slopes.T):
                eta = eta + slope * self.nodes.z[node, k]
                t = t * self.table[k, self.nodes.places[node, k]]
            return block.expand(row, eta, t)

        for row, slopes in block.rows(span, lambda z: self._tabulate(z @ spread)):
            yield row, partial(expand, row, slopes, *block.centre[row])

    def _tabulate(self, slopes: Numbers) -> Numbers:
        for k, slope in enumerate(slopes.T):
            self.table[k, 0] = 1
            for place in loop(self.nodes.sizes.extents[1]):
                growth = each(_growth, slope * self.nodes.sizes[k, place])
                self.table[k, 2 * place + 1], self.table[k, 2 * place + 2] = growth, 1 / growth
        return slopes

    def weigh(self, cell: Value) -> None:
        """Find the cell's `weights`, and add its part to the logs of the outer nodes."""
        weights, logs, prior = self.weights(cell), self.logs, self.prior(cell)
        for outer in loop(self.n_outer):
            for inner, node, z in self.at(outer):
                logs[node] = [self.nodes.inner[inner] - 0.5 * (z @ prior @ z), 1]
        for _, expand in self.rows(cell, self.block.span(cell)):
            for node in loop(self.count):
                logs[node] = call(add_row, tuple(logs[node]), expand(node).log)
        central = logs[0][0] - call(log, logs[0][1])
        for outer in loop(self.n_outer):
            own, shares = logs.after(outer * self.n_inner), weights.after(outer * self.n_inner)
            self.outer_logs[outer] += [_share(own, shares, self.n_inner, central), 0]

    def integrate(self, peak: Number) -> Number:
        """The log of the rule's sum, where g is `peak` at the mode."""
        block, order, value = self.block, self.order, variable(peak)
        for cell in block.cells():
            effects, places = block.joins(cell)
            invert_lower(inverse := np.tril(block.root[places]), block.size)
            frame = np.eye(1, order), np.column_stack([block.mode[effects], inverse.T])
            self.frames.of(order, order)[cell] = np.vstack(frame)
            self.weights(cell)[0] = self.shares[0] = 1
        with when(self.count > 1):
            for outer in loop(self.n_outer):
                self.outer_logs[outer] = [self.nodes.outer[outer], 1]
            for cell in block.cells():
                self.weigh(cell)
            value[()] = _share(self.outer_logs, self.shares, self.n_outer, peak)
        return value[()]


def _share(logs: Array, shares: Array, count: Number, central: Number) -> Number:
    """Each node's share of a sum whose logs are near `central` at most. Returns the sum's log."""
    for node in loop(count):
        shares[node] = call(_weight, logs[node][0] - central, logs[node][1])
    mass = summed(shares[node] for node in loop(count)) + 1e-300
    for node in loop(count):
        shares[node] *= 1 / mass
    return central + call(log, mass)


def triangular(matrix: Numbers) -> Numbers:
    """Its first column, and the upper triangle of the rest."""
    return np.column_stack([matrix[:, 0], np.triu(matrix[:, 1:])])
