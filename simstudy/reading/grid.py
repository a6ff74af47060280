"""Finds the table in a delimited file or a spreadsheet, as cells of text."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown

# The first wins a tie: a comma between semicolons is a decimal mark.
SEPARATORS = ("\t", ";", "|", ",", " ")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
FIRST_ROWS = 500
_SUMMARY_ROW = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

IsHeader = Callable[[Iterable[str]], bool]


class Grid(NamedTuple):
    """The cells under the header, indexed by row number. A spreadsheet has no separator."""

    cells: pd.DataFrame
    separator: str = ""


def read_delimited(path: Path, is_header: IsHeader) -> Grid:
    text = _decoded(path)
    lines = [f"{line}\n" for line in text.split("\n", FIRST_ROWS)[:FIRST_ROWS]]
    samples = {
        mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS
    }
    separator = max(SEPARATORS, key=lambda mark: _regularity(samples[mark], mark, is_header))
    rows = samples[separator]
    start = _find_header(rows, is_header)
    body = _body(_split(text, separator, max(map(len, rows))), start)
    beyond = (body.iloc[:, len(rows[start]) :] != "").any(axis=1)
    if beyond.any():
        raise InputError(
            f"row {beyond.idxmax()} has more fields than the header: is there a '{separator}' "
            "in a value that is not quoted, or a column without a name?"
        )
    return Grid(body.iloc[:, : len(rows[start])], separator)


def read_sheets(path: Path, sheet: str | None, decimal: str, is_header: IsHeader) -> Grid:
    """The named sheet, or the only one with the wanted columns, or the first that is not empty."""

    def written(cell: object) -> str:
        # A cell with an error, such as #DIV/0!, arrives as NaN.
        if isinstance(cell, float):
            return "" if math.isnan(cell) else str(cell).replace(".", decimal)
        return str(cell)

    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)
        names = book.sheet_names if sheet is None else [sheet]
        sheets = pd.read_excel(book, names, header=None, dtype=object, keep_default_na=False)
    tables = {name: [[*map(written, row)] for row in sheets[name].to_numpy()] for name in names}
    fitting = [name for name, rows in tables.items() if any(map(is_header, rows[:FIRST_ROWS]))]
    if len(fitting) > 1:
        raise InputError(f"the sheets {', '.join(fitting)} all have the columns: name the `sheet`")
    rows = tables[fitting[0]] if fitting else next(filter(None, tables.values()), [])
    return Grid(_body(pd.DataFrame(rows), _find_header(rows[:FIRST_ROWS], is_header)))


def _split(text: str, separator: str, width: int) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"its rows are uneven or a quote is not closed: {error}".strip()) from None


def _decoded(path: Path) -> str:
    # Judged by one character only, no encoding looks stranger than another, so UTF-8 wins wherever
    # it is valid. A longer look can take a table of symbols for Windows-1252.
    text = charset_normalizer.from_path(
        path, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS
    ).best()
    if text is None or "\0" in str(text):
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252, nor a known format")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def _regularity(rows: list[list[str]], separator: str, is_header: IsHeader) -> tuple[bool, int]:
    """Whether a separator finds the wanted columns, and how many rows it splits alike."""
    alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    n_rows = sum(map(bool, rows))
    if 2 * alike <= n_rows or (separator == " " and 10 * alike < 9 * n_rows):
        alike = 0
    return any(map(is_header, rows)), alike if separator != " " else min(alike, 1)


def _find_header(rows: Sequence[Sequence[str]], is_header: IsHeader) -> int:
    """The row with the wanted columns, or else the first that is as full as most."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("it is empty")
    usual = median_high(filter(None, filled))
    # A column of row names has no name of its own.
    full = [i for i, n in enumerate(filled) if n and n + (not rows[i][0].strip()) >= usual]
    return next((i for i, row in enumerate(rows) if is_header(row)), full[0])


def _body(cells: pd.DataFrame, start: int) -> pd.DataFrame:
    """The rows under the header, less empty ones, repeated headers and notes at the foot."""
    cells = cells.iloc[start:].apply(lambda column: column.str.strip())
    cells = cells.set_axis(cells.index + 1)
    header = cells.iloc[0]
    # Column by column: pandas is slow along rows.
    filled = sum(column != "" for _, column in cells.items())
    differing = sum(column != column.iloc[0] for _, column in cells.items())
    kept = (filled > 0) & (differing > 0)
    if (header != "").sum() > 1 and np.any(filled == 1):
        kept &= (filled > 1) | ~cells.iloc[:, 0].str.contains(r"^#|[^\W\d].* ")
    body = cells[kept]
    for row, first in body.iloc[-1:, 0].items():
        if _SUMMARY_ROW.fullmatch(first) and (body.iloc[:, 0] == first).sum() == 1:
            raise InputError(f"row {row} is a '{first}' row, not an observation: delete it")
    return body.set_axis([name.lstrip("\ufeff") for name in header], axis=1)
