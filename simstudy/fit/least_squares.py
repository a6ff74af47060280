"""Ordinary and weighted least squares.

All is read off the lower triangular F for which F F' is the mean of [X y]'[X y] over the rows.
"""

from dataclasses import replace

import numpy as np

from simstudy.fit.cross_products import factorize
from simstudy.fit.result import Ending, Fits, Likelihood
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import as_lanes
from simstudy.numeric.linalg import invert_from_factor, solve_upper

# The factor of precision that may be lost, which leaves ten digits.
LARGEST_LOSS = 1e5


@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec) -> Fits:
    """The residual variance is the unbiased one, and the log-likelihood is the ML one."""
    predictors, outcome = design.location.values, design.outcome_less_offset()
    counts, size, loglik = np.diff(design.bounds), len(predictors), np.zeros(len(design))
    if design.weights is not None:
        roots = np.sqrt(design.weights)
        predictors, outcome = predictors * roots, outcome * roots
        loglik += block_sums(np.log(roots), design.bounds)
    found = factorize(predictors, outcome, design.bounds, LARGEST_LOSS)
    ending, factors = found.faults(), found.factor
    ending[counts <= size] = Ending.TOO_FEW_ROWS
    _solve_each(found.lanes)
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


@lean_kernel
def _solve_each(lanes: Floats) -> None:
    """Leave the coefficients in F's last row, and above it the inverse of the mean of X'X."""
    size = len(lanes) - 1
    for group in range(lanes.shape[2]):
        factor = as_lanes(lanes)[:, :, group]
        solve_upper(factor, factor[size], size)
        invert_from_factor(factor, size)
