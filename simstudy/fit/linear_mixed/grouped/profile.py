"""The profiled likelihood of one grouping factor and its derivatives, by two sweeps of the cells.

The first sweep gives M = L L'. The second works on the columns A L'^-1, whose M is I, so that the
determinants need second derivatives of the diagonal alone. `moments.py` has the formulas.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.grouped.moments import Lines, Units
from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import any_lane
from simstudy.numeric.linalg import cholesky, invert_lower
from simstudy.numeric.symbols import Number, Numbers, mirrored, slopes
from simstudy.numeric.traced import (
    Array,
    Value,
    call,
    lanes,
    loop,
    scratch,
    summed,
    totals,
    variable,
    when,
)


class Record(NamedTuple):
    """Of each data set's latest pass: the numbers of `Scoring`, and those of `Engine.products`."""

    score: Floats
    information: Floats
    products: Floats
    # Room for one L^-1, and for the three rows that `_Sweep.moments` gives.
    inverse: Floats
    shares: Floats


def fill_values(lines: Lines, cells: Any, sets: Any, points: Any, out: Any) -> Iterator[None]:
    """To be `traced`. `out` takes log det V and M."""
    first = _Sweep(lines, cells, 1)
    yield
    for row in loop(sets.extents[0]):
        out[0][row] = first.products(sets[row], points.of(lines.size)[row], out[1][row])


def fill_profile(
    lines: Lines, cells: Any, restricted: Number, sets: Any, points: Any, record: Any, out: Any
) -> Iterator[None]:
    """To be `traced`, for `Cells`, a `Record` and `Derivatives`. `restricted` is 0.0 or 1.0."""
    first, second, v = _Sweep(lines, cells, 1), _Sweep(lines, cells, lines.weights), lines.size
    yield
    for row in loop(sets.extents[0]):
        index, point = sets[row], points.of(v)[row]
        log_determinant = first.products(index, point, record.products[index, 0])
        x_part, y_part, df = call(_factorize, record, index, cells.n_rows[index], restricted)
        out.value[row] = -0.5 * (log_determinant + restricted * x_part + df * y_part)
        y_part, x_part, determinants = second.moments(index, point, record)
        determinants += restricted * x_part
        score, curvature, _ = lines.derivatives(-0.5 * (determinants + df * y_part))
        jacobian = lines.jacobian(point)
        hessian = jacobian.T @ curvature @ jacobian + slopes(jacobian, point).T @ score
        record.score.of(v)[index], out.gradient.of(v)[row] = score, score @ jacobian
        out.hessian.of(v, v)[row] = mirrored(hessian)
        # The information is the determinants' curvature along straight lines in V. As V is
        # exponential in t, that bend is taken out.
        slope, curvature, bends = lines.derivatives(determinants)
        inner = cells.n_rows[index] * np.diag(np.arange(v) >= len(lines.free)).astype(object)
        whole = np.block([[inner - curvature - bends, slope[:, None]], [slope, np.array(df)]])
        record.information.of(v + 1, v + 1)[index] = 0.5 * whole


@inline
def _factorize(record: Record, index: int, n_rows: float, restricted: float) -> tuple[float, ...]:
    """Turn M into L, and fill its inverse. Returns log det X' V^-1 X, log r and the df."""
    factor, inverse, m, x_part = record.products[index, 0], record.inverse, len(record.inverse), 0.0
    y_part = 2 * math.log(cholesky(factor, m))
    for a in range(m):
        x_part += 2 * math.log(factor[a, a]) if a < m - 1 else 0.0
        for b in range(a + 1):
            inverse[a, b] = factor[a, b]
    invert_lower(inverse, m)
    return x_part, y_part, n_rows - restricted * (m - 1)


class _Sweep:
    """Through the blocks of a data set, with their layers summed by the first `count` weights."""

    def __init__(self, lines: Lines, cells: Any, count: int) -> None:
        self.lines, self.cells, self.count, q = lines, cells, count, lines.effects
        self.m = m = cells.pairs.extents[0]
        entries = cells.pairs[m - 1, m - 1] + 1
        # A block's B, and the whole data set's A' D A.
        self.sums, self.squares = scratch(m, shape=(count, q)), scratch(entries, shape=(count,))
        self.loadings = scratch(m, shape=(2 + 2 * lines.scale, q))
        self.changes, self.half = scratch(entries, shape=(lines.size,)), scratch(m, shape=(count,))
        self.shares = scratch(3, shape=(lines.moments,))

    def _blocks(self, index: Value, point: Numbers) -> Iterator[tuple[Units, Array]]:
        cells, q, s = self.cells, self.lines.effects, self.lines.scale
        effects, products = lanes(cells.effects).of(q, q), lanes(cells.products).of(q)
        self.squares.clear()
        for block in loop(cells.blocks[index], cells.blocks[index + 1]):
            if not s:
                yield Units(self.lines, point, effects[block][None]), products[block]
                continue
            self.sums.clear()
            information = variable(np.zeros((self.count, q, q)))
            for layer in loop(cells.layers[block], cells.layers[block + 1]):
                signs = np.array([1, *-lanes(cells.predictors).of(s)[layer]])
                weights = np.outer(signs, signs)[np.triu_indices(s + 1)][: self.count]
                weights *= call(exp, signs[1:] @ point[-s:])
                information[()] += np.multiply.outer(weights, effects[layer])
                for a in loop(self.m):
                    self.sums[a] += np.outer(weights, products[layer, a])
                for pair in loop(cells.squares.extents[1]):
                    self.squares[pair] += weights * lanes(cells.squares)[layer, pair]
            yield Units(self.lines, point, information[()]), self.sums

    def products(self, index: Value, point: Numbers, out: Array) -> Number:
        """Fill M, and return log det V."""
        logs, product, pairs = variable(0), variable(1), self.cells.pairs
        for units, sums in self._blocks(index, point):
            # Determinants are multiplied while they can be, as a log costs more than a product.
            product[()] *= units.determinant
            with when(call(_is_large, product[()])):
                logs[()], product[()] = logs[()] + call(log, product[()]), 1
            for a in loop(self.m):
                solved, row = -units.t @ sums[a].ravel(), self.squares.after(pairs[a, 0])
                for b in loop(a + 1):
                    row[b] = sum(solved * sums[b].ravel(), row[b][0])
        for a in loop(self.m):
            for b in loop(a + 1):
                out[a, b] = out[b, a] = totals(self.squares[pairs[a, b]][0])
            # Without scale predictors, A' A is known.
            out[a, a] += self.cells.n_rows[index] * (self.lines.scale == 0)
        return totals(logs[()] + call(log, product[()]))

    def moments(self, index: Value, point: Numbers, record: Any) -> Numbers:
        """Those of log r, of log det X' V^-1 X and of log det V. Also records dM by the point."""
        self.changes.clear()
        self.shares.clear()
        for units, sums in self._blocks(index, point):
            self.shares[2] += units.determinant_moments()
            for a in loop(self.m):
                column = _mix(record.inverse, a, sums.__getitem__, *self.sums.shape)
                self.loadings[a], moments = units.column(column)
                self.shares[self._part(a)] += moments
                loadings, row = self.loadings[a], self.changes.after(self.cells.pairs[a, 0])
                for b in loop(a + 1):
                    row[b] += units.entry(loadings, self.loadings[b])
        shares = record.shares.of(self.lines.moments)
        for part in loop(3):
            shares[part] = totals(self.shares[part])
        for a in loop(self.m):
            self._finish(a, point, record.inverse, shares, record.products[index])
        return shares[0], shares[1], shares[2]

    def _part(self, column: Value) -> Value:
        """0 for y, and 1 for a column of X."""
        return (self.m - 1 - column).at_most(1)

    def _finish(self, a: Value, point: Numbers, inverse: Array, shares: Array, out: Array) -> None:
        """Add each A_w to a row of dM, and that row's share to the moments of log det M.

        Where M is I, the first of those is tr dM, and the second is tr d2M - tr dM dM.
        """
        lines, pairs, count = self.lines, self.cells.pairs, self.count
        for d in loop(a + 1) if lines.scale else ():
            self.half[d] = _mix(inverse, a, lambda c, d=d: self.squares[pairs[c, d]], count)
        for b in loop(a + 1):
            own = np.append(self.changes[pairs[a, b]], [0] * (count - 1 - lines.scale))
            if lines.scale:
                own[1 - count :] += _mix(inverse, b, self.half.__getitem__, count)[1:]
            own = totals(own)
            squares = np.array([own[x] * own[z] for x, z in lines.pairs()], object)
            shares[self._part(a)] -= [*0 * own, *2 * squares]
            with when(b + 1 > a):
                shares[self._part(a)] += [*own, *squares]
            for line, change in enumerate(own[: lines.size] @ lines.jacobian(point), 1):
                out[line, a, b] = out[line, b, a] = change


def _mix(inverse: Array, a: Value, column: Callable[..., Numbers], *shape: int) -> Numbers:
    """The sums of one column of A L'^-1, from those of A's."""
    return summed((inverse[a, b] * column(b) for b in loop(a + 1)), *shape)


@inline
def _is_large(product: Number) -> bool:
    return any_lane(product > 1e100)
