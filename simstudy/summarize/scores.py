"""What one fit scores, and the running moments of the scores."""

from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.numeric.jit import inline, kernel
from simstudy.numeric.lanes import WIDTH, load, splat, total, where

# A value and its Monte Carlo standard error.
Estimate = tuple[Floats, Floats] | Floats


class Scores(NamedTuple):
    """Each is NaN where a fit earns none."""

    estimate: float
    squared_error: float
    squared_se: float
    width: float
    covers: float
    covers_limit: float
    limit_sensitivity: float
    rejects: float
    wrong_sign: float
    exaggeration: float
    has_interval: float
    is_infinite: float


# Fits are scored and summed in fixed chunks, so that their grouping in files changes no bit.
SCORES, CHUNK = len(Scores._fields), 256
# For each score: a count, an origin, and the sums of four powers of the distance from that origin.
SUMS = SCORES, 6


@kernel
def score(fits: Floats, target: tuple[float, ...]) -> Floats:
    """Of one row of a `Block`: (chunks, SCORES, CHUNK)."""
    table = np.empty((-(-fits.shape[1] // CHUNK), SCORES, CHUNK))
    table[-1] = np.nan
    for chunk in range(len(table)):
        for at in range(min(CHUNK, fits.shape[1] - chunk * CHUNK)):
            # An unsigned index lets the compiler use vectors.
            i = np.uint64(chunk * CHUNK + at)
            scores = _scores((fits[0, i], fits[1, i], fits[2, i], fits[3, i], fits[4, i]), target)
            for place in range(SCORES):
                table[chunk, place, at] = scores[place]
    return table


@inline
def _scores(fit: tuple[float, ...], target: tuple[float, ...]) -> Scores:
    """The limit's error is in standard errors of one fit."""
    (estimate, se, lower, upper, p), (truth, limit, limit_error, alpha) = fit, target
    ratio = estimate / truth if (p < alpha) & (truth != 0) else np.nan
    # One infinite estimate would make every mean infinite, so such a fit enters only the rates.
    finite = np.nan if np.isinf(estimate) else 1.0
    step = finite * se * limit_error
    above, below = _covers(lower, upper, limit + step), _covers(lower, upper, limit - step)
    return Scores(
        estimate=finite * estimate,
        squared_error=finite * (estimate - truth) ** 2,
        squared_se=finite * se**2,
        width=finite * (upper - lower),
        covers=_covers(lower, upper, truth),
        covers_limit=_covers(lower, upper, limit),
        limit_sensitivity=(above - below) / 2,
        rejects=np.nan if np.isnan(p) else np.float64(p < alpha),
        wrong_sign=np.nan if np.isnan(ratio) else np.float64(ratio < 0),
        exaggeration=finite * abs(ratio),
        has_interval=np.nan if np.isnan(upper - lower) else 1.0,
        is_infinite=1.0 if np.isinf(estimate) else np.nan,
    )


@inline
def _covers(lower: float, upper: float, value: float) -> float:
    is_unknown = np.isnan(lower) | np.isnan(upper) | np.isnan(value)
    return np.nan if is_unknown else np.float64((lower <= value) & (value <= upper))


@kernel
def accumulate(all_sums: Floats, table: Floats) -> None:
    """Add a table of scores, or the difference of two, to `SUMS`."""
    for chunk, place in np.ndindex(len(table), SCORES):
        sums, values = all_sums[place], table[chunk, place]
        # Measuring from a value of the sample keeps the digits of a spread far below the mean.
        for value in values[: CHUNK if sums[0] == 0 else 0]:
            if np.isfinite(value):
                sums[1] = value
                break
        count = first = second = third = fourth = splat(0.0)
        for start in range(0, CHUNK, WIDTH):
            lanes = load(values, start)
            distance = where(lanes == lanes, lanes - sums[1], 0.0)
            square = distance * distance
            count = count + where(lanes == lanes, 1.0, 0.0)
            first, second = first + distance, second + square
            third, fourth = third + square * distance, fourth + square * square
        for order, part in enumerate((count, splat(0.0), first, second, third, fourth)):
            sums[order] += total(part)


class Moments:
    """One score's moments in many rows, from their `SUMS`. NaN where there are too few values."""

    def __init__(self, sums: Floats, name: str) -> None:
        self.count, origin, *self._powers = sums[:, Scores._fields.index(name)].T
        first, second = self._powers[:2]
        self._mean = (origin * self.count + first) / self.count
        self.variance = np.maximum(second - first**2 / self.count, 0) / (self.count - 1)

    def mean(self) -> Estimate:
        return self._mean, np.sqrt(self.variance / self.count)

    def rate(self) -> Estimate:
        """The mean of values that are all 0 or 1."""
        return self._mean, np.sqrt(self._mean * (1 - self._mean) / self.count)

    def root_mean(self) -> Estimate:
        return _root(*self.mean())

    def deviation(self) -> Estimate:
        """The error allows for kurtosis: estimates of variances are far from normal."""
        n, variance = self.count, self.variance
        first, second, third, fourth = (power / n for power in self._powers)
        central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        kurtosis = np.where(second > first**2, central / (second - first**2) ** 2, 3)
        return _root(variance, variance * np.sqrt((kurtosis - (n - 3) / (n - 1)) / n))


def _root(square: Floats, error: Floats) -> Estimate:
    """The delta method for a square root."""
    root = np.sqrt(square)
    return root, np.where(error == 0, 0, error / (2 * root))
