"""Gathering one cell's results, a block of replications at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import BOUNDARY
from simstudy.numeric.arrays import Floats, Ints
from simstudy.store.reader import Stored
from simstudy.study.spec import Truth
from simstudy.summarize import moments
from simstudy.summarize.entries import Entry, family_p_values
from simstudy.summarize.limits import Limit
from simstudy.summarize.moments import Results, Side, Targets
from simstudy.summarize.quantile import RunningQuantile, median_with_error
from simstudy.summarize.shapes import shapes

NO_LIMIT = (np.nan, np.nan)


class Block(NamedTuple):
    """Some replications of one entry, with a column for each of its terms."""

    replications: Ints
    status: NDArray[np.int8]
    results: Results

    def usable_only(self, values: Floats) -> Floats:
        usable = self.results.usable
        return values if usable.all() else values[usable]


class Tally:
    """One entry's running totals. A user's own fitter may bring terms that have no truth."""

    def __init__(
        self, entry: Entry, first: Stored | None, limit: Limit, alpha: float, intervals: int
    ) -> None:
        self.model = entry.model
        self.terms = tuple(dict.fromkeys([*entry.truths, *(first.outcome.terms if first else ())]))
        truths = [entry.truths.get(term, Truth()) for term in self.terms]
        self.nulls = [truth.null for truth in truths]
        self.limit = limit
        self.targets = Targets(
            np.array([truth.value for truth in truths], float),
            np.array([limit.terms.get(term, NO_LIMIT)[0] for term in self.terms], float),
            limit.sets**-0.5 if limit.sets else 0.0,
            float(alpha),
        )
        self.sums = np.zeros((len(self.terms), moments.SCORES, moments.SUMS))
        self.statuses = np.zeros(len(STATUSES), np.int64)
        # Why fits were not usable.
        self.reasons: Counter[str] = Counter()
        self._middle = RunningQuantile(len(self.terms), 0.5)
        self._intervals = intervals
        self._shapes: dict[str, NDArray] = {}

    def read(self, stored: Stored) -> Block:
        outcome = stored.outcome
        columns = [outcome.estimate, outcome.se, outcome.lower, outcome.upper, outcome.p]
        if outcome.terms != self.terms:
            places = [outcome.terms.index(t) if t in outcome.terms else -1 for t in self.terms]
            absent = np.full((len(outcome.status), 1), np.nan)
            columns = [np.hstack([values, absent])[:, places] for values in columns]
        usable = outcome.usable
        if not usable.all():
            for reason, count in enumerate(np.bincount(outcome.reason[~usable]).tolist()):
                self.reasons += {outcome.reasons[reason]: count}
        return Block(stored.replications, outcome.status, _results(columns, usable))

    def add(self, block: Block) -> None:
        moments.add_scores(self.sums, block.results, self.targets)
        self.statuses += np.bincount(block.status, minlength=len(STATUSES))
        self._middle.add(block.usable_only(block.results.estimate))
        if self._intervals and not self._shapes:
            self._shapes = shapes(block.results, self.targets.truth, self._intervals)

    def columns(self, cell: int) -> dict[str, NDArray]:
        """What was gathered, with one row for each term."""
        width = len(self.terms)
        if self._intervals and not self._shapes:
            nothing = _results([np.empty((0, width))] * 5, np.empty(0, bool))
            self._shapes = shapes(nothing, self.targets.truth, self._intervals)
        return self._shapes | {
            **_labels(cell, self.terms, model=self.model),
            "sums": self.sums,
            "truth": self.targets.truth,
            "null": np.array(self.nulls, float),
            "statuses": self.statuses[None].repeat(width, axis=0),
            "median": median_with_error(self._middle).T,
            "limit": self.targets.limit,
            "limit_se": np.array([self.limit.terms.get(t, NO_LIMIT)[1] for t in self.terms], float),
            "limit_sets": np.full(width, self.limit.sets or np.nan),
        }


def _labels(cell: int, terms: Sequence[str], **models: str) -> dict[str, NDArray]:
    named = {role: np.array([model] * len(terms), object) for role, model in models.items()}
    return {"cell": np.full(len(terms), cell), **named, "term": np.array(terms, object)}


def _results(columns: Sequence[Floats], usable: NDArray[np.bool_]) -> Results:
    views = [np.ascontiguousarray(values).view() for values in columns]
    # All read-only and contiguous, so that the kernels are compiled once.
    for view in views:
        view.flags.writeable = False
    estimate, se, lower, upper, p = views
    return Results(estimate, se, lower, upper, p, usable)


def _shared(blocks: Sequence[Block]) -> tuple[Ints, list[Ints]]:
    """The replications that all the blocks have, and their places in each."""
    first = blocks[0].replications
    if all(np.array_equal(first, block.replications) for block in blocks[1:]):
        return first, [np.arange(len(first))] * len(blocks)
    common = reduce(np.intersect1d, [block.replications for block in blocks])
    return common, [np.searchsorted(block.replications, common) for block in blocks]


def family_block(entry: Entry, tallies: Mapping[str, Tally], blocks: Mapping[str, Block]) -> Block:
    """A family's tests, each with the worst status of its members."""
    replications, rows = _shared([blocks[source] for source, _ in entry.members])
    statuses, p_values = [], []
    for (source, term), shared in zip(entry.members, rows, strict=True):
        statuses.append(blocks[source].status[shared])
        p_values.append(blocks[source].results.p[shared, tallies[source].terms.index(term)])
    status, p = np.max(statuses, axis=0), family_p_values(np.column_stack(p_values))
    absent = np.full(p.shape, np.nan)
    return Block(replications, status, _results([absent] * 4 + [p], status <= BOUNDARY))


class Comparison:
    """Running totals of the differences between two models, over the terms that both have."""

    def __init__(self, first: Tally, second: Tally) -> None:
        self.tallies = first, second
        self.terms = [term for term in first.terms if term in second.terms]
        self.sums = np.zeros((len(self.terms), moments.PAIRED_SCORES, moments.SUMS))

    def add(self, *blocks: Block) -> None:
        sides = [
            Side(block.results, tally.targets, rows, self._places(tally))
            for tally, block, rows in zip(self.tallies, blocks, _shared(blocks)[1], strict=True)
        ]
        moments.add_differences(self.sums, *sides)

    def columns(self, cell: int) -> dict[str, NDArray]:
        model, versus = (tally.model for tally in self.tallies)
        return _labels(cell, self.terms, model=model, versus=versus) | {"sums": self.sums}

    def _places(self, tally: Tally) -> Ints:
        return np.array([tally.terms.index(term) for term in self.terms], np.int64)
