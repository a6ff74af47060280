"""Intervals from estimates, standard errors and df, or from posterior draws."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.model.families import FAMILIES
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.student import critical, critical_table

# Keeps the upper limit of a log interval, and its square, finite.
LONGEST_REACH = 200.0


class _Range(IntEnum):
    ANY = 0
    POSITIVE = 1
    CORRELATION = 2


class _Estimates(NamedTuple):
    estimate: Floats
    se: Floats
    df: Floats
    ranges: Ints
    transformed: bool


def needs_refit(spec: ModelSpec) -> bool:
    """Whether the model's intervals at another alpha take a new fit."""
    return spec.method == "mcmc" or spec.interval == "profile"


def credible(draws: Floats, alpha: float) -> tuple[Floats, Floats, Floats]:
    """Equal-tailed limits, and twice the posterior probability of the less likely sign.

    `draws` is (sets, chains, draws, quantities), and each result is (sets, quantities).
    """
    pooled = np.sort(draws.reshape(len(draws), -1, draws.shape[3]).mT.copy())
    count = pooled.shape[2]
    place, share = np.divmod(np.array([alpha / 2, 1 - alpha / 2]) * (count - 1), 1)
    below = place.astype(np.int64)
    ends = pooled[..., below] * (1 - share) + pooled[..., np.minimum(below + 1, count - 1)] * share
    negative = np.count_nonzero(pooled < 0, axis=2)
    p = 2 * np.minimum(negative, count - negative) / count
    return ends[..., 0], ends[..., 1], np.where(np.isnan(ends[..., 0]), np.nan, p)


def limits(
    spec: ModelSpec, terms: Sequence[str], estimate: Floats, se: Floats, df: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """The lower and upper limits, from stored columns alone. All arrays are (rows, terms).

    Whatever has a df gets a t interval. A term's name tells whether it is a variance.
    """
    estimate, se, df = (np.require(array, np.float64, ["C", "W"]) for array in (estimate, se, df))
    ranges = _ranges(tuple(terms), spec.family)
    given = _Estimates(estimate, se, df, ranges, spec.interval != "wald")
    lower, upper = np.empty(estimate.shape), np.empty(estimate.shape)
    _limits(given, float(alpha), critical_table(alpha), lower, upper)
    return lower, upper


@lru_cache(maxsize=1024)
def _ranges(terms: tuple[str, ...], family: str) -> Ints:
    heads = dict.fromkeys(["var", "lambda", *FAMILIES[family].parameters], _Range.POSITIVE)
    heads |= dict.fromkeys(["cor", "rho"], _Range.CORRELATION)
    return np.array([heads.get(term.partition("(")[0], _Range.ANY) for term in terms], np.int64)


@lean_kernel
def _limits(given: _Estimates, alpha: float, table: Floats, lower: Floats, upper: Floats) -> None:
    z = critical(alpha, math.inf, table)
    for row in range(lower.shape[0]):
        for term in range(lower.shape[1]):
            estimate, se, df = given.estimate[row, term], given.se[row, term], given.df[row, term]
            if given.ranges[term] == _Range.ANY.value or not math.isnan(df):
                margin = critical(alpha, df, table) * se
                ends = estimate - margin, estimate + margin
            elif given.ranges[term] == _Range.CORRELATION.value:
                ends = _of_correlation(estimate, z * se, given.transformed)
            else:
                ends = _of_positive(estimate, z * se, given.transformed)
            lower[row, term], upper[row, term] = ends


@routine
def _of_correlation(estimate: float, margin: float, transformed: bool) -> tuple[float, float]:
    """By Fisher's z, or by Wald; on the boundary by Wald, cut to the range."""
    if abs(estimate) >= 1 and margin >= 0:
        return max(estimate - margin, -1.0), min(estimate + margin, 1.0)
    if not transformed:
        return estimate - margin, estimate + margin
    centre, reach = math.atanh(estimate), margin / (1 - estimate**2)
    return math.tanh(centre - reach), math.tanh(centre + reach)


@routine
def _of_positive(estimate: float, margin: float, transformed: bool) -> tuple[float, float]:
    """By the log, or by Wald; on the boundary by Wald, cut to the range."""
    if estimate == math.inf:
        return 0.0, estimate
    if estimate <= 0 and margin >= 0:
        return 0.0, estimate + margin
    if not transformed:
        return estimate - margin, estimate + margin
    factor = math.exp(min(margin / estimate, LONGEST_REACH))
    return estimate / factor, estimate * factor
