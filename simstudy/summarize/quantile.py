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
        self._share, self.count = share, 0
        # In order, and all between `_low` and `_high`. So many were dropped below them.
        self._kept, self._low, self._high, self._below = np.empty(0), -math.inf, math.inf, 0

    def add(self, values: Floats) -> None:
        """NaN is passed over."""
        centre = int(self._share * self.count) - self._below
        reach = int(KEPT * math.sqrt(self.count))
        start, stop, kept = centre - reach, centre + reach, self._kept
        if 0 < stop < len(kept):
            kept, self._high = kept[:stop], kept[stop - 1]
        if 0 < start < len(kept):
            kept, self._low, self._below = kept[start:], kept[start], self._below + start
        inside = values[(values >= self._low) & (values <= self._high)]
        self._kept = np.sort(np.concatenate([kept, inside]))
        self._below += int(np.count_nonzero(values < self._low))
        self.count += int(np.count_nonzero(values == values))

    def at(self, *ranks: float) -> list[float]:
        """The values of these ranks, counted from 0 and rounded down."""
        kept, last = self._kept, self.count - 1
        places = [(0 if r < 0 else last if r > last else int(r)) - self._below for r in ranks]
        return [kept.item(place) if 0 <= place < len(kept) else math.nan for place in places]

    def median(self) -> tuple[float, float]:
        """With its error, from the order statistics of a 95% interval."""
        n = self.count
        low, high = (n - 1) // 2, n // 2
        reach = min(math.ceil(0.98 * math.sqrt(n)), low)
        start, left, right, end = self.at(low - reach, low, high, high + reach)
        slope = (end - start) / (high - low + 2 * reach) if n > 1 else math.nan
        return (left + right) / 2, slope * math.sqrt(n) / 2
