"""Reads a table from a file of any format."""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from simstudy.errors import InputError, located, unknown
from simstudy.model.expression import folded
from simstudy.reading.cells import clean_text, type_columns
from simstudy.reading.grid import Grid, read_delimited, read_sheets

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_table(
    path: str | Path,
    columns: Collection[str] | None = None,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    value_labels: bool = True,
    identifiers: Collection[str] = (),
) -> pd.DataFrame:
    """A file's table, indexed by the row numbers that its user sees.

    With `columns` only those are returned, found whatever their letter case. `decimal` settles
    whether `1,234` has a decimal comma. Where all the values of an SPSS or Stata variable have
    labels it is categorical, in the order of their codes, unless `value_labels` is false.
    A column that mixes numbers and words stays text, which a model then refuses by its row.
    """
    path, wanted = Path(path), list(dict.fromkeys(columns or ()))
    suffix = path.suffix.lower()
    with located(file=path):
        if not path.is_file():
            raise InputError("there is no such file")
        if decimal not in (None, ".", ","):
            raise unknown("decimal mark", decimal, [".", ","])
        if sheet is not None and suffix not in SPREADSHEETS:
            raise InputError("only a spreadsheet has sheets")
        try:
            if suffix in PARQUET or suffix in STATISTICAL:
                frame = _select(_read_typed(path, value_labels), wanted)
                frame = pd.concat([_tidied(column) for _, column in frame.items()], axis=1)
            else:
                grid = _read_grid(path, wanted, sheet, decimal or ".")
                frame = type_columns(_select(grid.cells, wanted), grid, decimal, identifiers)
        except InputError:
            raise
        except Exception as error:  # Each library has its own kinds for a damaged file.
            raise InputError(f"it cannot be read: {str(error).strip()}") from error
        if frame.empty:
            raise InputError("it has no rows of data")
        return frame


def _tidied(column: pd.Series) -> pd.Series:
    return clean_text(column) if pd.api.types.infer_dtype(column) == "string" else column


def _read_grid(path: Path, wanted: list[str], sheet: str | None, decimal: str) -> Grid:
    def has_wanted(row: Iterable[str]) -> bool:
        return bool(wanted) and set(map(folded, wanted)) <= set(map(folded, row))

    if path.suffix.lower() in SPREADSHEETS:
        return read_sheets(path, sheet, decimal, has_wanted)
    return read_delimited(path, has_wanted)


def _read_typed(path: Path, value_labels: bool) -> pd.DataFrame:
    if path.suffix.lower() in PARQUET:
        frame = pd.read_parquet(path)
        frame = frame.reset_index(drop=not any(frame.index.names))
    else:
        import pyreadstat

        frame, about = getattr(pyreadstat, STATISTICAL[path.suffix.lower()])(str(path))
        for name, labels in about.variable_value_labels.items() if value_labels else ():
            if frame[name].dropna().isin(labels).all():
                order = frame[name].dropna().sort_values().map(labels).unique()
                frame[name] = pd.Categorical(frame[name].map(labels), order)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _select(frame: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    names = [str(name) for name in frame.columns]
    places = []
    for name in wanted:
        found = [place for place, other in enumerate(names) if other == name]
        found = found or [p for p, other in enumerate(names) if folded(other) == folded(name)]
        if not found:
            raise unknown("column", name, names)
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called '{name}'")
        places += found
    return (frame.iloc[:, places] if wanted else frame).set_axis(wanted or names, axis=1)
