"""Power at the critical value that gives a test its nominal size in the matching null cell."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.summarize.quantile import RunningQuantile

# A cell, a model or test, and one of its terms.
Place = tuple[int, str, str]


def null_partners(levels: Ints, nulls: Mapping[int, bool]) -> dict[int, int]:
    """For each cell where the null is false, the null cell of the same design.

    The two may differ only in factors that switch the null on and off, and in as few as can be.
    """
    if len(set(nulls.values())) < 2:
        return {}
    cells, holds = np.array(list(nulls)), np.array(list(nulls.values()))
    levels = levels[cells]
    design = _groups(levels[:, ~moving_factors(levels, holds)])
    partners = {}
    for same in np.split(np.argsort(design, kind="stable"), np.cumsum(np.bincount(design))[:-1]):
        candidates = same[holds[same]]
        for row in same[~holds[same]] if len(candidates) else ():
            nearest = candidates[(levels[candidates] != levels[row]).sum(axis=1).argmin()]
            partners[int(cells[row])] = int(cells[nearest])
    return partners


def moving_factors(levels: Ints, values: NDArray) -> Bools:
    """For each factor, whether a change in its level alone ever changes the value."""
    codes, moves = np.unique(values, return_inverse=True)[1], np.zeros(levels.shape[1], bool)
    for factor in range(len(moves)) if codes.any() else ():
        others = _groups(np.delete(levels, factor, axis=1))
        moves[factor] = _groups(np.column_stack([others, codes])).max() > others.max()
    return moves


def _groups(levels: Ints) -> Ints:
    """A number for each row, the same for equal rows."""
    code = np.zeros(len(levels), np.int64)
    for column in levels.T:
        code = np.unique(code * (column.max() + 1) + column, return_inverse=True)[1]
    return code


class SizeAdjustment:
    """Takes p-values cell after cell, and holds them only until their null cell has been seen."""

    def __init__(
        self, levels: Ints, cells: Iterable[Mapping], criteria: Container[str], alpha: float
    ) -> None:
        """`cells` have their models and tests by name. Criteria have no size to adjust to."""
        nulls: dict[tuple[str, str], dict[int, bool]] = defaultdict(dict)
        for cell, outcomes in enumerate(cells):
            for name, outcome in outcomes.items():
                for term, (_, null) in outcome["truths"].items():
                    if null is not None and name not in criteria:
                        nulls[name, term][cell] = null
        self._alpha = alpha
        self._partner: dict[Place, Place] = {
            (cell, *term): (partner, *term)
            for term, by_cell in nulls.items()
            for cell, partner in null_partners(levels, by_cell).items()
        }
        self._partners = set(self._partner.values())
        # The null p-values of the cell that is being read.
        self._quantiles: dict[Place, RunningQuantile] = defaultdict(lambda: RunningQuantile(alpha))
        self._waiting: dict[Place, list[tuple[Place, Floats]]] = defaultdict(list)
        # The critical p-value, and those one Monte Carlo error below and above it.
        self._critical: dict[Place, list[float]] = {}
        self._rejections: dict[Place, Floats] = {}

    def add(self, place: Place, p: Floats) -> None:
        if place in self._partners:
            self._quantiles[place].add(p)
        elif self._partner.get(place) in self._critical:
            self._count(place, p)
        elif place in self._partner:
            self._waiting[self._partner[place]].append((place, p.copy()))

    def end_cell(self) -> None:
        for place, quantile in self._quantiles.items():
            rank = self._alpha * quantile.count + 1e-9
            error = math.sqrt(rank * (1 - self._alpha))
            critical = quantile.at(rank, rank - error, rank + error)
            self._critical[place] = critical if rank >= 1 else [math.nan]
            for waiting, p in self._waiting.pop(place, ()):
                self._count(waiting, p)
        self._quantiles.clear()

    def _count(self, place: Place, p: Floats) -> None:
        critical = self._critical[self._partner[place]]
        if not math.isnan(sum(critical)):
            counts = np.array([np.count_nonzero(p < bound) for bound in critical])
            self._rejections[place] = self._rejections.get(place, 0) + counts

    def rejections(self, places: Iterable[Place]) -> Floats:
        """At each of the three critical values: (places, 3). NaN where there are none."""
        none = np.full(3, np.nan)
        return np.reshape([self._rejections.get(place, none) for place in places], (-1, 3))
