"""Stored results, laid out so that all the rows of one cell line up by replication."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import BOUNDARY
from simstudy.numeric.arrays import Floats
from simstudy.store.reader import Stored

FIELDS = ("estimate", "se", "lower", "upper", "p")
# The status of a replication that is not on disk.
ABSENT = len(STATUSES)
# Each term's place among the rows of a cell, by the name of its model or test.
Places = dict[str, dict[str, int]]


class Block(NamedTuple):
    # (rows, FIELDS, replications). A fit that is not usable is NaN throughout.
    fits: Floats
    # (rows, replications)
    status: NDArray[np.int8]


def lined_up(window: range, stored: Mapping[str, Stored], places: Places) -> Block:
    rows = sum(map(len, places.values()))
    fits = np.full((rows, len(FIELDS), len(window)), np.nan)
    status = np.full((rows, len(window)), ABSENT, np.int8)
    for name, (numbers, outcome) in stored.items():
        # A user's own fitter may have left terms out, whose fits still count.
        for term in places[name].keys() - outcome.terms:
            status[places[name][term], numbers - window.start] = outcome.status
        own = np.array([places[name][term] for term in outcome.terms])
        at = own if len(numbers) == len(window) else np.ix_(own, numbers - window.start)
        status[at] = outcome.status
        for place, field in enumerate(FIELDS):
            fits[:, place][at] = getattr(outcome, field).T
    row, replication = np.divmod(np.flatnonzero(status > BOUNDARY), len(window))
    fits[row, :, replication] = np.nan
    return Block(fits, status)
