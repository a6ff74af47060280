"""The performance measures: each one's formula, Monte Carlo error, title and place in the report.

A `@measure` turns totals into a value and its error, for all rows of the summary at once. The
summary, the tables and the plots follow from it. docs/methods/measures.md gives the sources.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.summarize.scores import Estimate, Moments
from simstudy.summarize.tally import Totals

TARGET_POWER = 0.8
Formula = Callable[[Totals], Estimate]


class Measure(NamedTuple):
    title: str
    # The table that lists it, and the plot that offers it.
    table: str = ""
    plot: str = ""
    # For a rate, the summary's column that counts its trials.
    trials: str = ""
    # What a sound method gives, from alpha.
    nominal: Callable[[float], Any] = lambda alpha: None
    # The ends of its axis, where they are fixed, and a goal that is worth a line across the plot.
    least: float | None = None
    most: float | None = None
    goal: float | None = None


MEASURES: dict[str, Measure] = {}
FORMULAS: dict[str, Formula] = {}
# Settings that several measures share.
BIAS: dict[str, Any] = {"nominal": lambda alpha: 0}
COVERAGE: dict[str, Any] = {"trials": "n_intervals", "nominal": lambda alpha: 1 - alpha}
POWER: dict[str, Any] = {"trials": "n_tests", "least": 0, "most": 1, "goal": TARGET_POWER}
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


def measure(title: str, **shown: Any) -> Callable[[Formula], Formula]:
    """The function's name becomes the summary's column. `shown` are fields of `Measure`."""

    def register(formula: Formula) -> Formula:
        MEASURES[formula.__name__], FORMULAS[formula.__name__] = Measure(title, **shown), formula
        return formula

    return register


@measure("Mean estimate", table="limits", plot="bias")
def mean(totals: Totals) -> Estimate:
    return Moments(totals, "estimate").mean()


@measure("Bias", table="bias", plot="bias", **BIAS)
def bias(totals: Totals) -> Estimate:
    value, error = mean(totals)
    return value - totals.truth, error


@measure("Relative bias", table="bias", plot="bias", **BIAS)
def relative_bias(totals: Totals) -> Estimate:
    truth = np.where(totals.truth == 0, np.nan, totals.truth)
    value, error = bias(totals)
    return value / truth, error / abs(truth)


@measure("Empirical SE", table="bias", plot="bias")
def empirical_se(totals: Totals) -> Estimate:
    """The error allows for kurtosis: estimates of variances are far from normal."""
    moments = Moments(totals, "estimate")
    n, variance = moments.count, moments.variance()
    return _root(variance, variance * np.sqrt((moments.kurtosis() - (n - 3) / (n - 1)) / n))


@measure("Model SE", table="bias", plot="bias")
def model_se(totals: Totals) -> Estimate:
    return _root(*Moments(totals, "squared_se").mean())


@measure("RMSE", table="bias", plot="bias")
def rmse(totals: Totals) -> Estimate:
    return _root(*Moments(totals, "squared_error").mean())


@measure("Coverage", table="coverage", plot="coverage", **COVERAGE)
def coverage(totals: Totals) -> Estimate:
    return Moments(totals, "covers").rate()


@measure("Coverage of the limit", table="coverage", plot="coverage", **COVERAGE)
def limit_coverage(totals: Totals) -> Estimate:
    """The error includes what an error in the limit does to the coverage."""
    rate, error = Moments(totals, "covers_limit").rate()
    sensitivity, _ = Moments(totals, "limit_sensitivity").mean()
    return rate, np.hypot(error, np.nan_to_num(sensitivity))


@measure("Interval width", table="coverage", plot="coverage")
def width(totals: Totals) -> Estimate:
    return Moments(totals, "width").mean()


@measure("Power", table="power", plot="power", **POWER)
def power(totals: Totals) -> Estimate:
    return Moments(totals, "rejects").rate()


@measure("Size-adjusted power", table="power", plot="power", **POWER)
def size_adjusted_power(totals: Totals) -> Estimate:
    """The error includes that of the critical value, which is often the larger part."""
    n = Moments(totals, "rejects").count
    rate, low, high = totals.adjusted_rejections.T / n
    return rate, np.sqrt(rate * (1 - rate) / n + ((high - low) / 2) ** 2)


@measure("Median bias", table="errors", plot="bias", **BIAS)
def median_bias(totals: Totals) -> Estimate:
    return totals.median - totals.truth, totals.median_error


@measure("Sign error", table="errors", plot="power", least=0)
def sign_error(totals: Totals) -> Estimate:
    return Moments(totals, "wrong_sign").rate()


@measure("Magnitude error", table="errors", plot="power")
def magnitude_error(totals: Totals) -> Estimate:
    return Moments(totals, "exaggeration").mean()


@measure("Limit", table="limits", plot="bias")
def limit(totals: Totals) -> Estimate:
    """A draw of k data sets has 1/k of the variance of one, whether the model is right or not.

    Estimates that are cut off at a boundary spread less than a large draw's would.
    """
    error = np.sqrt(Moments(totals, "estimate").variance() / totals.limit_sets)
    doubtful = (totals.boundary > 0) | np.isnan(error)
    return totals.limit, np.where(doubtful, np.fmax(error, totals.limit_se), error)


@measure("Bias from misspecification", table="limits", plot="bias_split", **BIAS)
def misspecification_bias(totals: Totals) -> Estimate:
    value, error = limit(totals)
    return value - totals.truth, error


@measure("Bias from a small sample", table="limits", plot="bias_split", **BIAS)
def small_sample_bias(totals: Totals) -> Estimate:
    (value, error), (tends_to, limit_error) = mean(totals), limit(totals)
    return value - tends_to, np.hypot(error, limit_error)


def _root(square: Floats, error: Floats) -> Estimate:
    """The delta method for a square root."""
    root = np.sqrt(square)
    return root, np.where(error == 0, 0, error / (2 * root))
