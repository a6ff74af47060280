"""An orthonormal basis for A = [X y], which most data sets get without a copy of their rows."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.cross_products import STRIP, add_mean_products
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.linalg import cholesky, dot, invert_lower

# Cross-products lose this factor of precision at most, or else Gram-Schmidt takes over.
LARGEST_INFLATION = 1e3


class Columns(NamedTuple):
    """In each data set, `transform` times these columns is orthonormal, with mean squares of 1."""

    predictors: Floats
    outcome: Floats
    transform: Floats

    def standard(self, bounds: Ints, spare: int = 0) -> Floats:
        """The orthonormal columns, and room for `spare` more."""
        values = np.empty((len(self.predictors) + 1 + spare, len(self.outcome)))
        _transform(self, bounds, values)
        return values


def standardize(predictors: Floats, outcome: Floats, bounds: Ints) -> tuple[Columns, Floats]:
    """Also gives the `factor` of `Basis`."""
    sets, m = len(bounds) - 1, len(predictors) + 1
    (factor, transform), inflation = np.zeros((2, sets, m, m)), np.zeros(sets)
    columns = Columns(np.ascontiguousarray(predictors), np.ascontiguousarray(outcome), transform)
    add_mean_products(columns[:2], bounds, factor)
    _factorize(factor, transform, inflation)
    if (inflation < LARGEST_INFLATION).all():
        return columns, factor
    values, counts = np.vstack(columns[:2]), np.diff(bounds)
    poor = ~(inflation < LARGEST_INFLATION)
    if poor.all():
        factor = orthonormal(values, bounds).factor
    else:
        rows = np.repeat(poor, counts)
        basis = orthonormal(values.compress(rows, 1), bounds_of(counts[poor]))
        values[:, rows], factor[poor] = basis
    transform[poor] = np.eye(m)
    return Columns(values[:-1], values[-1], transform), factor


@lean_kernel
def _transform(columns: Columns, bounds: Ints, values: Floats) -> None:
    x, y = columns.predictors, columns.outcome
    for index in range(len(bounds) - 1):
        for start in range(bounds[index], bounds[index + 1], STRIP):
            for a in range(len(x) + 1):
                target = values[a][start : min(start + STRIP, bounds[index + 1])]
                for b in range(a + 1):
                    weight, source = columns.transform[index, a, b], x[b] if b < len(x) else y
                    source = source[start:]
                    for row in range(len(target)):
                        target[row] = weight * source[row] + (target[row] if b else 0.0)


@lean_kernel
def _factorize(factors: Floats, inverses: Floats, inflation: Floats) -> None:
    """`inflation` is the sum of the columns' variance inflation factors, each less 1."""
    m = factors.shape[1]
    for index in range(len(factors)):
        factor, inverse = factors[index], inverses[index]
        cholesky(factor, m)
        for entry in range(factor.size):
            inverse.flat[entry] = factor.flat[entry]
        invert_lower(inverse, m)
        for a in range(m):
            row, column = factor[a], inverse[a:, a]
            inflation[index] += dot(row, row, a + 1) * dot(column, column, m - a) - 1
