"""Intervals from estimates, standard errors and df, or from posterior draws."""

import math
from collections.abc import Sequence

import numpy as np

from simstudy.model.families import FAMILIES
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.student import critical, critical_table

# Keeps the upper limit of a log interval, and its square, finite.
LONGEST_REACH = 200.0
# The ends of a term's range.
ANY, POSITIVE, CORRELATION = (-math.inf, math.inf), (0.0, math.inf), (-1.0, 1.0)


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
    heads = dict.fromkeys(["var", "lambda", *FAMILIES[spec.family].parameters], POSITIVE)
    heads |= dict.fromkeys(["cor", "rho"], CORRELATION)
    ranges = np.reshape([heads.get(term.partition("(")[0], ANY) for term in terms], (-1, 2))
    given, ends = np.array([estimate, se, df], np.float64), np.empty((2, *estimate.shape))
    _fill_limits(given, ranges, spec.interval != "wald", float(alpha), critical_table(alpha), ends)
    return ends[0], ends[1]


@lean_kernel
def _fill_limits(
    given: Floats, ranges: Floats, transformed: bool, alpha: float, table: Floats, ends: Floats
) -> None:
    z = critical(alpha, math.inf, table)
    for row in range(ends.shape[1]):
        for term in range(ends.shape[2]):
            (estimate, se, df), (low, high) = given[:, row, term], ranges[term]
            if low == -math.inf or not math.isnan(df):
                margin = critical(alpha, df, table) * se
                found = estimate - margin, estimate + margin
            else:
                found = _in_range(estimate, z * se, low, high, transformed)
            ends[0, row, term], ends[1, row, term] = found


@routine
def _in_range(
    estimate: float, margin: float, low: float, high: float, transformed: bool
) -> tuple[float, float]:
    """By the log or Fisher's z, or by Wald; on the boundary by Wald, cut to the range."""
    if estimate == math.inf:
        return low, high
    if (estimate <= low or estimate >= high) and margin >= 0:
        return max(estimate - margin, low), min(estimate + margin, high)
    if not transformed:
        return estimate - margin, estimate + margin
    if (low, high) == CORRELATION:
        centre, reach = math.atanh(estimate), margin / (1 - estimate**2)
        return math.tanh(centre - reach), math.tanh(centre + reach)
    factor = math.exp(min(margin / estimate, LONGEST_REACH))
    return estimate / factor, estimate * factor
