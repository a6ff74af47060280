"""An orthonormal basis for A = [X y], which most data sets get without a copy of their rows."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, load_some, splat, total
from simstudy.numeric.linalg import cholesky, invert_lower

# Cross-products lose this factor of precision at most, or else Gram-Schmidt takes over.
LARGEST_INFLATION = 1e3
# Rows of every column that stay in the nearest cache together.
STRIP = 512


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
    shape = (len(bounds) - 1, len(predictors) + 1, len(predictors) + 1)
    columns = Columns(
        np.ascontiguousarray(predictors), np.ascontiguousarray(outcome), np.zeros(shape)
    )
    factor, poor = np.zeros(shape), np.empty(shape[0], np.bool_)
    _factorize(columns, bounds, factor, poor)
    if not poor.any():
        return columns, factor
    values, counts = np.vstack(columns[:2]), np.diff(bounds)
    if poor.all():
        factor = orthonormal(values, bounds).factor
    else:
        rows = np.repeat(poor, counts)
        values[:, rows], factor[poor] = orthonormal(
            values.compress(rows, 1), bounds_of(counts[poor])
        )
    columns.transform[poor] = np.eye(shape[1])
    return Columns(values[:-1], values[-1], columns.transform), factor


@lean_kernel
def _transform(columns: Columns, bounds: Ints, values: Floats) -> None:
    x, y = columns.predictors, columns.outcome
    for index in range(len(bounds) - 1):
        for start in range(bounds[index], bounds[index + 1], STRIP):
            stop = min(start + STRIP, bounds[index + 1])
            for a in range(len(x) + 1):
                target = values[a][start:stop]
                for b in range(a + 1):
                    weight, source = columns.transform[index, a, b], x[b] if b < len(x) else y
                    source = source[start:stop]
                    for row in range(len(target)):
                        target[row] = weight * source[row] + (target[row] if b else 0.0)


@lean_kernel
def _factorize(columns: Columns, bounds: Ints, factors: Floats, poor: Bools) -> None:
    size = factors.shape[1]
    for index in range(len(factors)):
        factor, inverse, stop = factors[index], columns.transform[index], bounds[index + 1]
        for start in range(bounds[index], stop, STRIP):
            for a in range(size):
                for b in range(0, a + 1, 3):
                    _add_products(columns, a, b, start, min(STRIP, stop - start), factor[a])
        for a in range(size):
            for b in range(a + 1):
                factor[a, b] *= 1 / (stop - bounds[index])
        cholesky(factor, size)
        for a in range(size):
            for b in range(a + 1):
                inverse[a, b] = factor[a, b]
        invert_lower(inverse, size)
        inflation = 0.0
        for a in range(size):
            square = own = 0.0
            for b in range(size):
                square, own = square + factor[a, b] ** 2, own + inverse[b, a] ** 2
            inflation += square * own - 1
        poor[index] = not inflation < LARGEST_INFLATION


@inline
def _add_products(columns: Columns, a: int, b: int, start: int, count: int, out: Floats) -> None:
    """Column a with the three from b on, as one sum would wait on its own additions."""
    x, y, c, d = columns.predictors, columns.outcome, min(b + 1, a), min(b + 2, a)
    own, first = x[a] if a < len(x) else y, x[b] if b < len(x) else y
    second, third = x[c] if c < len(x) else y, x[d] if d < len(x) else y
    one = two = three = splat(0.0)
    for done in range(0, count, WIDTH):
        shared = load_some(own, start + done, count - done)
        one += shared * load_some(first, start + done, count - done)
        two += shared * load_some(second, start + done, count - done)
        three += shared * load_some(third, start + done, count - done)
    out[b] += total(one)
    if b < a:
        out[b + 1] += total(two)
    if b + 1 < a:
        out[b + 2] += total(three)
