"""What one fit scores, and the running moments of the scores.

Fits are added in fixed chunks of replications, so the moments do not depend on how those were
grouped in files.
"""

from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, kernel
from simstudy.numeric.lanes import WIDTH, as_lanes, splat, total, where
from simstudy.summarize.block import Block

# A value and its Monte Carlo standard error.
Estimate = tuple[Floats, Floats]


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


SCORES, CHUNK = len(Scores._fields), 256
# For each score: a count, an origin, and the sums of four powers of the distance from that origin.
SUMS = SCORES, 6


class Targets(NamedTuple):
    """Some terms' columns in a block, and what they are judged against."""

    column: Ints
    truth: Floats
    limit: Floats
    # The limit's own error, in standard errors of one fit.
    limit_error: float
    alpha: float


Side = tuple[Block, Targets]


@inline
def _scores(fit: tuple[float, ...], targets: Targets, term: int) -> Scores:
    estimate, se, lower, upper, p = fit
    truth, limit = targets.truth[term], targets.limit[term]
    ratio = estimate / truth if (p < targets.alpha) & (truth != 0) else np.nan
    # One infinite estimate would make every mean infinite, so such a fit enters only the rates.
    finite = np.nan if np.isinf(estimate) else 1.0
    step = finite * se * targets.limit_error
    above, below = _covers(lower, upper, limit + step), _covers(lower, upper, limit - step)
    return Scores(
        estimate=finite * estimate,
        squared_error=finite * (estimate - truth) ** 2,
        squared_se=finite * se**2,
        width=finite * (upper - lower),
        covers=_covers(lower, upper, truth),
        covers_limit=_covers(lower, upper, limit),
        limit_sensitivity=(above - below) / 2,
        rejects=np.nan if np.isnan(p) else np.float64(p < targets.alpha),
        wrong_sign=np.nan if np.isnan(ratio) else np.float64(ratio < 0),
        exaggeration=finite * abs(ratio),
        has_interval=np.nan if np.isnan(upper - lower) else 1.0,
        is_infinite=1.0 if np.isinf(estimate) else np.nan,
    )


@inline
def _covers(lower: float, upper: float, value: float) -> float:
    is_unknown = np.isnan(lower) | np.isnan(upper) | np.isnan(value)
    return np.nan if is_unknown else np.float64((lower <= value) & (value <= upper))


@inline
def _score_chunk(table: Floats, block: Block, targets: Targets, term: int, start: int) -> None:
    """Fill `table`, (SCORES, CHUNK). The fits are copied there first, to be scored in vectors."""
    column = targets.column[term]
    for place, values in enumerate(block[:5]):
        for row in range(CHUNK):
            table[place, row] = values[start + row, column] if start + row < len(values) else np.nan
    for row in range(CHUNK):
        fit = table[0, row], table[1, row], table[2, row], table[3, row], table[4, row]
        scores = _scores(fit, targets, term)
        for score in range(SCORES):
            table[score, row] = scores[score]


@inline
def _add(sums: Floats, values: Floats) -> None:
    # Measuring from a value of the sample keeps the digits of a spread far below the mean.
    for value in values[: CHUNK if sums[0] == 0 else 0]:
        if np.isfinite(value):
            sums[1] = value
            break
    count = first = second = third = fourth = splat(0.0)
    lanes = as_lanes(values.reshape(CHUNK // WIDTH, WIDTH))
    for at in range(len(lanes)):
        is_given = lanes[at] == lanes[at]
        distance = where(is_given, lanes[at] - sums[1], 0.0)
        square = distance * distance
        count, first, second = count + where(is_given, 1.0, 0.0), first + distance, second + square
        third, fourth = third + square * distance, fourth + square * square
    for place, part in enumerate((count, splat(0.0), first, second, third, fourth)):
        sums[place] += total(part)


@kernel
def add_scores(sums: Floats, first: Side, second: Side, paired: bool) -> None:
    """Add to each term's `SUMS` the first model's scores, less the second's if they are paired."""
    ours, theirs = np.empty((SCORES, CHUNK)), np.empty((SCORES, CHUNK))
    for start in range(0, len(first[0].status), CHUNK):
        for term in range(len(sums)):
            _score_chunk(ours, first[0], first[1], term, start)
            if paired:
                _score_chunk(theirs, second[0], second[1], term, start)
                for score in range(SCORES):
                    for row in range(CHUNK):
                        ours[score, row] -= theirs[score, row]
            for score in range(SCORES):
                _add(sums[term, score], ours[score])


class Moments:
    """One score's moments in many rows, from their `sums`. NaN where there are too few values."""

    def __init__(self, rows: np.recarray, score: str) -> None:
        self.count, origin, *self._powers = rows.sums[:, Scores._fields.index(score)].T
        self._mean = (origin * self.count + self._powers[0]) / self.count

    def mean(self) -> Estimate:
        return self._mean, np.sqrt(self.variance() / self.count)

    def rate(self) -> Estimate:
        """The mean of values that are all 0 or 1."""
        return self._mean, np.sqrt(self._mean * (1 - self._mean) / self.count)

    def root_mean(self) -> Estimate:
        return _root(*self.mean())

    def variance(self) -> Floats:
        total, squares = self._powers[:2]
        return np.maximum(squares - total**2 / self.count, 0) / (self.count - 1)

    def deviation(self) -> Estimate:
        """The error allows for kurtosis: estimates of variances are far from normal."""
        n, variance = self.count, self.variance()
        first, second, third, fourth = (power / n for power in self._powers)
        central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        kurtosis = np.where(second > first**2, central / (second - first**2) ** 2, 3)
        return _root(variance, variance * np.sqrt((kurtosis - (n - 3) / (n - 1)) / n))


def _root(square: Floats, error: Floats) -> Estimate:
    """The delta method for a square root."""
    root = np.sqrt(square)
    return root, np.where(error == 0, 0, error / (2 * root))
