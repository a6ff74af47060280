"""A results folder as data frames, tables and plots."""

import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import SimstudyError
from simstudy.results.frames import estimates_table, fits_table
from simstudy.results.stamp import saved_headline
from simstudy.results.status import describe, replications_done
from simstudy.store.layout import PAGE, SUMMARY
from simstudy.store.reader import Store, Stored, open_store

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.report.write import Report

# Results up to this size are read at once, and so outlive the folder and later runs in it.
HELD_ROWS = 250_000


class Results:
    """`summary`, `estimates` and `fits` are pandas data frames, made when first asked for."""

    def __init__(self, store: Store) -> None:
        self._store, self._done = store, store.done()
        self.folder: Path = store.folder
        self.report: Path = store.folder / PAGE
        # The resolved study, with the software's versions.
        self.study: Mapping[str, Any] = store.record
        self.complete: bool = replications_done(store) == store.manifest.counts
        self._status = describe(store)
        self._summary_file = (
            (store.folder / SUMMARY).read_bytes() if saved_headline(store) else None
        )
        is_small = sum(file.rows for file in store.catalog.files.values()) <= HELD_ROWS
        self._held = list(store.blocks()) if is_small else None

    def __repr__(self) -> str:
        return self._status

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row for each cell, model and term."""
        if self._summary_file:
            return pq.ParquetFile(pa.BufferReader(self._summary_file)).read().to_pandas()
        return self._report.summary.to_pandas()

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """One row for each replication, model and term, with its fit's status."""
        return estimates_table(self._store.manifest, self._blocks()).to_pandas()

    @cached_property
    def fits(self) -> "pd.DataFrame":
        """One row for each replication and model, with the reason for its status."""
        return fits_table(self._store.manifest, self._blocks()).to_pandas()

    def table(self, name: str = "power", term: str | None = None, model: str | None = None) -> Any:
        """A table of the report, such as `power`, `bias` or `coverage`."""
        return self._report.table(name, term, model)

    def plot(self, kind: str = "power", *which: str | None, **view: Any) -> Any:
        """A figure of the report, of a `term` and a `model`; `x`, `color` and `hold` arrange it."""
        return self._report.plot(kind, *which, **view)

    @cached_property
    def _report(self) -> "Report":
        from simstudy.report.write import Report

        return Report(self._unchanged())

    def _blocks(self) -> Iterable[tuple[int, dict[str, Stored]]]:
        return self._unchanged().blocks() if self._held is None else self._held

    def _unchanged(self) -> Store:
        self._store.catalog.refresh(verify=True)
        for then, now in zip(self._done, self._store.done(), strict=True):
            if any(now[name] < count for name, count in then.items()):
                raise SimstudyError(f"{self.folder} no longer holds these results: load it again")
        return self._store


def load(folder: Path | str) -> Results:
    """Open the results of a run, finished or not. Nothing in the folder is changed.

    The path of a `study-numerics-N.json` in the folder opens what an earlier version stored there.
    """
    store = open_store(folder)
    results = Results(store)
    if not results.complete:
        warnings.warn(f"these results are partial:\n{results}", stacklevel=2)
    return results
