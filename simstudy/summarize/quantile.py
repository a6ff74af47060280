"""An exact quantile of a long stream, in little memory."""

import math

import numpy as np

from simstudy.numeric.arrays import Floats

# Of n values, so many times sqrt(n) are kept to either side of the quantile. Its rank wanders by
# sqrt(n) / 2 at most, so that is 16 standard deviations.
KEPT = 8


class RunningQuantile:
    """Keeps the values around one quantile, and counts the others.

    This is Munro and Paterson's (1980) selection, which relies on the values coming in random
    order. If the quantile ever left what is kept, the answer is missing rather than wrong.
    """

    def __init__(self, share: float) -> None:
        self.count = 0
        self._share = share
        # In order, and all between `_low` and `_high`. So many were dropped below them.
        self._kept = np.empty(0)
        self._low, self._high = -math.inf, math.inf
        self._below = 0

    def add(self, values: Floats) -> None:
        """NaN is passed over."""
        if self.count:
            self._narrow()
            inside = values[(values >= self._low) & (values <= self._high)]
            self._below += int(np.count_nonzero(values < self._low))
            self._kept = np.sort(np.concatenate([self._kept, inside]))
        else:
            self._kept = np.sort(values)
        self.count += len(values) - int(np.count_nonzero(np.isnan(values)))
        self._kept = self._kept[: self.count]

    def _narrow(self) -> None:
        centre = int(self._share * self.count) - self._below
        reach = int(KEPT * math.sqrt(self.count))
        start, stop = centre - reach, centre + reach
        if 0 < stop < len(self._kept):
            self._kept = self._kept[:stop]
            self._high = self._kept[-1]
        if 0 < start < len(self._kept):
            self._kept = self._kept[start:]
            self._low = self._kept[0]
            self._below += start

    def at(self, rank: float) -> float:
        """The value of this rank, counted from 0 and rounded down."""
        place = int(min(max(rank, 0), self.count - 1)) - self._below
        return self._kept.item(place) if 0 <= place < len(self._kept) else math.nan


def median_with_error(middle: RunningQuantile) -> tuple[float, float]:
    """The error comes from the order statistics of a 95% interval."""
    n = middle.count
    low, high = (n - 1) // 2, n // 2
    median = (middle.at(low) + middle.at(high)) / 2
    if n < 2:
        return median, math.nan
    reach = min(math.ceil(0.98 * math.sqrt(n)), low)
    slope = (middle.at(high + reach) - middle.at(low - reach)) / (high - low + 2 * reach)
    return median, slope * math.sqrt(n) / 2
