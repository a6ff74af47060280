"""Gives cells of text their types: numbers, true/false or labels."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.reading.grid import Grid

MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>"]
_OTHER_MARK = {".": ",", ",": "."}
# These mark thousands too.
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# A whole number this long is an identifier, which a float could not hold.
_IDENTIFIER = r"\d{16,}"


def clean_text(column: pd.Series) -> pd.Series:
    """Labels without spaces around them, with composed accents, and missing where they say so."""
    written = column.dropna().drop_duplicates()
    labels = written.str.normalize("NFC").str.strip()
    return column.map(labels.mask(labels.isin(MISSING)).set_axis(written))


def type_columns(
    cells: pd.DataFrame, grid: Grid, decimal: str | None, identifiers: Collection[str]
) -> pd.DataFrame:
    """Identifiers with fractions stay text, as class 1's pupil `1.10` is not pupil `1.1`."""
    columns = [
        clean_text(column)
        if name in identifiers and column.str.fullmatch(r"[0-9]+[.,][0-9]*[1-9]0+").any()
        else _typed(column, grid, decimal)
        for name, column in cells.items()
    ]
    return pd.concat(columns, axis=1)


def _typed(column: pd.Series, grid: Grid, decimal: str | None) -> pd.Series:
    missing = column.isin(MISSING)
    text = column[~missing].str.replace("\N{MINUS SIGN}", "-")
    # The first cells rule out most readings, which spares passes over a long column.
    parts = (text[:100], text)
    if len(text) and all(part.str.lower().isin(["true", "false"]).all() for part in parts):
        return (column.str.lower() == "true").astype("boolean").mask(missing)
    marks = [mark for mark in decimal or ".," if all(_fits(part, mark).all() for part in parts)]
    if not (marks or decimal) and all((_fits(p, ".") | _fits(p, ",")).all() for p in parts):
        odd = min((text[~_fits(text, mark)] for mark in ".,"), key=len)
        raise InputError(
            f"row {odd.index[0]}: '{odd.iloc[0]}' has another decimal mark than the rest of "
            f"the column '{column.name}'"
        )
    if not marks or text.str.fullmatch(_IDENTIFIER).any():
        return clean_text(column)
    mark = marks[0] if len(marks) == 1 else _settle_mark(text, grid)
    if mark == "," or text.str.contains(f"[,{_SPACES}]").any():
        text = text.str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}]", "", regex=True)
        text = text.str.replace(",", ".")
    numbers = np.full(len(column), np.nan)
    numbers[~missing] = text.astype("float64[pyarrow]")
    return pd.Series(numbers, column.index, name=column.name)


def _fits(text: pd.Series, mark: str) -> pd.Series:
    """Which cells are numbers with this decimal mark, with or without marks of thousands."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}})+"
    number = rf"(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return text.str.fullmatch(rf"[-+]?(?:(?:{number})(?:[eE][-+]?[0-9]+)?|[iI]nf)")


def _settle_mark(text: pd.Series, grid: Grid) -> str:
    """A column such as `1,234` reads both ways: the other columns or the separator must tell."""
    marked = text[text.str.contains("[.,]")]
    if marked.empty:
        return "."
    written = "," if "," in marked.iloc[0] else "."
    shown = set()
    for _, other in grid.cells.items():
        cells = other[~other.isin(MISSING)]
        fitting = [mark for mark in ".," if _fits(cells, mark).all()]
        shown |= set(fitting) if len(fitting) == 1 else set()
    usual = "," if grid.separator == ";" else "."
    if len(shown) == 1 and (written in shown or usual in shown):
        return shown.pop()
    if written == usual:
        return written
    raise InputError(
        f"row {marked.index[0]}: the '{written}' of '{marked.iloc[0]}' in the column "
        f"'{text.name}' may mark decimals or thousands: state the `decimal` mark"
    )
