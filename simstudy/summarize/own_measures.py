"""Users' own performance measures, which see all of a cell's usable estimates at once."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from simstudy.infer.outcome import MEASURES
from simstudy.numeric.arrays import Floats
from simstudy.store.reader import Store
from simstudy.study.own import registry


def own_measures(store: Store, rows: np.recarray) -> dict[str, Floats]:
    """Each one's values and errors: (2, rows)."""
    functions, failures = registry.measures(), dict[str, Exception]()
    found = {name: np.full((2, len(rows)), np.nan) for name in functions}
    for row, frame in _usable_estimates(store, rows) if functions else ():
        for name, function in functions.items():
            try:
                result = function(frame.copy(), float(rows.truth[row]))
                value, error = result if isinstance(result, tuple) else (result, None)
                found[name][:, row] = np.array([value, error], float)
            except Exception as failure:
                failures.setdefault(name, failure)
    for name, first in failures.items():
        warnings.warn(f"measure '{name}' is empty where it raised {first!r}", stacklevel=1)
    return found


def _usable_estimates(store: Store, rows: np.recarray) -> Iterator[tuple[int, Any]]:
    import pandas as pd

    row_of = {key: row for row, key in enumerate(rows[["cell", "source", "term"]].tolist())}
    for cell, count in enumerate(store.manifest.counts):
        for name, (numbers, outcome) in store.read(cell, range(count)).items():
            usable = outcome.usable
            for column, term in enumerate(outcome.terms if usable.any() else ()):
                values = {each: getattr(outcome, each)[usable, column] for each in MEASURES}
                yield (
                    row_of[cell, name, term],
                    pd.DataFrame({"replication": numbers[usable]} | values),
                )
