"""The closing table of a run, short enough for a terminal."""

import numpy as np

from simstudy.report.findings import cautions
from simstudy.report.layout import Layout
from simstudy.report.markup import Grid, aligned, one_line
from simstudy.report.rounding import MISSING
from simstudy.report.words import counted
from simstudy.summarize.measures import MEASURES

MOST_LINES, MOST_COLUMNS = 32, 10


def headline(layout: Layout) -> str:
    if len(layout.columns["cell"]) <= MOST_LINES or not layout.varied:
        parts = [f"Monte Carlo standard errors are in parentheses.\n{_every_row(layout)}"]
    else:
        more, cells = len(layout.terms[MOST_LINES:]), counted(len(layout.levels), "cell")
        rest = f"\n... and {counted(more, 'more term')} in the tables" if more else ""
        parts = [f"Ranges over {cells}:\n{ranges(layout, MOST_LINES)}{rest}", _leading_term(layout)]
    notes = "\n".join(map(one_line, cautions(layout)))
    # Not every terminal's encoding has the dash.
    return "\n\n".join(filter(None, [*parts, notes])).replace(MISSING, "-")


def _every_row(layout: Layout) -> Grid:
    rows = layout.joined(layout.terms)
    names = ("model", "term", "truth", "bias", "coverage")
    model, term, *numbers = ([name, *rows.texts(name)] for name in names)
    for heading, applies in (("power", rows["null"] != 1), ("Type I", rows["null"] == 1)):
        numbers.append([heading, *np.where(applies, rows.texts("power"), MISSING)])
    numbers.append(["usable", *map("{}/{}".format, rows["usable"], rows["replications"])])
    return Grid([model, term, *(factor.column(rows) for factor in layout.varied)], numbers)


def ranges(layout: Layout, most: int | None = None) -> Grid:
    """The least and greatest results over the cells, for so many of the most telling terms."""
    table = []
    for term in sorted(layout.by_interest[:most], key=layout.terms.index):
        rates = [term.where((term["null"] == 1) == null).span("power") for null in (False, True)]
        usable, fits = term["usable"].sum(), term["replications"].sum()
        # Rounded down, so that 100% means all.
        share = f"{1000 * usable // fits / 10:g}%" if fits else MISSING
        table.append([term.model, term.name, *map(term.span, ("bias", "coverage")), *rates, share])
    return Grid.of(["model", "term", "bias", "coverage", "power", "Type I", "usable"], table, 2)


def _leading_term(layout: Layout) -> str:
    """One measure of it, with a factor across, for as many models as fit."""
    first, across = layout.by_interest[0], (layout.sizes or layout.varied)[0]
    measure = layout.focus.get("measure") or ("power" if first.is_tested else "bias")
    terms = layout.select(first.name)[: MOST_LINES * len(across.levels) // len(first)]
    if not terms or len(across.levels) > MOST_COLUMNS:
        return ""
    rows = layout.joined(terms)
    rates = [name for term in terms for name in term.rejection_names()]
    names = rates if measure == "power" else [MEASURES[measure].title] * len(rows)
    others = (factor.column(rows) for factor in layout.varied if factor is not across)
    labels, *keys = zip(["", *names], ["model", *rows["model"]], *others, strict=True)
    lines = {key: [""] * len(across.levels) for key in sorted(keys, key=lambda key: key[0])}
    texts = rows.texts(measure, error=False)
    for key, code, text in zip(keys, across.codes[rows["cell"]], texts, strict=True):
        lines[key][code] = text
    error = np.nan_to_num(rows[f"{measure}_mcse"]).max()
    title = f"{first.name} by {across.name} (Monte Carlo errors up to {error:.2g}):"
    table = [[*key, *line] for key, line in lines.items()]
    return f"{one_line(title)}\n{aligned([*labels, *across.labels], table, len(labels))}"
