"""Tables as an Excel workbook: full numbers in the cells, shown to the digits that they merit."""

import io
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from simstudy.errors import InputError
from simstudy.report.layout import decimals
from simstudy.summarize.summary import Columns

SHEET_ROWS = (1 << 20) - 1


def workbook(sheets: Mapping[str, Columns]) -> bytes:
    import xlsxwriter

    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True, "bottom": 1})

        @cache
        def style(places: int) -> Any:
            digits = f"{0:.{max(places, 0)}f}" if places <= 7 else "0.00E+00"
            return book.add_format({"num_format": digits})

        for title, columns in sheets.items():
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            for place, (name, values) in enumerate(columns.items()):
                if len(values) > SHEET_ROWS:
                    raise InputError(f"table '{title}' has more rows than Excel holds; use CSV")
                sheet.write_string(0, place, name, bold)
                longest = max(map(len, [name, *values] if values.dtype == object else [name]))
                sheet.set_column(place, place, min(max(longest + 2, 9), 40))
                measure = name.removesuffix("_mcse")
                # A factor that has a measure's name leaves it the name with a closing "_".
                is_measure = f"{measure}_mcse" in columns and f"{measure}_" not in columns
                styles = [*map(style, decimals(columns, measure))] if is_measure else None
                _write_column(sheet, place, values.tolist(), styles or [None] * len(values))
    return sink.getvalue()


def _write_column(sheet: Any, place: int, values: list[Any], styles: list[Any]) -> None:
    for row, (value, style) in enumerate(zip(values, styles, strict=True), 1):
        # Text never goes to `write`, which takes "=1+1" for a formula. Excel has no infinity.
        if isinstance(value, str) or math.isinf(value):
            sheet.write_string(row, place, str(value))
        elif not math.isnan(value):
            sheet.write(row, place, value, style)
