"""A results folder as data frames, tables and plots."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import SimstudyError
from simstudy.infer.outcome import MEASURES, cut
from simstudy.results.outputs import saved_headline
from simstudy.results.status import describe, replications_done
from simstudy.store.arrow import to_arrow
from simstudy.store.columns import Rows, to_table
from simstudy.store.files import row_groups
from simstudy.store.layout import PAGE, SUMMARY
from simstudy.store.reader import Store, open_store

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.report.layout import Layout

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
        self._summary_file = (store.folder / SUMMARY).read_bytes() if saved_headline(store) else b""
        is_small = sum(file.rows for file in store.catalog.files.values()) <= HELD_ROWS
        self._held = list(store.blocks()) if is_small else None

    def __repr__(self) -> str:
        return self._status

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row for each cell, model and term."""
        if self._summary_file:
            return pq.ParquetFile(pa.BufferReader(self._summary_file)).read().to_pandas()
        return to_arrow(self._layout.with_factors(self._layout.columns)).to_pandas()

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """One row for each replication, model and term, with its fit's status."""
        return self._frame((rows for _, rows in self._parts()), "term", *MEASURES, "status")

    @cached_property
    def fits(self) -> "pd.DataFrame":
        """One row for each replication and model, with the reason for its status."""
        parts = (_first_term(rows) for name, rows in self._parts() if name == rows.slot.model)
        return self._frame(parts, "status", "loglik", "reason")

    def table(self, name: str = "power", term: str | None = None, model: str | None = None) -> Any:
        """A table of the report, such as `power`, `bias` or `coverage`."""
        from simstudy.report.table_kinds import table

        return table(self._layout, name, term, model)

    def plot(self, kind: str = "power", *which: str | None, **view: Any) -> Any:
        """A figure of the report, of a `term` and a `model`; `x`, `color` and `hold` arrange it."""
        from simstudy.report.study_plots.arrange import StudyPlots

        return StudyPlots(self._layout).asked(kind, *which, **view)

    @cached_property
    def _layout(self) -> "Layout":
        from simstudy.report.layout import Layout

        return Layout(self._unchanged())

    def _parts(self) -> Iterator[tuple[str, Rows]]:
        """Each unbroken stretch of replications, with the name of its model or test."""
        for cell, block in self._unchanged().blocks() if self._held is None else self._held:
            for name, (numbers, outcome) in block.items():
                slot = self._store.manifest.slots[cell][name]
                gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
                for start, stop in pairwise([0, *gaps, len(numbers)]):
                    yield name, Rows(slot, int(numbers[start]), cut(outcome, start, stop))

    def _frame(self, parts: Iterable[Rows], *columns: str) -> "pd.DataFrame":
        import pandas as pd

        names = [*self.study["cells"][0]["factors"], "replication", "model", *columns]
        if not (tables := [to_table(group).select(names) for group in row_groups(parts)]):
            return pd.DataFrame(columns=names)
        plain = pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in tables[0].schema)
        return pa.concat_tables(table.cast(plain) for table in tables).to_pandas()

    def _unchanged(self) -> Store:
        self._store.catalog.refresh(verify=True)
        for then, now in zip(self._done, self._store.done(), strict=True):
            if any(now[name] < count for name, count in then.items()):
                raise SimstudyError(f"{self.folder} no longer holds these results: load it again")
        return self._store


def _first_term(rows: Rows) -> Rows:
    measures = {name: getattr(rows.outcome, name)[:, :1] for name in MEASURES}
    return rows._replace(outcome=replace(rows.outcome, terms=rows.outcome.terms[:1], **measures))


def load(folder: Path | str) -> Results:
    """Open the results of a run, finished or not. Nothing in the folder is changed.

    The path of a `study-numerics-N.json` in the folder opens what an earlier version stored there.
    """
    results = Results(open_store(folder))
    if not results.complete:
        warnings.warn(f"these results are partial:\n{results}", stacklevel=2)
    return results
