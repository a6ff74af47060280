"""Ordinary and weighted least squares.

All is read off the lower triangular F for which F F' is the mean of [X y]'[X y] over the rows.
"""

from dataclasses import replace

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.cross_products import Table, add_mean_products
from simstudy.fit.result import Ending, Fits, Likelihood
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums, bounds_of
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import (
    WIDTH,
    as_lanes,
)
from simstudy.numeric.linalg import cholesky, invert_from_factor, solve_upper

# The determinant of the columns' cosines bounds their least eigenvalue. Above this, Cholesky's
# factor of the cross-products keeps ten digits; below it, the columns are orthogonalised instead.
WELL_CONDITIONED = 1e-5


@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec) -> Fits:
    """The residual variance is the unbiased one, and the log-likelihood is the ML one."""
    predictors, outcome = design.location.values, design.outcome_less_offset()
    counts, size, loglik = np.diff(design.bounds), len(predictors), np.zeros(len(design))
    if design.weights is not None:
        roots = np.sqrt(design.weights)
        predictors, outcome = predictors * roots, outcome * roots
        loglik += block_sums(np.log(roots), design.bounds)
    table = np.ascontiguousarray(predictors), np.ascontiguousarray(outcome)
    # The data sets lie side by side in lanes, and `factors` is a view of them one by one.
    lanes = np.zeros((size + 1, size + 1, -(-len(counts) // WIDTH), WIDTH))
    factors = np.moveaxis(lanes.reshape(size + 1, size + 1, -1), -1, 0)[: len(counts)]
    ending = _factorize(table, design.bounds, lanes, factors)
    ending[counts <= size] = Ending.TOO_FEW_ROWS
    _solve_each(lanes)
    mean_square, df = factors[:, -1, -1] ** 2, counts - size
    loglik -= counts / 2 * (np.log(2 * np.pi * mean_square) + 1)
    estimate, covariance = factors[:, -1].copy(), np.zeros(factors.shape)
    estimate[:, -1] = mean_square * counts / df
    covariance[:, :-1, :-1] = factors[:, :-1, :-1] * (mean_square / df)[:, None, None]
    covariance[:, -1, -1] = 2 * estimate[:, -1] ** 2 / df
    failed = ending != Ending.CONVERGED
    estimate[failed] = covariance[failed] = loglik[failed] = np.nan

    def likelihood() -> Likelihood:
        from simstudy.fit.linear_mixed import fit as fit_by_likelihood

        build = fit_by_likelihood(design, replace(spec, method="ml")).likelihood
        assert build is not None
        return build()

    return Fits(design.parameters, estimate, covariance, loglik, ending, likelihood=likelihood)


def _factorize(table: Table, bounds: Ints, lanes: Floats, factors: Floats) -> Ints:
    """Put in each data set's F, and say how its fit ends."""
    counts, pivots = np.diff(bounds), factors.diagonal(axis1=1, axis2=2)
    add_mean_products(table, bounds, factors)
    squares = pivots.copy()
    _cholesky_each(lanes)
    ending = np.full(len(counts), Ending.CONVERGED.value)
    if (doubtful := ~((pivots**2 / squares).prod(axis=1) > WELL_CONDITIONED)).any():
        columns = np.vstack(table).compress(doubtful.repeat(counts), 1)
        factors[doubtful] = orthonormal(columns, bounds_of(counts[doubtful])).factor
        ending[pivots[:, -1] == 0] = Ending.PERFECT_FIT
        ending[(pivots[:, :-1] == 0).any(axis=1)] = Ending.RANK_DEFICIENT
        ending[~np.isfinite(pivots).all(axis=1)] = Ending.NOT_FINITE
    return ending


@lean_kernel
def _cholesky_each(lanes: Floats) -> None:
    for group in range(lanes.shape[2]):
        cholesky(as_lanes(lanes)[:, :, group], len(lanes))


@lean_kernel
def _solve_each(lanes: Floats) -> None:
    """Leave the coefficients in F's last row, and above it the inverse of the mean of X'X."""
    size = len(lanes) - 1
    for group in range(lanes.shape[2]):
        factor = as_lanes(lanes)[:, :, group]
        solve_upper(factor, factor[size], size)
        invert_from_factor(factor, size)
