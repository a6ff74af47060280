"""How many replications a cell needs for its power and coverage to reach a precision.

A cell looks at its first `FIRST_LOOK` replications, then at as many as those suggest, and so on.
Each look depends only on the replications before it: never on timing, workers or earlier runs.
"""

import math
from collections.abc import Iterator

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.store.reader import Store
from simstudy.study.spec import MAX_REPLICATIONS

FIRST_LOOK = 100
STEP = 20
# A look is at most this many times the last, whose rates may have been far off.
GROWTH = 4
# A rate needs at most 1 / (4 precision^2) usable fits. This allows for three in four failing.
CEILING = 1.0


def ceiling(precision: float) -> int:
    return min(max(FIRST_LOOK, math.ceil(CEILING / precision**2)), MAX_REPLICATIONS)


def looks(store: Store, cell: int) -> Iterator[int]:
    """The counts of a cell's looks. Each must be on disk before the next is asked for."""
    precision, count = store.record["precision"], FIRST_LOOK
    yield count
    while count < ceiling(precision) and (error := worst_error(store, cell, count)) >= precision:
        needed = STEP * (int(count * min((error / precision) ** 2, GROWTH)) // STEP + 1)
        yield (count := min(needed, ceiling(precision)))


def final_counts(store: Store) -> list[int] | None:
    """Each cell's last look, or None if the folder does not hold enough to tell."""
    counts = []
    for cell, slots in enumerate(store.manifest.slots):
        for count in looks(store, cell):
            if any(store.catalog.gaps(slot, range(count)) for slot in slots.values()):
                return None
        counts.append(count)
    return counts


def worst_error(store: Store, cell: int, count: int) -> float:
    """The largest Monte Carlo error of any power or coverage in the first `count` replications."""
    outcomes, alpha = store.record["cells"][cell]["outcomes"], store.record["alpha"]
    # By model or test and term: the hits and the trials, of power and of coverage.
    tallies: dict[tuple[str, str], Floats] = {}
    for _, block in store.windows(cell, count):
        for name, (_, found) in block.items():
            measures = (m[found.usable].T for m in (found.p, found.lower, found.upper))
            for term, p, lower, upper in zip(found.terms, *measures, strict=True):
                value = outcomes[name]["truths"].get(term, [None])[0]
                truth = np.nan if value is None else value
                judged = ~(np.isnan(lower) | np.isnan(upper) | np.isnan(truth))
                hits = [(p < alpha).sum(), ((lower <= truth) & (truth <= upper)).sum()]
                tally = np.array([hits, [(p == p).sum(), judged.sum()]])
                tallies[name, term] = tallies.get((name, term), 0) + tally
    hits, trials = np.hstack([np.zeros((2, 0)), *tallies.values()])
    # Two more hits and misses, so that a rate of 0 or 1 in a few trials does not pass as exact.
    rate, trials = ((hits + 2) / (trials + 4))[trials > 0], trials[trials > 0]
    return float(np.sqrt(rate * (1 - rate) / trials).max(initial=0.0))
