"""Generalised least squares in the user's units, from M and its derivatives."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.linalg import dot, invert_lower


class Location(NamedTuple):
    estimate: Floats
    # These two hold the derivative by each working parameter, with the dispersion at its best,
    # and last the value.
    covariance: Floats
    log_dispersion: Floats


def solve_location(problem: Problem, sets: Ints, products: Floats) -> Location:
    """Of `Engine.products`."""
    (_, count, m, _), df = products.shape, problem.dispersion_df[sets]
    shapes = (m - 1,), (count, m - 1, m - 1), (count,)
    found = Location(*(np.empty((len(sets), *shape)) for shape in shapes))
    _solve_each(products, problem.basis[sets], df, np.zeros((m + 1, m)), found)
    return found


@lean_kernel
def _solve_each(products: Floats, bases: Floats, df: Ints, root: Floats, found: Location) -> None:
    """With R^-1 the X part of basis L, the covariance is d R' R, and it changes by -d R' dM R."""
    p, spare = len(root) - 2, root[-1]
    for index in range(len(products)):
        factor, covariance = products[index, 0], found.covariance[index]
        for a in range(p + 1):
            for b in range(a + 1):
                root[a, b] = dot(bases[index, a, b:], factor[b:, b], a + 1 - b)
        invert_lower(root, p)
        dispersion = factor[p, p] ** 2 / df[index] if df[index] else 1.0
        found.log_dispersion[index, -1] = math.log(dispersion)
        variance = dispersion * bases[index, p, p] ** 2
        for a in range(p):
            found.estimate[index, a] = dot(root[p, a:], root[a:, a], p - a)
            for b in range(a + 1):
                product = variance * dot(root[a:, a], root[a:, b], p - a)
                covariance[-1, a, b] = covariance[-1, b, a] = product
        for k in range(len(covariance) - 1):
            change = products[index, 1 + k]
            found.log_dispersion[index, k] = slope = change[p, p] if df[index] else 0.0
            for b in range(p):
                for c in range(b, p):
                    spare[c] = variance * dot(change[c, b:], root[b:, b], p - b)
                for a in range(b, p):
                    product = slope * covariance[-1, a, b] - dot(spare[a:], root[a:, a], p - a)
                    covariance[k, a, b] = covariance[k, b, a] = product
