"""Ordinary and weighted least squares.

All is read off the lower triangular F for which F F' is the mean of [X y]'[X y] over the rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending, Fits, Likelihood
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums, bounds_of
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import (
    WIDTH,
    LaneArray,
    aligned_zeros,
    as_lanes,
    load_some,
    splat,
    total,
)
from simstudy.numeric.linalg import cholesky, invert_lower

# Products are summed over this many lanes of rows at once, which stay in the nearest cache.
STRETCH = 32
# The determinant of the columns' cosines bounds their least eigenvalue. Above this, Cholesky's
# factor of the cross-products keeps ten digits; below it, the columns are orthogonalised instead.
WELL_CONDITIONED = 1e-5


class _Rows(NamedTuple):
    bounds: Ints
    predictors: Floats
    outcome: Floats


@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec) -> Fits:
    """The residual variance is the unbiased one, and the log-likelihood is the ML one."""
    predictors, outcome = design.location.values, design.outcome_less_offset()
    counts, size, loglik = np.diff(design.bounds), len(predictors), np.zeros(len(design))
    if design.weights is not None:
        roots = np.sqrt(design.weights)
        predictors, outcome = predictors * roots, outcome * roots
        loglik += block_sums(np.log(roots), design.bounds)
    factors, ending = _factors(_Rows(design.bounds, np.ascontiguousarray(predictors), outcome))
    ending[counts <= size] = Ending.TOO_FEW_ROWS
    loglik -= counts / 2 * (np.log(2 * np.pi * factors[:, -1, -1] ** 2) + 1)
    estimate, covariance = np.empty(factors.shape[:2]), np.zeros(factors.shape)
    _read_off(factors, counts, estimate, covariance)
    failed = ending != Ending.CONVERGED
    estimate[failed] = covariance[failed] = loglik[failed] = np.nan

    def likelihood() -> Likelihood:
        from simstudy.fit.linear_mixed import fit as fit_by_likelihood

        build = fit_by_likelihood(design, replace(spec, method="ml")).likelihood
        assert build is not None
        return build()

    return Fits(design.parameters, estimate, covariance, loglik, ending, likelihood=likelihood)


def _factors(rows: _Rows) -> tuple[Floats, Ints]:
    """Each data set's F, and how its fit ends."""
    counts, size = np.diff(rows.bounds), len(rows.predictors) + 1
    factors, determinants = np.zeros((len(counts), size, size)), np.ones(len(counts))
    _factor_products(rows, aligned_zeros(size + 3, STRETCH, WIDTH), factors, determinants)
    ending = np.full(len(counts), Ending.CONVERGED.value)
    if (doubtful := ~(determinants > WELL_CONDITIONED)).any():
        columns = np.vstack([rows.predictors, rows.outcome]).compress(doubtful.repeat(counts), 1)
        factors[doubtful] = orthonormal(columns, bounds_of(counts[doubtful])).factor
        pivots = factors.diagonal(axis1=1, axis2=2)
        ending[pivots[:, -1] == 0] = Ending.PERFECT_FIT
        ending[(pivots[:, :-1] == 0).any(axis=1)] = Ending.RANK_DEFICIENT
        ending[~np.isfinite(pivots).all(axis=1)] = Ending.NOT_FINITE
    return factors, ending


@lean_kernel
def _factor_products(rows: _Rows, space: Floats, factors: Floats, determinants: Floats) -> None:
    size, work = factors.shape[1], as_lanes(space)
    for index in range(len(factors)):
        factor, first, last = factors[index], rows.bounds[index], rows.bounds[index + 1]
        for start in range(first, last, STRETCH * WIDTH):
            steps = min(STRETCH, (last - start + WIDTH - 1) // WIDTH)
            for column in range(size):
                source = rows.predictors[column] if column < size - 1 else rows.outcome
                for step in range(steps):
                    place = start + step * WIDTH
                    work[column, step] = load_some(source, place, last - place)
            _add_products(work, steps, 1 / (last - first), factor)
        for row in range(size):
            work[row, 0] = splat(factor[row, row])
        cholesky(factor, size)
        for row in range(size):
            determinants[index] *= factor[row, row] ** 2 / space[row, 0, 0]


@inline
def _add_products(columns: LaneArray, steps: int, weight: float, sums: Floats) -> None:
    """Of each column with those up to it. Four sums at a time keep the multipliers busy."""
    for own in range(len(sums)):
        for first in range(0, own + 1, 4):
            a = b = c = d = splat(0.0)
            for step in range(steps):
                values = columns[own, step]
                a, b = a + values * columns[first, step], b + values * columns[first + 1, step]
                c, d = c + values * columns[first + 2, step], d + values * columns[first + 3, step]
            found = total(a), total(b), total(c), total(d)
            for place in range(min(4, own + 1 - first)):
                sums[own, first + place] += weight * found[place]


@lean_kernel
def _read_off(factors: Floats, counts: Ints, estimates: Floats, covariances: Floats) -> None:
    """The last row of F^-1 is (-b, 1) over F's corner, whose square is the mean squared error."""
    size = factors.shape[1] - 1
    for index in range(len(factors)):
        inverse, covariance, df = factors[index], covariances[index], counts[index] - size
        corner = inverse[size, size]
        invert_lower(inverse, size + 1)
        share = corner**2 / df
        estimates[index, size] = variance = share * counts[index]
        covariance[size, size] = 2 * variance**2 / df
        for row in range(size):
            estimates[index, row] = -inverse[size, row] * corner
            for other in range(row + 1):
                product = 0.0
                for inner in range(row, size):
                    product += inverse[inner, row] * inverse[inner, other]
                covariance[row, other] = covariance[other, row] = product * share
