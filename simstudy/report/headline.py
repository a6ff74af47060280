"""The closing table of a run, short enough for a terminal."""

import numpy as np

from simstudy.report import markup
from simstudy.report.findings import cautions, number, span
from simstudy.report.labels import TITLES
from simstudy.report.rounding import MISSING, plain, rounded, with_error
from simstudy.report.series import Layout
from simstudy.report.tables import rejection_name
from simstudy.report.words import counted

MOST_LINES = 32
MOST_COLUMNS = 10


def headline(layout: Layout) -> str:
    is_short = len(layout.summary.rows["cell"]) <= MOST_LINES or not layout.varied
    parts = [_every_row(layout)] if is_short else [_ranges(layout), _pivot(layout)]
    notes = "\n".join(map(markup.one_line, cautions(layout)))
    # Not every terminal's encoding has the dash.
    return "\n\n".join(filter(None, [*parts, notes])).replace(MISSING, "-")


def _every_row(layout: Layout) -> str:
    factors = [layout.factors[f] for f in layout.varied]
    header = ["model", "term", *factors, "truth", "bias", "coverage", "power", "Type I", "usable"]
    rows = []
    for series in layout.series:
        for row, levels in enumerate(series.levels):
            bias, coverage, rate = (
                with_error(*number(series, name, row)) for name in ("bias", "coverage", "power")
            )
            rates = [MISSING, rate] if series["null"][row] == 1 else [rate, MISSING]
            labels = [
                series.model,
                series.term,
                *(layout.labels[f][levels[f]] for f in layout.varied),
            ]
            usable = f"{series['usable'][row]}/{series['replications'][row]}"
            rows.append([*labels, plain(series["truth"][row]), bias, coverage, *rates, usable])
    table = markup.aligned(header, rows, 2 + len(factors))
    return f"Monte Carlo standard errors are in parentheses.\n{table}"


def overview(layout: Layout, most: int) -> markup.Cells:
    """The range over the cells of the most telling series."""
    shown = set(map(id, layout.by_interest[:most]))
    rows = [
        [
            series.model,
            series.term,
            span(series, "bias"),
            span(series, "coverage"),
            span(series, "power", series["null"] != 1),
            span(series, "power", series["null"] == 1),
            _share(series["usable"].sum(), series["replications"].sum()),
        ]
        for series in layout.series
        if id(series) in shown
    ]
    return ["model", "term", "bias", "coverage", "power", "Type I", "usable"], rows, 2


def _share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{1000 * part // whole / 10:g}%" if whole else MISSING


def _ranges(layout: Layout) -> str:
    cells = counted(len(layout.summary.levels), "cell")
    more = len(layout.series) - MOST_LINES
    rest = f"\n... and {counted(more, 'more term')} in the tables" if more > 0 else ""
    return f"Ranges over {cells}:\n{markup.aligned(*overview(layout, MOST_LINES))}{rest}"


def _pivot(layout: Layout) -> str:
    """One measure of the leading term, with a factor across, for as many models as fit."""
    first = layout.by_interest[0]
    measure = layout.focus.get("measure") or ("power" if first.tested else "bias")
    across = (layout.sizes or layout.varied)[0]
    others = [f for f in layout.varied if f != across]
    width = len(layout.levels[across])
    shown = layout.select(first.term)[: MOST_LINES * width // len(first.rows)]
    if not shown or width > MOST_COLUMNS:
        return ""
    lines: dict[tuple[str, ...], list[str]] = {}
    for series in shown:
        for row, (levels, null) in enumerate(zip(series.levels, series["null"], strict=True)):
            name = rejection_name(series, null) if measure == "power" else TITLES[measure]
            key = (name, series.model, *(layout.labels[f][levels[f]] for f in others))
            text = rounded(*number(series, measure, row))
            lines.setdefault(key, [""] * width)[levels[across]] = text
    header = ["", "model", *(layout.factors[f] for f in others), *layout.labels[across]]
    rows = [[*key, *lines[key]] for key in sorted(lines, key=lambda key: key[0])]
    error = max(np.nan_to_num(series[f"{measure}_mcse"]).max() for series in shown)
    title = f"{first.term} by {layout.factors[across]} (Monte Carlo errors up to {error:.2g}):"
    return f"{markup.one_line(title)}\n{markup.aligned(header, rows, 2 + len(others))}"
