"""Orthonormal design columns, so that a fit does not depend on the data's units or origin."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.linalg import long_dot

# A column repeats the earlier ones when less than this share of its length is its own.
DEPENDENT = 1e-10


class Basis(NamedTuple):
    """In each data set, the original columns are `factor @ values`.

    `values` has orthogonal rows of mean square 1, and `factor` is (sets, columns, columns) and
    lower triangular. A dependent column is all 0, as is its diagonal; one that is not finite
    has NaN there. With an outcome as the last column, this is its least-squares fit.
    """

    values: Floats
    factor: Floats


def orthonormal(values: Floats, bounds: Ints) -> Basis:
    """Of `values` (columns, rows), which it overwrites."""
    factor = np.zeros((len(bounds) - 1, len(values), len(values)))
    _orthonormalize_each(values, bounds, factor)
    return Basis(values, factor)


@lean_kernel
def _orthonormalize_each(values: Floats, bounds: Ints, factors: Floats) -> None:
    """By modified Gram-Schmidt."""
    for index, factor in enumerate(factors):
        start, stop = bounds[index], bounds[index + 1]
        rows = max(stop - start, 1)
        for current in range(len(factor)):
            column, explained = values[current][start:stop], 0.0
            for earlier in range(current):
                direction = values[earlier][start:stop]
                share = factor[current, earlier] = long_dot(column, direction) / rows
                explained += share**2
                for row in range(len(column)):
                    column[row] -= share * direction[row]
            own = long_dot(column, column) / rows
            dependent = own <= DEPENDENT**2 * explained < math.inf
            factor[current, current] = 0.0 if dependent else math.sqrt(own) + 0 * own
            scaling = 0.0 if dependent else 1 / factor[current, current]
            for row in range(len(column)):
                column[row] *= scaling
