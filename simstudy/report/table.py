"""A table of results: full numbers for programs, rounded ones for readers."""

import io
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.csv

from simstudy.errors import unknown
from simstudy.report.excel import workbook
from simstudy.report.latex import latex
from simstudy.report.layout import Layout, Rows
from simstudy.report.markup import Grid
from simstudy.store.arrow import to_arrow
from simstudy.store.atomic import write_atomically
from simstudy.summarize.measures import COUNTS

if TYPE_CHECKING:
    import pandas as pd

# The columns that say whose results a row has.
SUBJECTS = ("model", "versus", "term")
HEADINGS = {"power": "rate"} | {name: name.removeprefix("n_") for name in COUNTS}
# Only these leading characters make a spreadsheet evaluate a field of a CSV file.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """Shows itself in a notebook, and saves as `.csv`, `.md`, `.tex` or `.xlsx`."""

    name: str
    caption: str
    layout: Layout
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"{self.caption}\n\n{self._grid}"

    def _repr_html_(self) -> str:
        return self._grid.html(self.caption)

    def to_frame(self) -> "pd.DataFrame":
        """The full numbers, with a column for each Monte Carlo error."""
        return to_arrow(self.layout.with_factors(self.rows.columns)).to_pandas()

    def to_csv(self) -> str:
        """The full numbers. Text that a spreadsheet would evaluate gains a leading `'`."""
        columns = {
            _inert(name): np.frompyfunc(_inert, 1, 1)(values) if values.dtype == object else values
            for name, values in self.layout.with_factors(self.rows.columns).items()
        }
        pyarrow.csv.write_csv(to_arrow(columns), sink := io.BytesIO())
        return sink.getvalue().decode()

    def to_markdown(self) -> str:
        """Rounded, with Monte Carlo errors in parentheses."""
        return self._grid.markdown(self.caption)

    def to_latex(self) -> str:
        """Rounded, as a fragment that needs the package booktabs."""
        return latex(self.caption, self._grid, titles=len(self.rows.columns.keys() & SUBJECTS))

    def save(self, path: Path | str) -> None:
        """In the format that the name ends with."""
        path = Path(path).expanduser()
        texts = {".csv": self.to_csv, ".md": self.to_markdown, ".tex": self.to_latex}
        if to_text := texts.get(path.suffix.lower()):
            write_atomically(path, to_text().encode())
        elif path.suffix.lower() == ".xlsx":
            write_atomically(path, workbook(self.layout, {self.name: self.rows}))
        else:
            raise unknown("table format", path.suffix, [*texts, ".xlsx"])

    @cached_property
    def _grid(self) -> Grid:
        """Without constant factors, and without the empty measures that are not the table's own."""
        rows, numbers = self.rows, []
        labels = [[name, *rows[name]] for name in SUBJECTS if name in rows.columns]
        labels += [factor.column(rows) for factor in self.layout.varied]
        labels += [["measure", *rows["measure"]]] if self.name == "power" else []
        for name, values in rows.columns.items():
            is_number = values.dtype != object and name != "cell" and not name.endswith("_mcse")
            if is_number and (name == self.name or not np.isnan(values).all()):
                numbers.append([HEADINGS.get(name, name.replace("_", " ")), *rows.texts(name)])
        return Grid(labels, numbers)


@lru_cache(4096)
def _inert(text: str) -> str:
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text
