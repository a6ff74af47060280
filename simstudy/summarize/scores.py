"""What one fit scores, and the running moments of the scores.

Fits are added one at a time in their order, so the moments do not depend on how the replications
were grouped in files or windows.
"""

from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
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


SCORES = len(Scores._fields)
# A term's sums are six runs, each with a number for every score: a count, an origin, and the sums
# of four powers of the distance from that origin. Fixed offsets let the compiler use vectors.
COUNT, ORIGIN, FIRST, SECOND, THIRD, FOURTH, SUMS = range(0, 7 * SCORES, SCORES)


class Targets(NamedTuple):
    """Some terms' columns in a block, and what they are judged against."""

    column: Ints
    truth: Floats
    limit: Floats
    # The limit's own error, in standard errors of one fit.
    limit_error: float
    alpha: float


@inline
def _scores(block: Block, targets: Targets, row: int, term: int) -> Scores:
    at, truth, limit = (row, targets.column[term]), targets.truth[term], targets.limit[term]
    estimate, se, p = block.estimate[at], block.se[at], block.p[at]
    lower, upper = block.lower[at], block.upper[at]
    ratio = estimate / truth if (p < targets.alpha) & (truth != 0) else np.nan
    # One infinite estimate would make every mean infinite, so such a fit enters only the rates.
    finite = np.nan if np.isinf(estimate) else 1.0
    step = finite * se * targets.limit_error
    return Scores(
        estimate=finite * estimate,
        squared_error=finite * (estimate - truth) ** 2,
        squared_se=finite * se**2,
        width=finite * (upper - lower),
        covers=_covers(lower, upper, truth),
        covers_limit=_covers(lower, upper, limit),
        limit_sensitivity=(
            (_covers(lower, upper, limit + step) - _covers(lower, upper, limit - step)) / 2
        ),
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
def _add(sums: Floats, score: int, value: float) -> None:
    # Measuring from a value of the sample keeps the digits of a spread far below the mean.
    is_first = (sums[COUNT + score] == 0) & (abs(value) < np.inf)
    sums[ORIGIN + score] = origin = value if is_first else sums[ORIGIN + score]
    distance = 0.0 if np.isnan(value) else value - origin
    square = distance * distance
    sums[COUNT + score] += 0.0 if np.isnan(value) else 1.0
    sums[FIRST + score] += distance
    sums[SECOND + score] += square
    sums[THIRD + score] += square * distance
    sums[FOURTH + score] += square * square


@lean_kernel
def add_scores(sums: Floats, block: Block, targets: Targets) -> None:
    """Add each fit's scores to `sums`: (terms, SUMS)."""
    for row in range(len(block.status)):
        for term in range(len(sums)):
            scores = _scores(block, targets, row, term)
            for score in range(SCORES):
                _add(sums[term], score, scores[score])


@lean_kernel
def add_differences(sums: Floats, blocks: tuple[Block, ...], targets: tuple[Targets, ...]) -> None:
    """Add the first of two models' scores less the second's, where both have one."""
    for row in range(len(blocks[0].status)):
        for term in range(len(sums)):
            ours = _scores(blocks[0], targets[0], row, term)
            theirs = _scores(blocks[1], targets[1], row, term)
            for score in range(SCORES):
                _add(sums[term], score, ours[score] - theirs[score])


class Moments:
    """One score's moments in many rows, from their `sums`. NaN where there are too few values."""

    def __init__(self, rows: np.recarray, score: str) -> None:
        self.count, origin, *self._powers = rows.sums.T[Scores._fields.index(score) :: SCORES]
        self._mean = (origin * self.count + self._powers[0]) / self.count

    def mean(self) -> Estimate:
        return self._mean, np.sqrt(self.variance() / self.count)

    def rate(self) -> Estimate:
        """The mean of values that are all 0 or 1."""
        return self._mean, np.sqrt(self._mean * (1 - self._mean) / self.count)

    def variance(self) -> Floats:
        total, squares = self._powers[:2]
        return np.maximum(squares - total**2 / self.count, 0) / (self.count - 1)

    def kurtosis(self) -> Floats:
        """3 for a normal distribution, and for a constant."""
        first, second, third, fourth = (power / self.count for power in self._powers)
        central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        return np.where(second > first**2, central / (second - first**2) ** 2, 3)
