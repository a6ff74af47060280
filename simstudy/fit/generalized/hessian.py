"""The exact gradient and Hessian of a packed block's quadrature, for any number of nodes.

The manual's page on the methods derives them. A row's predictors at a node are Y (1, z), where
Y = (fixed part, 0) + Z F U, and t is Y without its first column. A parameter changes Y directly,
and changes U by R D. That move D is shaped like U, as are the multipliers of the equations for U.
"""

from collections.abc import Callable, Iterator

import numpy as np

from simstudy.fit.generalized.nodes import Quadrature, triangular
from simstudy.model.families.family import Expansion, Pair, same
from simstudy.numeric.symbols import Number, Numbers, mirrored
from simstudy.numeric.traced import Array, Value, call, loop, scratch, summed, variable, when

# So many rows are multiplied by their columns at once.
CHUNK = 16


class Hessian:
    """`add` adds to the block's `found`."""

    def __init__(self, rule: Quadrature) -> None:
        self.rule, self.block, block, order = rule, rule.block, rule.block, rule.order
        cells, width, size, count = block.model.most_cells, block.width, block.size, block.count
        self.entries, self.found = block.model.entries.of(3), block.found.after(1)
        # Sums over a cell's rows, times each column: see `_sum_at_mode`, `_average` and `_bend`.
        self.at_mode = scratch(cells, block.columns, width, shape=(order, order))
        self.at_nodes = scratch(width, block.columns, rule.count)
        self.crossed = scratch(block.columns, width, shape=(size * order,))
        # The multipliers follow the parameters' moves.
        self.moves = scratch(cells, count + 1, shape=(size, order))
        # Means over the nodes: of (1, z) (1, z)' above the cell's Z' score (1, z)', and of W by Y.
        self.means = scratch(cells, shape=(order + size, order))
        self.moments = scratch(block.model.most_rows, shape=(width * order, width * order))
        # The gradients of g at each inner node, and of its integral at each outer node.
        self.inner, self.outer = scratch(rule.n_inner, count), scratch(rule.n_outer, count)
        self.scores, self.weights = scratch(width, CHUNK, rule.count), scratch(width, width, CHUNK)
        self.u = scratch(order)
        self.terms, self.partners = (scratch(count, 4 * size * order) for _ in "ab")

    def add(self) -> None:
        block, rule = self.block, self.rule
        for cell in block.cells():
            self._sum_at_mode(cell)
        for index in loop(block.count):
            self._pool(index, slice(1), self._shift)
            self._pool(index, slice(1, None), self._turn)
        self.outer.clear()
        for cell in block.cells():
            with when(rule.nodes.room < block.n_cells):
                rule.weigh(cell)
            self._average(cell)
            self._add_spread(cell)
        self._add_covariance(self.outer, rule.shares, 1, block.gradient)
        self._pool(block.count, slice(1, None), self._move_bar)
        self._pool(block.count, slice(1), self._shift_bar)
        for cell in block.cells():
            self._add_terms(cell, self._bend(cell))

    def _pool(self, index: Value, columns: slice, find: Callable[..., Numbers]) -> None:
        """Find a move for each cell. In these columns, an outer effect's row is that of the sum."""
        block, moves, outer = self.block, self.moves, np.s_[self.block.form.inner :, columns]
        for cell in block.cells():
            moves[cell, index] = triangular(find(cell, index))
        total = summed((moves[cell, index] for cell in block.cells()), *moves.shape)[outer]
        for cell in block.cells() if total.size else ():
            move = moves[cell, index]
            move[outer] = total
            moves[cell, index] = move

    def _sum_at_mode(self, cell: Value) -> None:
        """For each predictor: minus the score, with W t below it, and t' (the slope of W) t."""
        block, spread, sums = self.block, self.rule.spread(cell), self.at_mode[cell]
        sums.clear()
        for row, t in block.rows(block.span(cell), lambda z: z @ spread):
            here, parts = block.at_mode(row), np.zeros((block.width, *sums.shape), object)
            parts[:, 0, 0], parts[:, 1:, 0] = -here.score, here.weight @ t
            for k in range(block.size):
                parts[:, 1:, k + 1] = here.skew(t[:, k]) @ t
            self._add_columns(row, 0, np.tril(parts), sums)

    def _add_columns(self, row: Value, first: int, parts: Numbers, sums: Array) -> None:
        for column in loop(first, self.block.columns):
            for a, part in enumerate(parts):
                sums[column, a] += part * self.block.data[column, row]

    def _direct(self, cell: Value, index: Value) -> Pair:
        """A parameter's sums at the mode, and its change in Y for a column of 1."""
        column, a, j = self.entries[index]
        frames = self.rule.frames.of(self.rule.order)
        return mirrored(self.at_mode[cell, column, a]), frames[cell, j]

    def _skews(self, cell: Value) -> Numbers:
        """The slopes of t' W t by the effects F u."""
        sums = [self.at_mode[cell, k, a] for k, a in enumerate(self.block.form.targets)]
        return np.reshape([mirrored(own)[1:, 1:] for own in sums], (self.block.size,) * 3)

    def _shift(self, cell: Value, index: Value) -> Numbers:
        sums, change = self._direct(cell, index)
        return np.outer(sums[0, 0] * change[1:] + sums[1:, 0] * change[0], -np.eye(1, len(sums)))

    def _turn(self, cell: Value, index: Value) -> Numbers:
        (sums, change), shift = self._direct(cell, index), self.moves[cell, index][:, 0]
        cross, loaded = np.outer(sums[1:, 0], change[1:]), self.rule.spread(cell) @ shift
        turn = sums[1:, 1:] * change[0] + cross + cross.T + self._skews(cell).T @ loaded
        return np.column_stack([shift, turn * (np.eye(len(turn)) / 2 - 1)])

    def _chunks(self, cell: Value) -> Iterator[Pair]:
        start, stop = self.block.span(cell)
        return ((first, stop.at_most(first + CHUNK)) for first in loop(start, stop, CHUNK))

    def _average(self, cell: Value) -> None:
        """Each row's `moments`, and the sums of the scores at each node."""
        block, rule, weights = self.block, self.rule, self.rule.weights(cell)
        self.at_nodes.clear()
        for first, end in self._chunks(cell):
            for row, expand in rule.rows(cell, (first, end)):
                moments = variable(np.zeros(self.moments.shape))
                for outer in loop(rule.n_outer):
                    for _, node, z in rule.at(outer):
                        here, share = expand(node), weights[node] * rule.shares[outer]
                        moments[()] += np.tril(np.kron(share * here.weight, np.outer(z, z)))
                        for a, score in enumerate(here.score):
                            self.scores[a, row - first, node] = score
                self.moments[row] = moments[()]
            for own in loop(block.width):
                columns, sizes = block.data.after(0, first).T, self.at_nodes.extents[1:]
                _add_products(self.at_nodes[own], columns, self.scores[own], (end - first, *sizes))

    def _add_spread(self, cell: Value) -> None:
        """The covariance of the cell's gradients of g at each outer node, and its `means`."""
        block, rule, weights = self.block, self.rule, self.rule.weights(cell)
        effects, spread, prior = rule.effects(cell), rule.spread(cell), rule.prior(cell)
        self.means[cell] = 0
        for outer in loop(rule.n_outer):
            for inner, node, z in rule.at(outer):
                scores = [self.at_nodes[a, k, node] for k, a in enumerate(block.form.targets)]
                by_z, share = scores @ spread - prior[1:] @ z, weights[node] * rule.shares[outer]
                self.means[cell] += np.tril(np.outer(np.append(z, scores) * share, z))
                self.u.of(rule.order)[()] = [1, *effects @ z]
                for index in loop(block.count):
                    column, a, j = self.entries[index]
                    moved = (np.outer(by_z, z) * triangular(self.moves[cell, index])).sum()
                    self.inner[inner, index] = self.at_nodes[a, column, node] * self.u[j] + moved
            own = weights.after(outer * rule.n_inner)
            self._add_covariance(self.inner, own, rule.shares[outer], self.outer[outer])

    def _add_covariance(self, values: Array, shares: Array, scale: Number, total: Array) -> None:
        """Of the rows of `values`, times `scale`. Also add their mean to `total`."""
        count, size = values.extents
        for index in loop(size):
            mean = summed(shares[k] * values[k, index] for k in loop(count))
            total[index] += mean
            for k in loop(count):
                values[k, index] -= mean
        with when(count > 1):
            sizes = count, size, size, 0
            _add_products(self.found, values, values, sizes, lambda k: scale * shares[k])

    def _move_bar(self, cell: Value, _: Value) -> Numbers:
        squares, scores = np.split(self.means[cell], [self.rule.order])
        bar = self.rule.spread(cell).T @ scores - self.rule.prior(cell)[1:] @ mirrored(squares)
        return bar + np.diag(np.append(0, self.rule.owned()))[1:]

    def _shift_bar(self, cell: Value, index: Value) -> Numbers:
        bar = self.moves[cell, index]
        by_effect = (self._skews(cell) * mirrored(bar[:, 1:].T)).sum(axis=(1, 2))
        return np.column_stack([bar[:, 0] - 0.5 * by_effect @ self.rule.spread(cell), bar[:, 1:]])

    def _multipliers(self, cell: Value) -> Numbers:
        """As a symmetric matrix over (1, z)."""
        bar = self.moves[cell, self.block.count]
        return -mirrored(np.vstack([np.append(0, bar[:, 0]), bar]).T)

    def _bend(self, cell: Value) -> Numbers:
        """The rows' second derivatives by F U. Adds those by coefficients, and fills `crossed`."""
        block, order, size = self.block, self.rule.order, self.block.columns - self.block.size
        spread, multipliers = self.rule.spread(cell), self._multipliers(cell)
        total = variable(np.zeros(self.crossed.shape * 2))
        self.crossed.clear()
        for first, end in self._chunks(cell):
            for row, z in block.rows((first, end)):
                bend = _constraints(block.at_mode(row), z @ spread, multipliers)
                bend, lift = mirrored(bend - self.moments[row]), np.kron(z, np.eye(order))
                total[()] += np.tril(lift.T @ (half := bend @ lift))
                self._add_columns(row, block.size, half[::order], self.crossed)
                for (a, b), weight in np.ndenumerate(bend[::order, ::order]):
                    self.weights[a, b, row - first] = weight
            x = block.data.after(block.size, first).T
            for a in loop(block.width):
                for b in loop(a + 1):
                    out = self.found.after(a * size, b * size)
                    sizes = end - first, size, size, (a - b) * size
                    _add_products(out, x, x, sizes, self.weights[a, b].__getitem__)
        return mirrored(total[()])

    def _add_terms(self, cell: Value, bend: Numbers) -> None:
        """All that is a symmetric product of two vectors over the parameters."""
        block, rule, multipliers = self.block, self.rule, self._multipliers(cell)
        squares, scores = np.split(self.means[cell], [rule.order])
        prior, spread, depth = rule.prior(cell)[1:, 1:], rule.spread(cell), self.terms.extents[1]
        for index in loop(block.count):
            (sums, change), move = self._direct(cell, index), triangular(self.moves[cell, index])
            (column, a, _), stretch = self.entries[index], np.diag(move[:, 1:]) * rule.owned()
            pick = np.array([call(same, column, k, 1.0) for k in range(block.size)])
            loaded = (spread @ move + np.outer(pick, change)).ravel()
            bar = pick @ scores + sums[0] @ multipliers
            bar[0] += 0.5 * (sums * multipliers)[1:, 1:].sum()
            own = prior @ move @ (multipliers - mirrored(squares)) - np.diag([0, *stretch])[1:]
            partners = (
                self.crossed[column, a] + 0.5 * (bend @ loaded),
                np.outer(change[1:], bar) + 0.5 * own,
            )
            self.terms.of(depth)[index] = np.concatenate([loaded, move, *partners], None)
            self.partners.of(depth)[index] = np.concatenate([*partners, loaded, move], None)
            block.gradient[index] += stretch.sum()
        sizes = depth, block.count, block.count, 0
        _add_products(self.found, self.terms.T, self.partners.T, sizes)


def _constraints(here: Expansion, t: Numbers, multipliers: Numbers) -> Numbers:
    """The second derivatives by a row's Y of its part in the equations, times their multipliers."""
    order, pull = len(multipliers), t @ multipliers[1:]
    bend = np.kron(here.weight, multipliers)
    bend[::order, ::order] += here.skew(pull[:, 0])
    for k in range(1, order):
        bend[::order, ::order] += here.kurtosis(0.5 * pull[:, k], t[:, k - 1])
        bend[k::order, ::order] += here.skew(pull[:, k])
        bend[::order, k::order] += here.skew(pull[:, k])
    return bend


def _add_products(
    out: Array, left: Array, right: Array, sizes: tuple, scale: Callable[..., Number] = lambda _: 1
) -> None:
    """Add scale(k) left[k, i] right[k, j] to out[i, j], for two i and two j at a time.

    `sizes` are those of k, i and j. With a fourth, j need go only so far above i.
    """
    depth, height, width, *above = sizes
    for i in loop(0, height, 2):
        for j in loop(0, width.at_most(i + above[0] + 1) if above else width, 2):
            rows, columns = (i, (i + 1).at_most(height - 1)), (j, (j + 1).at_most(width - 1))
            tile = variable([[out[row, column] for column in columns] for row in rows])
            for k in loop(depth):
                own = [scale(k) * left[k, row] for row in rows]
                tile[()] += np.outer(own, [right[k, column] for column in columns])
            for (a, b), entry in np.ndenumerate(tile[()]):
                out[rows[a], columns[b]] = entry
