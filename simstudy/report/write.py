"""What a study leaves for people: its summary, its tables, its page and its figures."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import InputError
from simstudy.report import tables
from simstudy.report.excel import workbook
from simstudy.report.figure import Figure
from simstudy.report.headline import headline
from simstudy.report.series import Layout
from simstudy.report.study_page import study_page
from simstudy.report.tables import Table
from simstudy.report.views import Gallery
from simstudy.store.atomic import write_atomically, writing
from simstudy.store.layout import FIGURES, PAGE, SUMMARY, TABLES
from simstudy.store.reader import Store, open_store
from simstudy.summarize.summary import summarize

# Written even with no rows.
MAIN_TABLES = ("power", "bias", "coverage")
FORMATS, WORKBOOK = ("csv", "md", "tex"), "tables.xlsx"
# Beyond this, the workbook and the rounded forms of the other tables are left to `Table.save`.
READABLE_ROWS = 5000


class Report:
    """A folder's results, summarised once and then shown in any way. It writes only when told."""

    def __init__(self, folder: Path | str | Store) -> None:
        store = open_store(folder)
        self.folder = store.folder
        self._layout = Layout(summarize(store))

    @cached_property
    def summary(self) -> pa.Table:
        return self._layout.summary.to_arrow()

    @cached_property
    def _gallery(self) -> Gallery:
        return Gallery(self._layout, self._layout.summary.measures)

    def headline(self) -> str:
        return headline(self._layout)

    def table(
        self, name: str = "power", term: str | None = None, model: str | None = None
    ) -> Table:
        return tables.table(self._layout, name, term, model)

    def plot(
        self,
        kind: str = "power",
        term: str | None = None,
        model: str | None = None,
        *,
        measure: str | None = None,
        hold: Mapping[str, Any] | None = None,
        **roles: str | None,
    ) -> Figure:
        """`roles` give factors to `x`, `y`, `color`, `column` and `row`; `hold` fixes others."""
        return self._gallery.figure(kind, term, model, measure, hold or {}, roles)

    def write(self) -> None:
        """Write the tables, the page and, last of all, the summary."""
        self._write_tables()
        write_atomically(self.folder / PAGE, study_page(self._layout).encode(errors="replace"))
        sink = pa.BufferOutputStream()
        pq.write_table(self.summary, sink)
        write_atomically(self.folder / SUMMARY, memoryview(sink.getvalue()))

    def _write_tables(self) -> None:
        folder = self.folder / TABLES
        written = {
            folder / f"{name}.{suffix}": False for name in tables.NAMES for suffix in FORMATS
        }
        for table in map(self.table, tables.NAMES):
            is_main = table.name in MAIN_TABLES
            for suffix in FORMATS if is_main or len(table) <= READABLE_ROWS else FORMATS[:1]:
                if is_main or len(table):
                    table.save(path := folder / f"{table.name}.{suffix}")
                    written[path] = True
        written[folder / WORKBOOK] = len(self._layout.summary.rows["cell"]) <= READABLE_ROWS
        if written[folder / WORKBOOK]:
            write_atomically(folder / WORKBOOK, workbook(map(self.table, MAIN_TABLES)))
        with writing(folder):
            for path in (path for path, is_current in written.items() if not is_current):
                path.unlink(missing_ok=True)

    def write_figures(self, formats: Iterable[str], term: str | None = None) -> list[Path]:
        """Save the first view of every plot that has values, as `figures/KIND.FORMAT`."""
        self._layout.select(term)
        paths = []
        for kind in self._gallery.plots:
            try:
                figure = self.plot(kind, term)
            except InputError:
                continue
            for suffix in formats:
                paths.append(self.folder / FIGURES / f"{kind}.{suffix}")
                figure.save(paths[-1])
        return paths


def write_outputs(folder: Path | str | Store) -> Report:
    report = Report(folder)
    report.write()
    return report
