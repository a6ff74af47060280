"""Users' own performance measures, which see all of a cell's usable estimates at once."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.infer.outcome import MEASURES, join
from simstudy.store.reader import Stored
from simstudy.study.own import registry
from simstudy.summarize.tally import Tally

MISSING = (np.nan, np.nan)


class OwnMeasures:
    def __init__(self) -> None:
        self.functions = registry.measures()
        # Each measure's value and error in each row of the summary.
        self.values: dict[str, list[tuple[float, float]]] = {name: [] for name in self.functions}
        self._failed: set[str] = set()

    def add(self, tally: Tally, stored: Sequence[Stored]) -> None:
        """Evaluate each measure for each of the tally's terms."""
        frames = _frames(stored) if stored else {}
        for term, truth in zip(tally.terms, tally.targets.truth.tolist(), strict=True):
            for name, values in self.values.items():
                values.append(self._call(name, frames[term], truth) if term in frames else MISSING)

    def _call(self, name: str, frame: Any, truth: float) -> tuple[float, float]:
        try:
            result = self.functions[name](frame.copy(), truth)
            value, error = result if isinstance(result, tuple) else (result, None)
            return tuple(np.array([value, error], float))
        except Exception as error:
            if name not in self._failed:
                warnings.warn(f"measure '{name}' is empty where it raised {error!r}", stacklevel=1)
            self._failed.add(name)
            return MISSING


def _frames(stored: Sequence[Stored]) -> dict[str, Any]:
    """For each term, its usable replications."""
    import pandas as pd

    outcome = join([part.outcome for part in stored])
    usable = outcome.usable
    numbers = {"replication": np.concatenate([part.replications for part in stored])[usable]}
    return {
        term: pd.DataFrame(numbers | {m: getattr(outcome, m)[usable, column] for m in MEASURES})
        for column, term in enumerate(outcome.terms if usable.any() else ())
    }
