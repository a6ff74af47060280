"""A table of results: full numbers for programs, rounded ones for readers."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.csv

from simstudy.errors import unknown
from simstudy.report import markup
from simstudy.report.excel import workbook
from simstudy.report.latex import latex
from simstudy.report.layout import Layout, decimals
from simstudy.report.rounding import plain, to_decimals
from simstudy.store.arrow import to_arrow
from simstudy.store.atomic import write_atomically
from simstudy.summarize.measures import COUNTS
from simstudy.summarize.summary import Columns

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
    # With `cell` in place of the factors.
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns["cell"])

    def __repr__(self) -> str:
        return f"{self.caption}\n\n{markup.aligned(*self._text)}"

    def _repr_html_(self) -> str:
        return markup.html(self.caption, *self._text)

    def with_factors(self) -> Columns:
        """The full numbers as arrays, after a column for each factor."""
        return self.layout.summary.with_factors(self.columns)

    def to_frame(self) -> "pd.DataFrame":
        """The full numbers, with a column for each Monte Carlo error."""
        return to_arrow(self.with_factors()).to_pandas()

    def to_csv(self) -> str:
        """The full numbers. Text that a spreadsheet would evaluate gains a leading `'`."""
        columns = {
            _inert(name): np.frompyfunc(_inert, 1, 1)(values) if values.dtype == object else values
            for name, values in self.with_factors().items()
        }
        sink = io.BytesIO()
        pyarrow.csv.write_csv(to_arrow(columns), sink)
        return sink.getvalue().decode()

    def to_markdown(self) -> str:
        """Rounded, with Monte Carlo errors in parentheses."""
        return markup.markdown(self.caption, *self._text)

    def to_latex(self) -> str:
        """Rounded, as a fragment that needs the package booktabs."""
        return latex(self.caption, *self._text, titles=len(self.columns.keys() & SUBJECTS))

    def save(self, path: Path | str) -> None:
        """In the format that the name ends with."""
        writers: dict[str, Callable[[], bytes]] = {
            ".csv": lambda: self.to_csv().encode(),
            ".md": lambda: self.to_markdown().encode(),
            ".tex": lambda: self.to_latex().encode(),
            ".xlsx": lambda: workbook({self.name: self.with_factors()}),
        }
        path = Path(path).expanduser()
        if path.suffix.lower() not in writers:
            raise unknown("table format", path.suffix, writers)
        write_atomically(path, writers[path.suffix.lower()]())

    @cached_property
    def _text(self) -> markup.Cells:
        """Without constant factors, and without the empty measures that are not the table's own."""
        columns, layout = self.columns, self.layout
        shown = [(name, columns[name].tolist()) for name in SUBJECTS if name in columns]
        for factor, codes in zip(layout.factors, layout.summary.levels.T, strict=True):
            if factor in layout.varied:
                shown.append((factor.name, np.array(factor.labels, object)[codes[columns["cell"]]]))
        if self.name == "power":
            shown.append(("measure", columns["measure"]))
        labels = len(shown)
        for name, values in columns.items():
            is_number = values.dtype != object and name != "cell" and not name.endswith("_mcse")
            if is_number and (name == self.name or not np.isnan(values).all()):
                shown.append((HEADINGS.get(name) or name.replace("_", " "), self._numbers(name)))
        rows = list(zip(*(texts for _, texts in shown), strict=True))
        return [heading for heading, _ in shown], rows, labels

    def _numbers(self, name: str) -> list[str]:
        values, errors = self.columns[name].tolist(), self.columns.get(f"{name}_mcse")
        if errors is None:
            return [*map(plain if name == "truth" else str, values)]
        return [*map(to_decimals, values, errors.tolist(), decimals(self.columns, name))]


@lru_cache(4096)
def _inert(text: str) -> str:
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text
