"""A results folder becomes a summary: every measure, for each cell, model and term."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simstudy.fit.result import STATUSES
from simstudy.store.reader import Store
from simstudy.summarize.measures import COUNTS, DIFFERENCES, MEASURES
from simstudy.summarize.own_measures import own_measures
from simstudy.summarize.scores import SUMS, Moments
from simstudy.summarize.totals import Totals

# Equally long arrays. `cell` indexes the study's cells, and a missing number is NaN.
Columns = dict[str, NDArray]


class Summary:
    @np.errstate(all="ignore")
    def __init__(self, store: Store) -> None:
        self.study = study = store.record
        codes = {name: {v: at for at, v in enumerate(vs)} for name, vs in study["factors"].items()}
        levels = [[codes[name][cell["factors"][name]] for name in codes] for cell in study["cells"]]
        # Each cell's level of each factor: (cells, factors).
        self.levels = np.array(levels, int)
        totals = Totals(store, self.levels)
        pa.default_memory_pool().release_unused()
        # One row for each cell, model and term. `null` is 1 where the null hypothesis is true.
        self.columns = _performance(totals)
        for name, estimate in own_measures(store, totals.rows).items():
            # A user's measure may replace a built-in one, but no label or count.
            is_taken = name in self.columns and name not in MEASURES
            self.columns |= _with_errors({f"{name}_" if is_taken else name: estimate})
        self.measures = [name for name in self.columns if f"{name}_mcse" in self.columns]
        # One row for each cell, pair of models and term: `model` less `versus`.
        self.differences = _differences(totals)
        # For each row, what histograms and zip plots show; nothing in a huge study.
        parts = totals.plot_samples or [{}]
        self.plot_samples = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        self.reasons, self.done, self.criteria = totals.reasons, totals.done, totals.rows.criterion
        self.wanted = sum(cell["replications"] * len(cell["outcomes"]) for cell in study["cells"])

    def with_factors(self, columns: Columns) -> Columns:
        """With a column for each factor in place of `cell`."""
        codes = self.levels[columns["cell"]].T
        factors = {
            name: np.array(levels, object if isinstance(levels[0], str) else None)[code]
            for (name, levels), code in zip(self.study["factors"].items(), codes, strict=True)
        }
        # A factor keeps its name, even that of a measure.
        own = {name: f"{name}_" if name in factors else name for name in columns if name != "cell"}
        return factors | {own[name]: columns[name] for name in own}


def _performance(totals: Totals) -> Columns:
    statuses = dict(zip(STATUSES, totals.statuses.T, strict=False))
    return {
        **{name: totals.rows[name] for name in ("cell", "model", "term", "truth")},
        "replications": sum(statuses.values()),
        "usable": statuses.pop("converged") + statuses["boundary"],
        **_with_errors({name: m.formula(totals) for name, m in MEASURES.items() if m.formula}),
        "null": totals.rows.null,
        **statuses,
        **{name: totals[score].count.astype(int) for name, score in COUNTS.items()},
    }


def _differences(totals: Totals) -> Columns:
    ours, theirs = (totals.rows[[pair[side] for pair in totals.differences]] for side in (0, 1))
    sums = np.reshape(list(totals.differences.values()), (-1, *SUMS))
    moments = {name: Moments(sums, score) for name, score in DIFFERENCES.items()}
    return {
        **{name: ours[name] for name in ("cell", "model")},
        "versus": theirs["model"],
        "term": ours["term"],
        "pairs": np.max([each.count for each in moments.values()], axis=0).astype(int),
        **_with_errors({name: each.mean() for name, each in moments.items()}),
    }


def _with_errors(estimates: Mapping[str, Any]) -> Columns:
    """A column for each value and one for its error, which only a finite value has."""
    columns: Columns = {}
    for name, (value, error) in estimates.items():
        columns |= {name: value, f"{name}_mcse": np.where(np.isfinite(value), error, np.nan)}
    return columns
