"""The closing table of a run, short enough for a terminal."""

import numpy as np

from simstudy.report.findings import cautions
from simstudy.report.layout import Layout
from simstudy.report.markup import Cells, aligned, one_line
from simstudy.report.rounding import MISSING, plain
from simstudy.report.words import counted
from simstudy.summarize.measures import MEASURES

MOST_LINES, MOST_COLUMNS = 32, 10
RESULTS = ["bias", "coverage", "power", "Type I", "usable"]


def headline(layout: Layout) -> str:
    is_short = len(layout.columns["cell"]) <= MOST_LINES or not layout.varied
    parts = [_every_row(layout)] if is_short else [_ranges(layout), _leading_term(layout)]
    notes = "\n".join(map(one_line, cautions(layout)))
    # Not every terminal's encoding has the dash.
    return "\n\n".join(filter(None, [*parts, notes])).replace(MISSING, "-")


def _every_row(layout: Layout) -> str:
    columns, table = layout.columns, []
    for term in layout.terms:
        for row in term.rows:
            labels = [term.model, term.name, *(factor.label(row) for factor in layout.varied)]
            bias, coverage, rate = (layout.text(name, row) for name in RESULTS[:3])
            rates = [MISSING, rate] if columns["null"][row] == 1 else [rate, MISSING]
            usable = f"{columns['usable'][row]}/{columns['replications'][row]}"
            table.append([*labels, plain(columns["truth"][row]), bias, coverage, *rates, usable])
    labels = ["model", "term", *(factor.name for factor in layout.varied)]
    text = aligned([*labels, "truth", *RESULTS], table, len(labels))
    return f"Monte Carlo standard errors are in parentheses.\n{text}"


def ranges(layout: Layout, most: int | None = None) -> Cells:
    """The least and greatest results over the cells, for so many of the most telling terms."""
    table = []
    for term in sorted(layout.by_interest[:most], key=layout.terms.index):
        rows, is_null = term.rows, term["null"] == 1
        estimates = [layout.span(name, rows) for name in ("bias", "coverage")]
        rates = [layout.span("power", among) for among in (rows[~is_null], rows[is_null])]
        usable, fits = term["usable"].sum(), term["replications"].sum()
        # Rounded down, so that 100% means all.
        share = f"{1000 * usable // fits / 10:g}%" if fits else MISSING
        table.append([term.model, term.name, *estimates, *rates, share])
    return ["model", "term", *RESULTS], table, 2


def _ranges(layout: Layout) -> str:
    more = len(layout.terms[MOST_LINES:])
    rest = f"\n... and {counted(more, 'more term')} in the tables" if more else ""
    cells = counted(len(layout.study["cells"]), "cell")
    return f"Ranges over {cells}:\n{aligned(*ranges(layout, MOST_LINES))}{rest}"


def _leading_term(layout: Layout) -> str:
    """One measure of it, with a factor across, for as many models as fit."""
    first = layout.by_interest[0]
    measure = layout.focus.get("measure") or ("power" if first.is_tested else "bias")
    across = (layout.sizes or layout.varied)[0]
    others = [factor for factor in layout.varied if factor is not across]
    width = len(across.levels)
    terms = layout.select(first.name)[: MOST_LINES * width // len(first.rows)]
    if not terms or width > MOST_COLUMNS:
        return ""
    lines: dict[tuple[str, ...], list[str]] = {}
    for term in terms:
        for row, null in zip(term.rows, term["null"], strict=True):
            name = term.rejection_name(null) if measure == "power" else MEASURES[measure].title
            key = (name, term.model, *(factor.label(row) for factor in others))
            line = lines.setdefault(key, [""] * width)
            line[across.codes[row]] = layout.text(measure, row, error=False)
    labels = ["", "model", *(factor.name for factor in others)]
    table = [[*key, *lines[key]] for key in sorted(lines, key=lambda key: key[0])]
    error = max(np.nan_to_num(term[f"{measure}_mcse"]).max() for term in terms)
    title = f"{first.name} by {across.name} (Monte Carlo errors up to {error:.2g}):"
    return f"{one_line(title)}\n{aligned([*labels, *across.labels], table, len(labels))}"
