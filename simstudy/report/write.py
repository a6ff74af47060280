"""What a study leaves for people: its summary, its tables, its page and its figures."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import InputError, unknown
from simstudy.report import table_kinds
from simstudy.report.excel import workbook
from simstudy.report.figure import Figure
from simstudy.report.headline import headline
from simstudy.report.layout import Layout
from simstudy.report.study_page import study_page
from simstudy.report.study_plots.arrange import StudyPlots
from simstudy.report.study_plots.kinds import PLOTS
from simstudy.report.table import Table
from simstudy.store.atomic import write_atomically, writing
from simstudy.store.layout import FIGURES, PAGE, SUMMARY, TABLES
from simstudy.store.reader import Store, open_store
from simstudy.summarize.summary import Summary

# Written even with no rows.
MAIN_TABLES = ("power", "bias", "coverage")
# Beyond this, the workbook and the rounded forms of the other tables are left to `Table.save`.
READABLE_ROWS = 5000


class Report:
    """A folder's results, summarised once and then shown in any way. It writes only when told."""

    def __init__(self, folder: Path | str | Store) -> None:
        store = open_store(folder)
        self.folder = store.folder
        self._layout = Layout(Summary(store))

    @cached_property
    def summary(self) -> pa.Table:
        return self._layout.summary.to_arrow()

    @cached_property
    def _plots(self) -> StudyPlots:
        return StudyPlots(self._layout, self._layout.summary.measures)

    def headline(self) -> str:
        return headline(self._layout)

    def table(
        self, name: str = "power", term: str | None = None, model: str | None = None
    ) -> Table:
        return table_kinds.table(self._layout, name, term, model)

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
        plots = self._plots
        if kind not in PLOTS and kind in plots.measures:
            kind, measure = "bias", kind
        if not (plot := plots.kinds.get(kind)):
            raise unknown("plot for this study", kind, plots.kinds)
        chosen = plots.chosen(plot, measure, hold or {}, roles)
        if figure := plots.figure(plot, term, model, chosen):
            return figure
        raise InputError(f"the {kind} plot has no values for {term or 'any term'} in these cells")

    def write(self) -> None:
        """Write the tables, the page and, last of all, the summary."""
        self._write_tables()
        write_atomically(self.folder / PAGE, study_page(self._layout).encode(errors="replace"))
        sink = pa.BufferOutputStream()
        pq.write_table(self.summary, sink)
        write_atomically(self.folder / SUMMARY, memoryview(sink.getvalue()))

    def _write_tables(self) -> None:
        folder, sheets, outdated = self.folder / TABLES, {}, []
        for table in map(self.table, table_kinds.CAPTIONS):
            is_main = table.name in MAIN_TABLES
            for suffix in ("csv", "md", "tex"):
                path = folder / f"{table.name}.{suffix}"
                if is_main or (len(table) and (suffix == "csv" or len(table) <= READABLE_ROWS)):
                    table.save(path)
                else:
                    outdated.append(path)
            if is_main and len(self._layout.columns["cell"]) <= READABLE_ROWS:
                sheets[table.name] = table.with_factors()
        if sheets:
            write_atomically(folder / "tables.xlsx", workbook(sheets))
        with writing(folder):
            for path in outdated if sheets else [*outdated, folder / "tables.xlsx"]:
                path.unlink(missing_ok=True)

    def write_figures(self, formats: Iterable[str], term: str | None = None) -> list[Path]:
        """Save every plot that has values, as the page first shows it: `figures/KIND.FORMAT`."""
        paths = []
        for kind, plot in self._plots.kinds.items():
            if figure := self._plots.figure(plot, term, None, {}):
                for suffix in formats:
                    paths.append(self.folder / FIGURES / f"{kind}.{suffix}")
                    figure.save(paths[-1])
        return paths


def write_outputs(folder: Path | str | Store) -> Report:
    report = Report(folder)
    report.write()
    return report
