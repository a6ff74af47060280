"""What a study leaves for people: its summary, its tables, its page and its figures."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.report.excel import workbook
from simstudy.report.headline import headline
from simstudy.report.layout import Layout
from simstudy.report.study_page import study_page
from simstudy.report.study_plots.arrange import StudyPlots
from simstudy.report.table_kinds import CAPTIONS, table
from simstudy.store.arrow import to_arrow
from simstudy.store.atomic import write_atomically, writing
from simstudy.store.layout import FIGURES, PAGE, SUMMARY, TABLES
from simstudy.store.reader import Store

# Written even with no rows.
MAIN_TABLES = ("power", "bias", "coverage")
# Beyond this, the workbook and the rounded forms of the other tables are left to `Table.save`.
READABLE_ROWS = 5000


def write_outputs(store: Store) -> str:
    """Write the tables, the page and, last of all, the summary. Return the headline."""
    layout = Layout(store)
    with writing(store.folder / TABLES):
        _write_tables(layout, store.folder / TABLES)
    write_atomically(store.folder / PAGE, study_page(layout).encode(errors="replace"))
    pq.write_table(to_arrow(layout.with_factors(layout.columns)), sink := pa.BufferOutputStream())
    write_atomically(store.folder / SUMMARY, memoryview(sink.getvalue()))
    return headline(layout)


def _write_tables(layout: Layout, folder: Path) -> None:
    """Earlier ones that are not written again are removed."""
    for each in (table(layout, name) for name in CAPTIONS):
        for suffix in ("csv", "md", "tex"):
            path, is_readable = folder / f"{each.name}.{suffix}", len(each) <= READABLE_ROWS
            if each.name in MAIN_TABLES or (len(each) and (suffix == "csv" or is_readable)):
                each.save(path)
            else:
                path.unlink(missing_ok=True)
    if len(layout.columns["cell"]) <= READABLE_ROWS:
        sheets = {name: table(layout, name).rows for name in MAIN_TABLES}
        write_atomically(folder / "tables.xlsx", workbook(layout, sheets))
    else:
        (folder / "tables.xlsx").unlink(missing_ok=True)


def write_figures(store: Store, formats: Iterable[str], term: str | None = None) -> Iterator[Path]:
    """Save every plot that has values, as the page first shows it: `figures/KIND.FORMAT`."""
    plots = StudyPlots(Layout(store))
    for kind, plot in plots.kinds.items():
        if figure := plots.figure(plot, term, None, {}):
            for path in (store.folder / FIGURES / f"{kind}.{suffix}" for suffix in formats):
                figure.save(path)
                yield path
