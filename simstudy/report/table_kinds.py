"""Which tables there are, and which rows and columns of the summary each has."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.errors import unknown
from simstudy.report.layout import Layout, ModelTerm
from simstudy.report.table import Table
from simstudy.summarize.measures import MEASURES
from simstudy.summarize.summary import Columns


class Kind(NamedTuple):
    """A table of measures. Each measure names the table that lists it."""

    caption: str
    counts: tuple[str, ...]
    includes: Callable[[ModelTerm], bool]


KINDS = {
    "power": Kind(
        "Rejection rates at alpha = {alpha:g}: power, or Type I error where the null is true",
        ("n_tests", "usable", "replications"),
        lambda term: term.is_tested,
    ),
    "bias": Kind(
        "Bias and precision of the estimates",
        ("usable", "replications"),
        lambda term: term.gives("n_estimates", "truth"),
    ),
    "coverage": Kind(
        "Coverage and width of {level:g}% intervals",
        ("n_intervals", "usable", "replications"),
        lambda term: term.gives("n_intervals", "truth"),
    ),
    "limits": Kind(
        "What each estimate tends to in large samples, and the two parts of its bias",
        ("usable",),
        lambda term: not np.isnan(term["limit"]).all(),
    ),
    "errors": Kind(
        "Median bias, and errors of sign and magnitude among significant estimates",
        ("usable",),
        lambda term: term.gives("n_estimates", "truth"),
    ),
    "custom": Kind("Your own measures", ("usable",), lambda term: True),
}
NAMES = (*KINDS, "differences", "convergence")
ERRORS = ". Monte Carlo standard errors are in parentheses"
# The tables whose measures leave out no infinite estimate, and what the others say if they do.
RAW = ("power", "custom")
INFINITE = ". Fits with an infinite estimate count in medians and rates, but not in means"


def table(layout: Layout, name: str, term: str | None = None, model: str | None = None) -> Table:
    if name not in NAMES:
        raise unknown("table", name, NAMES)
    terms = layout.select(term, model)
    if name == "convergence":
        caption = "How the fits ended; those on a boundary are usable"
        columns = _convergence(layout, terms)
    elif name == "differences":
        caption = "Paired differences on the same data sets: each model less the one under versus"
        caption, columns = caption + ERRORS, _differences(layout, terms)
    else:
        alpha = layout.study["alpha"]
        caption = KINDS[name].caption.format(alpha=alpha, level=100 * (1 - alpha)) + ERRORS
        columns = _measures(layout, name, terms)
    infinite = {term.name for term in terms if term["n_infinite"].any()}
    if name not in RAW and not infinite.isdisjoint(columns.get("term", ())):
        caption += INFINITE
    partial = "Partial results. " if layout.summary.done < layout.summary.wanted else ""
    return Table(name, f"{partial}{caption}.", layout, columns)


def _measures(layout: Layout, name: str, terms: list[ModelTerm]) -> Columns:
    kind, source = KINDS[name], layout.columns
    listed_in = {measure: shown.table for measure, shown in MEASURES.items()}
    measures = [each for each in layout.summary.measures if listed_in.get(each, "custom") == name]
    terms = [term for term in terms if measures and kind.includes(term)]
    rows = np.concatenate([np.empty(0, np.int64), *(term.rows for term in terms)])
    columns = {label: source[label][rows] for label in ("cell", "model", "term")}
    if name == "power":
        names = [term.rejection_name(null) for term in terms for null in term["null"].tolist()]
        columns["measure"] = np.array(names, object)
    numbers = ["truth", *(each + end for each in measures for end in ("", "_mcse")), *kind.counts]
    if name not in RAW and source["n_infinite"][rows].any():
        numbers.append("n_infinite")
    return columns | {number: source[number][rows] for number in numbers}


def _convergence(layout: Layout, terms: list[ModelTerm]) -> Columns:
    source, rows = layout.columns, [np.empty(0, np.int64)]
    for model in dict.fromkeys(term.model for term in terms):
        own = np.flatnonzero(source["model"] == model)
        # A model's own terms come before its tests in a cell, and share their counts.
        rows.append(own[np.unique(source["cell"][own], return_index=True)[1]])
    names = ("cell", "model", "replications", "usable", "boundary", "not_converged", "failed")
    return {name: source[name][np.concatenate(rows)] for name in names}


def _differences(layout: Layout, terms: list[ModelTerm]) -> Columns:
    source, wanted = layout.summary.differences, {(term.model, term.name) for term in terms}
    groups: dict[tuple[str, str, str], list[int]] = {}
    for row, key in enumerate(zip(source["model"], source["versus"], source["term"], strict=True)):
        groups.setdefault(key, []).append(row)
    rows = [row for (model, _, term), at in groups.items() if (model, term) in wanted for row in at]
    return {name: values[rows] for name, values in source.items()}
