"""Intervals from estimates, standard errors and df alone, so that stored ones can be restated."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.student import critical, critical_table

# A log interval about an estimate near 0 stops here, so that its width and square are finite.
LONGEST_REACH = 200.0


class _Estimates(NamedTuple):
    estimate: Floats
    se: Floats
    df: Floats
    is_correlation: Bools
    transformed: bool


def needs_refit(spec: ModelSpec) -> bool:
    """Whether the model's intervals at another alpha take a new fit."""
    return spec.method == "mcmc" or spec.interval == "profile"


def limits(
    spec: ModelSpec, terms: Sequence[str], estimate: Floats, se: Floats, df: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """The lower and upper limits. All arrays have shape (rows, terms).

    Whatever has a df gets a t interval; the rest are variances and correlations.
    """
    estimate, se, df = (np.require(array, np.float64, ["C", "W"]) for array in (estimate, se, df))
    given = _Estimates(estimate, se, df, _correlations(tuple(terms)), spec.interval != "wald")
    lower, upper = np.empty(estimate.shape), np.empty(estimate.shape)
    _limits(given, float(alpha), critical_table(alpha), lower, upper)
    return lower, upper


@lru_cache(maxsize=1024)
def _correlations(terms: tuple[str, ...]) -> Bools:
    return np.array([term.startswith(("cor(", "rho(")) for term in terms], np.bool_)


@lean_kernel
def _limits(given: _Estimates, alpha: float, table: Floats, lower: Floats, upper: Floats) -> None:
    z = critical(alpha, math.inf, table)
    for row in range(lower.shape[0]):
        for term in range(lower.shape[1]):
            estimate, se, df = given.estimate[row, term], given.se[row, term], given.df[row, term]
            if math.isnan(df):
                ends = _in_range(estimate, z * se, given.is_correlation[term], given.transformed)
            else:
                margin = critical(alpha, df, table) * se
                ends = estimate - margin, estimate + margin
            lower[row, term], upper[row, term] = ends


@routine
def _in_range(
    estimate: float, margin: float, is_correlation: bool, transformed: bool
) -> tuple[float, float]:
    """By the log or Fisher's z, or by Wald; on the boundary by Wald, cut to the range."""
    slope = 1 - estimate**2 if is_correlation else estimate
    lower, upper = estimate - margin, estimate + margin
    if estimate == math.inf:
        return 0.0, estimate
    if math.isnan(lower):
        return lower, upper
    if slope <= 0:
        return (max(lower, -1.0), min(upper, 1.0)) if is_correlation else (max(lower, 0.0), upper)
    if not transformed:
        return lower, upper
    if is_correlation:
        centre = math.atanh(estimate)
        return math.tanh(centre - margin / slope), math.tanh(centre + margin / slope)
    factor = math.exp(min(margin / slope, LONGEST_REACH))
    return estimate / factor, estimate * factor
