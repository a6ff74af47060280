"""The gradient and Hessian of eight subjects at a time, by the identities of Fisher and Louis.

The gradient is the posterior mean of the score given v, and the Hessian the mean of its Hessian
plus the score's variance. Both are taken for a few statistics first, and only then spread over
the coefficients.
"""

import numpy as np

from simstudy.fit.location_scale.block import Block
from simstudy.fit.location_scale.given_v import information, moments
from simstudy.fit.location_scale.posterior import Posterior
from simstudy.numeric.symbols import Number, Numbers, mirrored, slopes
from simstudy.numeric.traced import Array, Value, loop, scratch, summed, variable

# A coefficient moves one of three predictors of a row.
MEAN, LOG_VARIANCE, LOG_BETWEEN = 0, 1, 2


class Information:
    """Running totals over a data set's blocks."""

    def __init__(self, block: Block) -> None:
        self.block, self.shape = block, block.shape
        shape, columns, depth = block.shape, block.columns, block.subjects.deepest
        # Runs of coefficients that move one predictor.
        self.runs = [(MEAN, 0, columns.tau), (LOG_VARIANCE, columns.tau, columns.gamma)]
        self.runs += [(LOG_BETWEEN, columns.gamma, columns.delta)] * shape.between
        self.runs += [(LOG_VARIANCE, columns.delta, columns.loadings)] * shape.by_row
        # The entries of the factor that act on no single row come last.
        self.direct = np.arange(shape.statistics - shape.sums) + columns.loadings
        self.size, self.predictors = columns.loadings + len(self.direct), 2 + shape.between
        # For each row and predictor: how it moves the sums and the log-likelihood, and then the
        # log-likelihood's second derivatives by each predictor, with the sums held linear.
        self.slopes = scratch(depth, self.predictors, shape=(shape.sums + 1 + self.predictors,))
        # Those second derivatives times one coefficient's column, and how each moves the sums.
        self.bends = scratch(depth, shape=(self.predictors,))
        self.jacobian = scratch(columns.loadings, shape=(shape.sums,))
        # A node's score and the nodes' mean one; the Hessian, with the gradient as its last row.
        self.score, self.mean_score = scratch(self.size), scratch(self.size)
        self.totals = scratch(self.size + 1, self.size)

    def add(self, posterior: Posterior) -> None:
        """The share of the block in hand. Nodes that share the rows' sums are spread together."""
        shape, rows, count = self.shape, self.block.loadings, self.shape.statistics
        if not shape.by_row:
            each = (moments(shape, node, rows, share) for node, share in posterior.nodes())
            self._add_node(summed(each, count + 1, count), 1, ())
            return
        self.mean_score.clear()
        for node, share in posterior.nodes():
            self._add_node(moments(shape, node, rows, 1), share, node.v)
            self._add_square(self.score, share)
            for a in loop(self.size):
                self.mean_score[a] += share * self.score[a]
        self._add_square(self.mean_score, -1)

    def _add_square(self, score: Array, weight: Number) -> None:
        for a in loop(self.size):
            for b in loop(a + 1):
                self.totals[a, b] += weight * score[a] * score[b]

    def _add_node(self, found: Numbers, weight: Number, v: Numbers) -> None:
        """The chain rule, from the statistics to the coefficients. Fills the score."""
        block, sums = self.block, self.shape.sums
        mean, hessian = information(self.shape, found, weight)
        for row, u, precision, a in block.terms(v):
            own = self._differentiate(u, precision, mean[:sums], weight)
            own[LOG_VARIANCE, sums] -= 0.5 * block.rows[block.columns.stands_for, row]
            for predictor, numbers in enumerate(own):
                self.slopes[row, predictor] = numbers
            if self.shape.by_row:
                self._add_scale_columns(row, np.outer(a, v), weight * own[LOG_VARIANCE, sums])
        for run, (_, start, stop) in enumerate(self.runs):
            for index in loop(start, stop):
                self._add_coefficient(run, index, hessian[:sums])
        self.score[self.direct] = mean[sums:]
        for index, numbers in zip(self.direct, hessian[sums:, sums:], strict=True):
            self.totals[index][self.direct] += numbers
        for index in loop(self.size):
            self.totals[self.size, index] += weight * self.score[index]

    def _differentiate(
        self, u: Numbers, precision: Number, mean: Numbers, weight: Number
    ) -> Numbers:
        """A row's `slopes`, with the second derivatives weighted."""

        def by_predictors(numbers: Numbers) -> Numbers:
            found = slopes(numbers, [u[-1], precision, u[0]]) * [-1, -precision, 0.5 * u[0]]
            return found[:, : self.predictors]

        moves = by_predictors(np.outer(precision * u, u)[np.tril_indices(len(u))]).T
        own = moves @ mean
        return np.column_stack([moves, own, mirrored(weight * by_predictors(own))])

    def _add_scale_columns(self, row: Value, by_factor: Numbers, slope: Number) -> None:
        """At a node, delta and K are further coefficients of the log variance: fill their columns.

        It is itself curved in delta, and in delta with K's first entry: add that to the Hessian.
        """
        own, columns = self.block.rows.T[row], self.block.columns
        entries = by_factor[np.tril_indices(len(by_factor))]
        own.after(columns.scale_factor)[np.arange(len(entries))] = entries
        predictors = own.after(columns.scale_between - columns.delta)
        for a in loop(columns.delta, columns.scale_factor):
            own[a] = 0.5 * predictors[a] * self.block.factor[0, 0] * entries[0]
        for b in loop(columns.delta, columns.scale_factor):
            for a in loop(b, columns.scale_factor + 1):
                self.totals[a, b] += 0.5 * slope * predictors[b] * own[a]

    def _add_coefficient(self, run: int, a: Value, hessian: Numbers) -> None:
        """Its score, and its Hessian with those before it and with the direct entries."""
        rows, depth, sums = self.block.rows, self.block.depth, self.shape.sums
        moves = variable(np.zeros(sums + 1))
        for row in loop(depth):
            own = rows[a, row] * self.slopes[row, self.runs[run][0]]
            moves[()] += own[: sums + 1]
            self.bends[row] = own[sums + 1 :]
        self.jacobian[a], self.score[a] = moves[()][:-1], moves[()][-1]
        carried = self.jacobian[a] @ hessian
        self.totals.T[a][self.direct] += carried[sums:]
        for other, (predictor, start, stop) in enumerate(self.runs[: run + 1]):
            for b in loop(start, stop if other < run else a + 1):
                bent = summed(self.bends[row][predictor] * rows[b, row] for row in loop(depth))
                self.totals[a, b] += bent + carried[:sums] @ self.jacobian[b]
