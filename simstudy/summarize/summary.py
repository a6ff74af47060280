"""A results folder becomes a summary: every measure, for each cell, model and term."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simstudy.store.arrow import to_arrow
from simstudy.store.reader import Store, open_store
from simstudy.summarize.gather import PAIR, Gathered
from simstudy.summarize.measures import COUNTS, DIFFERENCES, MEASURES
from simstudy.summarize.scores import Moments
from simstudy.summarize.tally import TOTALS

# Equally long arrays. `cell` indexes the study's cells, and a missing number is NaN.
Columns = dict[str, NDArray]


class Summary:
    def __init__(self, folder: Path | str | Store) -> None:
        store = open_store(folder)
        self.study = study = store.record
        with np.errstate(all="ignore"):
            gathered = Gathered(store)
            pa.default_memory_pool().release_unused()
            # One row for each cell, model and term. `null` is 1 where the null hypothesis is true.
            self.rows = _performance(gathered)
            # One row for each cell, pair of models and term: `model` less `versus`.
            self.differences = _differences(gathered)
        # For each of `rows`, what histograms and zip plots show; nothing in a huge study.
        parts = gathered.plot_samples or [{}]
        self.plot_samples = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        self.levels, self.criteria = gathered.levels, gathered.criteria
        self.reasons, self.done = gathered.reasons, gathered.done
        self.wanted = sum(cell["replications"] * len(cell["outcomes"]) for cell in study["cells"])

    @property
    def measures(self) -> list[str]:
        """The built-in ones, then the user's own."""
        return [name for name in self.rows if f"{name}_mcse" in self.rows]

    def to_arrow(self) -> pa.Table:
        return to_arrow(self.with_factors(self.rows))

    def with_factors(self, columns: Columns) -> Columns:
        """With a column for each factor in place of `cell`."""
        codes = self.levels[columns["cell"]].T
        factors = {
            name: np.array(levels, object if isinstance(levels[0], str) else None)[code]
            for (name, levels), code in zip(self.study["factors"].items(), codes, strict=True)
        }
        # A factor keeps its name, even that of a measure.
        return factors | {
            f"{name}_" if name in factors else name: values
            for name, values in columns.items()
            if name != "cell"
        }


def _performance(gathered: Gathered) -> Columns:
    totals = np.array(gathered.totals, TOTALS).view(np.recarray)
    totals.adjusted_rejections[:] = gathered.adjustment.rejections(gathered.places)
    usable = totals.converged + totals.boundary
    columns = {
        **{name: totals[name].copy() for name in ("cell", "model", "term", "truth")},
        "replications": usable + totals.not_converged + totals.failed,
        "usable": usable,
        **_with_errors({name: m.formula(totals) for name, m in MEASURES.items() if m.formula}),
        **{name: totals[name].copy() for name in ("null", "boundary", "not_converged", "failed")},
        **{name: Moments(totals, score).count.astype(int) for name, score in COUNTS.items()},
    }
    for name, values in gathered.own.values.items():
        # A user's measure may replace a built-in one, but no label or count.
        free = f"{name}_" if name in columns and name not in MEASURES else name
        columns |= _with_errors({free: np.reshape(values, (-1, 2)).T})
    return columns


def _differences(gathered: Gathered) -> Columns:
    pairs = np.array(gathered.pairs, PAIR).view(np.recarray)
    moments = {name: Moments(pairs, score) for name, score in DIFFERENCES.items()}
    return {
        **{name: pairs[name].copy() for name in ("cell", "model", "versus", "term")},
        "pairs": np.max([each.count for each in moments.values()], axis=0).astype(int),
        **_with_errors({name: each.mean() for name, each in moments.items()}),
    }


def _with_errors(estimates: Mapping[str, Any]) -> Columns:
    """A column for each value and one for its error, which only a finite value has."""
    columns = {}
    for name, (value, error) in estimates.items():
        columns[name] = np.array(value)
        columns[f"{name}_mcse"] = np.where(np.isfinite(value), error, np.nan)
    return columns
