"""Power at the critical value that gives a test its nominal size in the matching null cell."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from simstudy.numeric.arrays import Floats, Ints
from simstudy.summarize.quantile import RunningQuantile


def null_partners(levels: Ints, holds: NDArray) -> dict[int, int]:
    """For each cell where the null is false, the null cell of the same design.

    The two may differ only in factors that switch the null on and off, and in as few as can be.
    """
    design, partners = _groups(levels[:, ~moving_factors(levels, holds)]), {}
    order = np.argsort(design, kind="stable")
    for same in np.split(order, np.flatnonzero(np.diff(design[order])) + 1):
        candidates = same[holds[same]]
        for cell in same[~holds[same]] if len(candidates) else ():
            partners[cell] = candidates[(levels[candidates] != levels[cell]).sum(axis=1).argmin()]
    return partners


def moving_factors(levels: Ints, values: NDArray) -> NDArray:
    """For each factor, whether a change in its level alone ever changes the value."""
    codes = np.unique(values, return_inverse=True)[1]
    others = (_groups(np.delete(levels, factor, axis=1)) for factor in range(levels.shape[1]))
    return np.array([len(np.unique(o * len(o) + codes)) > len(np.unique(o)) for o in others], bool)


def _groups(levels: Ints) -> Ints:
    """A number for each row, the same for equal rows."""
    return levels @ np.cumprod([1, *levels.max(axis=0) + 1])[:-1]


class SizeAdjustment:
    """Takes p-values cell after cell, and holds them only until their null cell has been seen."""

    def __init__(self, rows: np.recarray, levels: Ints, alpha: float) -> None:
        """Criteria have no size to adjust to."""
        tested = defaultdict(list)
        keys = rows[["source", "term"]].tolist()
        for row in np.flatnonzero(~np.isnan(rows.null) & ~rows.criterion.astype(bool)).tolist():
            tested[keys[row]].append(row)
        self._alpha, self._partner = alpha, dict[int, int]()
        for at in (at for at in tested.values() if np.ptp(rows.null[at])):
            partners = null_partners(levels[rows.cell[at]], rows.null[at] == 1)
            self._partner |= {at[cell]: at[null] for cell, null in partners.items()}
        self._nulls = set(self._partner.values())
        # The null p-values of the cell that is being read.
        self._quantiles: dict[int, RunningQuantile] = defaultdict(lambda: RunningQuantile(alpha))
        self._waiting: dict[int, list[tuple[int, Floats]]] = defaultdict(list)
        # The critical p-value, and those one Monte Carlo error below and above it.
        self._critical: dict[int, list[float]] = {}
        # At each of those three. NaN where there is no null cell, or too little of it.
        self.rejections = np.full((len(rows), 3), np.nan)
        self.rejections[list(self._partner)] = 0

    def add(self, row: int, p: Floats) -> None:
        if row in self._nulls:
            self._quantiles[row].add(p)
        elif critical := self._critical.get(self._partner.get(row, -1)):
            counts = [np.count_nonzero(p < bound) for bound in critical]
            self.rejections[row] += np.nan if math.isnan(sum(critical)) else counts
        elif row in self._partner:
            self._waiting[self._partner[row]].append((row, p.copy()))

    def end_cell(self) -> None:
        for null, quantile in self._quantiles.items():
            rank = self._alpha * quantile.count + 1e-9
            error = math.sqrt(rank * (1 - self._alpha))
            critical = quantile.at(rank, rank - error, rank + error)
            self._critical[null] = critical if rank >= 1 else [math.nan]
            for row, p in self._waiting.pop(null, ()):
                self.add(row, p)
        self._quantiles.clear()
