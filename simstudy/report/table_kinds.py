"""Which tables there are, and which rows and columns of the summary each has."""

from collections.abc import Callable

import numpy as np

from simstudy.errors import unknown
from simstudy.report.layout import Layout, ModelTerm
from simstudy.report.table import Table
from simstudy.summarize.measures import MEASURES
from simstudy.summarize.summary import Columns

CAPTIONS = {
    "power": "Rejection rates at alpha = {alpha:g}: power, or Type I error where the null is true",
    "bias": "Bias and precision of the estimates",
    "coverage": "Coverage and width of {level:g}% intervals",
    "limits": "What each estimate tends to in large samples, and the two parts of its bias",
    "errors": "Median bias, and errors of sign and magnitude among significant estimates",
    "differences": "Paired differences on the same data sets: each model less the one under versus",
    "convergence": "How the fits ended; those on a boundary are usable",
    "custom": "Your own measures",
}
# Each measure names the table that lists it. These are such a table's counts, and its terms.
FITS = ("usable", "replications")
CONTENTS: dict[str, tuple[tuple[str, ...], Callable[[ModelTerm], bool]]] = {
    "power": (("n_tests", *FITS), lambda term: term.is_tested),
    "bias": (FITS, lambda term: term.gives("n_estimates", "truth")),
    "coverage": (("n_intervals", *FITS), lambda term: term.gives("n_intervals", "truth")),
    "limits": (("usable",), lambda term: not np.isnan(term["limit"]).all()),
    "errors": (("usable",), lambda term: term.gives("n_estimates", "truth")),
    "custom": (("usable",), lambda term: True),
}
# The tables whose measures leave out no infinite estimate.
RAW = ("power", "custom")


def table(layout: Layout, name: str, term: str | None = None, model: str | None = None) -> Table:
    if name not in CAPTIONS:
        raise unknown("table", name, CAPTIONS)
    terms, alpha = layout.select(term, model), layout.study["alpha"]
    others = {"differences": _differences, "convergence": _convergence}
    columns = others[name](layout, terms) if name in others else _measures(layout, name, terms)
    sentences = ["Partial results"] if layout.summary.done < layout.summary.wanted else []
    sentences.append(CAPTIONS[name].format(alpha=alpha, level=100 * (1 - alpha)))
    if name != "convergence":
        sentences.append("Monte Carlo standard errors are in parentheses")
    infinite = {term.name for term in terms if term["n_infinite"].any()}
    if name not in RAW and not infinite.isdisjoint(columns.get("term", ())):
        sentences.append("Infinite estimates count in medians and rates, but not in means")
    return Table(name, ". ".join(sentences) + ".", layout, columns)


def _measures(layout: Layout, name: str, terms: list[ModelTerm]) -> Columns:
    (counts, includes), source = CONTENTS[name], layout.columns
    listed_in = {measure: shown.table for measure, shown in MEASURES.items()}
    measures = [each for each in layout.summary.measures if listed_in.get(each, "custom") == name]
    terms = [term for term in terms if measures and includes(term)]
    rows = np.concatenate([np.empty(0, np.int64), *(term.rows for term in terms)])
    columns = {label: source[label][rows] for label in ("cell", "model", "term")}
    if name == "power":
        names = [term.rejection_name(null) for term in terms for null in term["null"].tolist()]
        columns["measure"] = np.array(names, object)
    numbers = ["truth", *(each + end for each in measures for end in ("", "_mcse")), *counts]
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
