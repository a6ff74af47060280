"""The performance measures. docs/methods/measures.md gives their formulas and sources.

An entry of `MEASURES` is all that a measure needs to reach the summary, the tables and the plots.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.infer.outcome import BOUNDARY
from simstudy.summarize.scores import Estimate
from simstudy.summarize.totals import Totals

TARGET_POWER = 0.8
# Gives a value and its error for all rows of the summary at once.
Formula = Callable[[Totals], Estimate]


class Measure(NamedTuple):
    title: str
    formula: Formula | None = None
    # The table that lists it, and the plot that offers it.
    table: str = "custom"
    plot: str = ""
    # For a rate, the summary's column that counts its trials.
    trials: str = ""
    # What a sound method gives, from alpha.
    nominal: Callable[[float], Any] = lambda alpha: None
    # The ends of its axis, where they are fixed, and a goal that is worth a line across the plot.
    least: float | None = None
    most: float | None = None
    goal: float | None = None


def _less_truth(centre: Formula) -> Formula:
    return lambda totals: (centre(totals)[0] - totals.rows.truth, centre(totals)[1])


def _mean(totals: Totals) -> Estimate:
    return totals["estimate"].mean()


def _relative_bias(totals: Totals) -> Estimate:
    (mean, error), truth = _mean(totals), np.where(totals.rows.truth, totals.rows.truth, np.nan)
    return (mean - truth) / truth, error / abs(truth)


def _adjusted_power(totals: Totals) -> Estimate:
    """The error includes that of the critical value, which is often the larger part."""
    n = totals["rejects"].count
    rate, low, high = totals.adjustment.rejections.T / n
    return rate, np.sqrt(rate * (1 - rate) / n + ((high - low) / 2) ** 2)


def _limit(totals: Totals) -> Estimate:
    """A draw of k data sets has 1/k of the variance of one, whether the model is right or not.

    Estimates that are cut off at a boundary spread less than a large draw's would.
    """
    error = np.sqrt(totals["estimate"].variance / totals.rows.limit_sets)
    doubtful = (totals.statuses[:, BOUNDARY] > 0) | np.isnan(error)
    return totals.rows.limit, np.where(doubtful, np.fmax(error, totals.rows.limit_se), error)


def _limit_coverage(totals: Totals) -> Estimate:
    """The error includes what an error in the limit does to the coverage."""
    rate, error = totals["covers_limit"].rate()
    return rate, np.hypot(error, np.nan_to_num(totals["limit_sensitivity"].mean()[0]))


def _mean_less_limit(totals: Totals) -> Estimate:
    (mean, error), (limit, limit_error) = _mean(totals), _limit(totals)
    return mean - limit, np.hypot(error, limit_error)


# Measures of one kind are shown alike.
_bias = partial(Measure, plot="bias", nominal=lambda alpha: 0)
_bias_part = partial(_bias, table="limits", plot="bias_split")
_spread = partial(Measure, table="bias", plot="bias")
_interval = partial(Measure, table="coverage", plot="coverage")
_coverage = partial(_interval, trials="n_intervals", nominal=lambda alpha: 1 - alpha)
_error = partial(Measure, table="errors", plot="power")
_test = partial(Measure, table="power", plot="power", trials="n_tests")
_power = partial(_test, least=0, most=1, goal=TARGET_POWER)

MEASURES: dict[str, Measure] = {
    "mean": Measure("Mean estimate", _mean, table="limits", plot="bias"),
    "bias": _bias("Bias", _less_truth(_mean), table="bias"),
    "relative_bias": _bias("Relative bias", _relative_bias, table="bias"),
    "empirical_se": _spread("Empirical SE", lambda t: t["estimate"].deviation()),
    "model_se": _spread("Model SE", lambda t: t["squared_se"].root_mean()),
    "rmse": _spread("RMSE", lambda t: t["squared_error"].root_mean()),
    "coverage": _coverage("Coverage", lambda t: t["covers"].rate()),
    "limit_coverage": _coverage("Coverage of the limit", _limit_coverage),
    "width": _interval("Interval width", lambda t: t["width"].mean()),
    "power": _power("Power", lambda t: t["rejects"].rate()),
    "size_adjusted_power": _power("Size-adjusted power", _adjusted_power),
    "median_bias": _bias("Median bias", _less_truth(lambda t: t.medians.T), table="errors"),
    "sign_error": _error("Sign error", lambda t: t["wrong_sign"].rate(), least=0),
    "magnitude_error": _error("Magnitude error", lambda t: t["exaggeration"].mean()),
    "limit": Measure("Limit", _limit, table="limits", plot="bias"),
    "misspecification_bias": _bias_part("Bias from misspecification", _less_truth(_limit)),
    "small_sample_bias": _bias_part("Bias from a small sample", _mean_less_limit),
}
# The summary's columns that count the fits which earned a score.
COUNTS = {
    "n_estimates": "estimate",
    "n_intervals": "has_interval",
    "n_tests": "rejects",
    "n_infinite": "is_infinite",
}
# The scores that are also compared between two models, fit by fit.
DIFFERENCES = {
    "mean_difference": "estimate",
    "mse_difference": "squared_error",
    "coverage_difference": "covers",
    "width_difference": "width",
    "power_difference": "rejects",
}
