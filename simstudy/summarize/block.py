"""Stored results, laid out so that all of a cell's models and tests line up row by row."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.fit.result import STATUSES
from simstudy.numeric.arrays import Floats
from simstudy.store.reader import Stored

# The status of a replication that is not on disk.
ABSENT = len(STATUSES)


class Block(NamedTuple):
    """(replications, terms) of one model or test. A fit that is not usable is NaN throughout."""

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    p: Floats
    status: NDArray[np.int8]


def block_of(arrays: Iterable[NDArray]) -> Block:
    """All contiguous and read-only, so that the kernels are compiled once."""
    block = Block(*(np.ascontiguousarray(values).view() for values in arrays))
    for view in block:
        view.setflags(write=False)
    return block


def lined_up(stored: Stored | None, window: range, terms: tuple[str, ...]) -> Block:
    """With a row for each replication of the window. A user's own fitter may leave terms out."""
    if stored and stored.outcome.terms == terms and stored.outcome.usable.sum() == len(window):
        return block_of(getattr(stored.outcome, field) for field in Block._fields)
    values = np.full((5, len(window), len(terms)), np.nan)
    status = np.full(len(window), ABSENT, np.int8)
    if stored:
        outcome, rows = stored.outcome, stored.replications - window.start
        status[rows], usable = outcome.status, outcome.usable
        known = np.array([getattr(outcome, field)[usable] for field in Block._fields[:5]])
        for column, term in enumerate(outcome.terms):
            if term in terms:
                values[:, rows[usable], terms.index(term)] = known[:, :, column]
    return block_of([*values, status])
