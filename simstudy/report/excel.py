"""Tables as an Excel workbook: full numbers in the cells, shown to the digits that they merit."""

import io
import math
from collections.abc import Mapping
from functools import cache
from itertools import zip_longest

from simstudy.errors import InputError
from simstudy.report.layout import Layout, Rows

SHEET_ROWS = (1 << 20) - 1


def workbook(layout: Layout, sheets: Mapping[str, Rows]) -> bytes:
    import xlsxwriter

    with xlsxwriter.Workbook(sink := io.BytesIO(), {"in_memory": True}) as book:
        bold = book.add_format({"bold": True, "bottom": 1})
        style = cache(lambda places: book.add_format({"num_format": _digits(places)}))
        for title, rows in sheets.items():
            if len(rows) > SHEET_ROWS:
                raise InputError(f"table '{title}' has more rows than Excel holds; use CSV")
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            for place, (name, values) in enumerate(layout.with_factors(rows.columns).items()):
                sheet.write_string(0, place, name, bold)
                longest = max(map(len, [name, *values] if values.dtype == object else [name]))
                sheet.set_column(place, place, min(max(longest + 2, 9), 40))
                measure = name.removesuffix("_mcse")
                is_measure = place >= len(layout.factors) and f"{measure}_mcse" in rows.columns
                styles = map(style, rows.decimals(measure) if is_measure else ())
                for row, (value, shown) in enumerate(zip_longest(values.tolist(), styles), 1):
                    # `write` would take the text "=1+1" for a formula. Excel has no infinity.
                    if isinstance(value, str) or math.isinf(value):
                        sheet.write_string(row, place, str(value))
                    elif not math.isnan(value):
                        sheet.write(row, place, value, shown)
    return sink.getvalue()


def _digits(places: int) -> str:
    return f"{0:.{max(places, 0)}f}" if places <= 7 else "0.00E+00"
