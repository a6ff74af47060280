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
from simstudy.numeric.traced import Array, Value, call, loop, scratch, summed, variable, when
from simstudy.numeric.unrolled import Number, Numbers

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
    grid = np.indices(counts[::-1]).reshape(len(counts), math.prod(counts))[::-1]
    z, logs, sizes = (
        np.zeros(grid.shape),
        np.zeros(grid.shape),
        np.zeros((len(counts), max(counts, default=0) // 2)),
    )
    for k, count in enumerate(counts):
        # From the middle outwards, with the positive node first.
        rule, order = gauss_hermite(count), np.argsort(np.abs(np.arange(count) - count / 2 + 0.25))
        z[k], logs[k] = rule.nodes[order[grid[k]], 0], rule.log_adaptive[order[grid[k]]]
        sizes[k, : count // 2], grid[k] = (
            rule.nodes[count - count // 2 :, 0],
            grid[k] + 1 - count % 2,
        )
    step, room = math.prod(counts[:inner]), max(MOST_WEIGHTS // math.prod(counts), 1)
    return Nodes(
        logs[:inner, :step].sum(0),
        logs[inner:, ::step].sum(0),
        z.T.copy(),
        grid.T.copy(),
        sizes,
        room,
    )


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
        self.frames = scratch(block.model.most_cells, self.order, shape=(self.order,))
        self.table = scratch(block.size, nodes.sizes.extents[1] * 2 + 1, shape=(block.width,))
        self.logs = scratch(self.count, shape=(2,))
        # Each inner node's share at its outer node, and each outer node's log and then share.
        self._weights = scratch(nodes.room.at_most(block.model.most_cells), self.count)
        self.shares, self._parts = scratch(self.n_outer), scratch(self.n_outer)

    def weights(self, cell: Value) -> Array:
        return self._weights[cell % self.nodes.room]

    def effects(self, cell: Value) -> Numbers:
        """U."""
        return triangular(np.array([self.frames[cell, k] for k in range(self.order)])[1:])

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
        spread = self.spread(cell)
        for row, slopes in self.block.rows(span, lambda z: self._tabulate(z @ spread)):
            yield row, partial(self._expand, row, slopes, *self.block.centre[row])

    def _tabulate(self, slopes: Numbers) -> Numbers:
        for k, slope in enumerate(slopes.T):
            self.table[k, 0] = 1
            for place in loop(self.nodes.sizes.extents[1]):
                growth = np.array(
                    [call(_growth, own * self.nodes.sizes[k, place]) for own in slope]
                )
                self.table[k, 2 * place + 1], self.table[k, 2 * place + 2] = growth, 1 / growth
        return slopes

    def _expand(
        self, row: Value, slopes: Numbers, eta: Numbers, t: Numbers, node: Value
    ) -> Expansion:
        for k, slope in enumerate(slopes.T):
            eta = eta + slope * self.nodes.z[node, k]
            t = t * self.table[k, self.nodes.places[node, k]]
        return self.block.expand(row, eta, t)

    def weigh(self, cell: Value) -> None:
        """Find the cell's `weights`, and the log of its part at each outer node."""
        weights, logs, prior = self.weights(cell), self.logs, self.prior(cell)
        for outer in loop(self.n_outer):
            for inner, node, z in self.at(outer):
                logs[node] = [self.nodes.inner[inner] - 0.5 * (z @ prior @ z), 1]
        for _, expand in self.rows(cell, self.block.span(cell)):
            for node in loop(self.count):
                logs[node] = call(add_row, tuple(logs[node]), expand(node).log)
        central = logs[0][0] - call(log, logs[0][1])
        for outer in loop(self.n_outer):
            mass = variable(1e-300)
            for _, node, _ in self.at(outer):
                weights[node] = call(_weight, logs[node][0] - central, logs[node][1])
                mass[()] += weights[node]
            self._parts[outer] = central + call(log, mass[()])
            for _, node, _ in self.at(outer):
                weights[node] *= 1 / mass[()]

    def integrate(self, peak: Number) -> Number:
        """The log of the rule's sum, where g is `peak` at the mode."""
        block, shares, value = self.block, self.shares, variable(peak)
        for cell in block.cells():
            effects, places = block.joins(cell)
            invert_lower(inverse := np.tril(block.root[places]), block.size)
            frame = np.vstack(
                [np.eye(1, self.order), np.column_stack([block.mode[effects], inverse.T])]
            )
            for k in range(self.order):
                self.frames[cell, k] = frame[k]
            self.weights(cell)[0] = shares[0] = 1
        with when(self.count > 1):
            for outer in loop(self.n_outer):
                shares[outer] = self.nodes.outer[outer] - peak
            for cell in block.cells():
                self.weigh(cell)
                for outer in loop(self.n_outer):
                    shares[outer] += self._parts[outer]
            for outer in loop(self.n_outer):
                shares[outer] = call(exp, shares[outer])
            mass = summed(shares[outer] for outer in loop(self.n_outer))
            for outer in loop(self.n_outer):
                shares[outer] *= 1 / mass
            value[()] += call(log, mass)
        return value[()]


def triangular(matrix: Numbers) -> Numbers:
    """Its first column, and the upper triangle of the rest."""
    return np.column_stack([matrix[:, 0], np.triu(matrix[:, 1:])])
