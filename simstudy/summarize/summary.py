"""A results folder becomes a summary: every measure, for each cell, model and term."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simstudy.numeric.arrays import Ints
from simstudy.store.arrow import to_arrow
from simstudy.store.reader import Store, open_store
from simstudy.summarize.gather import PAIR, Gathered
from simstudy.summarize.measures import COUNTS, DIFFERENCES, FORMULAS
from simstudy.summarize.scores import Moments
from simstudy.summarize.tally import TOTALS

# Equally long arrays. `cell` indexes the study's cells, and a missing number is NaN.
Columns = dict[str, NDArray]


@dataclass(frozen=True)
class Summary:
    study: Mapping[str, Any]
    # Each cell's level of each factor: (cells, factors).
    levels: Ints
    # One row for each cell, model and term. `null` is 1 where the null hypothesis is true.
    rows: Columns
    # For each of those rows, what histograms and zip plots show; nothing in a huge study.
    plot_samples: Columns
    # One row for each cell, pair of models and term: `model` less `versus`.
    differences: Columns
    # The criterion of each test that counts a criterion's choices.
    criteria: Mapping[str, str]
    # How many fits of each model or test were unusable for each reason.
    reasons: Mapping[str, Counter[str]]
    # How many results of models and tests are on disk, and how many the study asks for.
    done: int
    wanted: int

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


def summarize(folder: Path | str | Store) -> Summary:
    store = open_store(folder)
    study, tests = store.record, store.record["condition"].get("tests") or {}
    criteria = {name: keys["by"] for name, keys in tests.items() if keys and keys.get("by")}
    codes = {name: {v: code for code, v in enumerate(vs)} for name, vs in study["factors"].items()}
    levels = np.array(
        [[codes[name][cell["factors"][name]] for name in codes] for cell in study["cells"]], int
    )
    with np.errstate(all="ignore"):
        gathered = Gathered(store, levels, criteria)
        pa.default_memory_pool().release_unused()
        rows, differences = _performance(gathered), _differences(gathered)
    parts = gathered.plot_samples or [{}]
    samples = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    wanted = sum(cell["replications"] * len(cell["outcomes"]) for cell in study["cells"])
    return Summary(
        study, levels, rows, samples, differences, criteria, gathered.reasons, gathered.done, wanted
    )


def _performance(gathered: Gathered) -> Columns:
    totals = np.array(gathered.totals, TOTALS).view(np.recarray)
    totals.adjusted_rejections[:] = gathered.adjustment.rejections(gathered.places)
    usable = totals.converged + totals.boundary
    columns = {
        **{name: totals[name].copy() for name in ("cell", "model", "term", "truth")},
        "replications": usable + totals.not_converged + totals.failed,
        "usable": usable,
        **_with_errors({name: formula(totals) for name, formula in FORMULAS.items()}),
        **{name: totals[name].copy() for name in ("null", "boundary", "not_converged", "failed")},
        **{name: Moments(totals, score).count.astype(int) for name, score in COUNTS.items()},
    }
    for name, values in gathered.own.values.items():
        # A user's measure may replace a built-in one, but no label or count.
        free = f"{name}_" if name in columns and name not in FORMULAS else name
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
