"""The running totals of one model or test in one cell."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.fit.result import STATUSES
from simstudy.summarize.block import ABSENT, Block
from simstudy.summarize.limits import Limit
from simstudy.summarize.quantile import RunningQuantile, median_with_error
from simstudy.summarize.scores import SUMS, Targets, add_scores

# All that is gathered for each row of the summary, with the fields of `TOTALS`.
Totals = np.recarray
TOTALS = np.dtype([
    ("cell", int), ("model", object), ("term", object), ("truth", float), ("null", float),
    # From the large draws: their estimate, its model-based error, and how many data sets they hold.
    ("limit", float), ("limit_se", float), ("limit_sets", float),
    ("median", float), ("median_error", float), *((status, int) for status in STATUSES),
    # Rejections at the null cell's critical value, and at one Monte Carlo error to either side.
    ("sums", float, SUMS), ("adjusted_rejections", float, 3),
])  # fmt: skip
UNKNOWN = (None, None)


class Tally:
    """`truths` has each term's true value and whether its null holds, or None for either."""

    def __init__(self, model: str, truths: Mapping[str, Any], limit: Limit, alpha: float) -> None:
        self.model, self.terms = model, tuple(truths)
        self._truths, self._limit, self._alpha = truths, limit, float(alpha)
        self.targets = self.targets_of(self.terms)
        self._sums = np.zeros((len(truths), *SUMS))
        self._statuses = np.zeros(ABSENT + 1, np.int64)
        self._medians = [RunningQuantile(0.5) for _ in truths]

    def targets_of(self, terms: Sequence[str]) -> Targets:
        return Targets(
            column=np.array([self.terms.index(term) for term in terms], np.int64),
            truth=np.array([self._truths[term][0] for term in terms], float),
            limit=np.array([self._limit.terms.get(term, UNKNOWN)[0] for term in terms], float),
            limit_error=self._limit.sets**-0.5 if self._limit.sets else 0.0,
            alpha=self._alpha,
        )

    def add(self, block: Block) -> None:
        add_scores(self._sums, (block, self.targets), (block, self.targets), False)
        self._statuses += np.bincount(block.status, minlength=ABSENT + 1)
        for median, estimates in zip(self._medians, block.estimate.T, strict=True):
            median.add(estimates)

    def totals(self, cell: int) -> list[tuple[Any, ...]]:
        """For each term, the fields of `TOTALS`. Adjusted rejections have to wait."""
        rows, statuses = [], self._statuses[:ABSENT].tolist()
        for term, median, sums in zip(self.terms, self._medians, self._sums, strict=True):
            limit = *self._limit.terms.get(term, UNKNOWN), self._limit.sets or None
            facts = cell, self.model, term, *self._truths[term], *limit
            rows.append((*facts, *median_with_error(median), *statuses, sums, np.nan))
        return rows
