"""How many replications a cell needs for its power and coverage to reach a precision.

A cell looks at its first `FIRST_LOOK` replications, then at as many as those suggest, and so on.
Each look depends only on the replications before it: never on timing, workers or earlier runs.
"""

import math

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.store.reader import WINDOW, Store
from simstudy.study.spec import MAX_REPLICATIONS

FIRST_LOOK = 100
STEP = 20
# A look is at most this many times the last, whose rates may have been far off.
GROWTH = 4
# A rate needs at most 1 / (4 precision^2) usable fits. This allows for three in four failing.
CEILING = 1.0


def ceiling(precision: float) -> int:
    return min(max(FIRST_LOOK, math.ceil(CEILING / precision**2)), MAX_REPLICATIONS)


def next_look(store: Store, cell: int, count: int) -> int:
    """`count` again when the cell is finished."""
    precision = store.record["precision"]
    shortfall = (worst_error(store, cell, count) / precision) ** 2
    if shortfall < 1:
        return count
    needed = STEP * (int(count * min(shortfall, GROWTH)) // STEP + 1)
    return min(needed, ceiling(precision))


def final_counts(store: Store) -> list[int] | None:
    """Each cell's last look, or None if the folder does not hold enough to tell."""
    counts = []
    for cell, slots in enumerate(store.manifest.slots):
        firsts = [next(iter(store.catalog.covered(slot)), range(0)) for slot in slots.values()]
        held = min(first.stop if first.start == 0 else 0 for first in firsts)
        count, following = 0, FIRST_LOOK
        while following != count:
            if following > held:
                return None
            count, following = following, next_look(store, cell, following)
        counts.append(count)
    return counts


def worst_error(store: Store, cell: int, count: int) -> float:
    """The largest Monte Carlo error of any power or coverage in the first `count` replications."""
    outcomes, alpha = store.record["cells"][cell]["outcomes"], store.record["alpha"]
    # By model or test and term: the hits and the trials, of power and of coverage.
    tallies: dict[tuple[str, str], Floats] = {}
    for start in range(0, count, WINDOW):
        for name, (_, found) in store.read(cell, range(start, min(start + WINDOW, count))).items():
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
