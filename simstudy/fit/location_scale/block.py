"""The rows of eight subjects, summed under one set of parameters, in a traced kernel.

A subject's rows enter the likelihood only through M = sum(u u' / variance) and sum(log variance),
where u holds a row's c and then its residual.
"""

from collections.abc import Iterator

import numpy as np

from simstudy.fit.location_scale.arrays import Shape
from simstudy.numeric.elementary import exp
from simstudy.numeric.symbols import Number, Numbers, mirrored
from simstudy.numeric.traced import Array, Value, call, lanes, loop, scratch, summed, variable


class Block:
    """The block in hand."""

    def __init__(self, shape: Shape, subjects: Numbers) -> None:
        self.shape, self.subjects, self.columns = shape, subjects, subjects.columns
        # Each row's u, its precision at v = 0, and its a.
        self._terms = scratch(subjects.deepest, shape=(shape.width + 1 + shape.scale,))

    def start(self, number: Value, coefficients: Array, factor: Numbers, unit: Number) -> Number:
        """Take a block in hand, and return its sum(log variance) at v = 0."""
        shape, columns, levels = self.shape, self.columns, self.subjects.levels
        self.rows = lanes(self.subjects.rows).after(0, levels[number])
        self.depth, self.factor = levels[number + 1] - levels[number], factor
        logs, loadings = variable(0), variable(np.zeros(shape.scale))
        sums = variable(np.zeros((shape.width, shape.width)))
        for row in loop(self.depth):
            u, log_variance, a = self._predict(self.rows.T[row], coefficients)
            precision = unit * call(exp, -log_variance)
            self._terms[row] = [*u, precision, *a]
            logs[()] += self.rows[columns.stands_for, row] * log_variance
            loadings[()] += a
            sums[()] += np.outer(precision * u, u)
        # M at v = 0, and sum(a).
        self._sums, self.loadings = mirrored(sums[()]), loadings[()]
        return logs[()]

    def _predict(self, own: Array, coefficients: Array) -> tuple[Numbers, Number, Numbers]:
        """A row's u, its log variance at v = 0, and its a."""
        shape, columns = self.shape, self.columns

        def linear(start: Number, stop: Number, values: Array = own) -> Number:
            return summed(values[index] * coefficients[index] for index in loop(start, stop))

        c = own.after(columns.loadings)[np.arange(shape.location)]
        a = own.after(columns.scale_loadings if shape.by_row else columns.stands_for)
        a = a[np.arange(shape.scale)]
        if shape.between:
            c[0] *= call(exp, 0.5 * linear(columns.gamma, columns.delta))
        if shape.by_row:
            predictors = own.after(columns.scale_between - columns.delta)
            a[0] *= call(exp, 0.5 * linear(columns.delta, columns.scale_factor, predictors))
        u = np.append(c, own[columns.outcome] - linear(0, columns.tau))
        return u, linear(columns.tau, columns.gamma), a

    def scale_effects(self, v: Numbers) -> Numbers:
        return np.tril(self.factor[: len(v), : len(v)]) @ v

    def terms(self, v: Numbers) -> Iterator[tuple[Value, Numbers, Number, Numbers]]:
        """Each row with its u, precision and a. The precision is at v if `by_row`, else at 0."""
        for row in loop(self.depth):
            u, (precision,), a = np.split(
                self._terms[row], [self.shape.width, self.shape.width + 1]
            )
            if self.shape.by_row:
                precision *= call(exp, -(a @ self.scale_effects(v)))
            yield row, u, precision, a

    def sums(self, v: Numbers) -> Numbers:
        """M: at v if `by_row`, else at 0."""
        if not self.shape.by_row:
            return self._sums
        each = (np.outer(precision * u, u) for _, u, precision, _ in self.terms(v))
        return mirrored(summed(each, *self._sums.shape))
