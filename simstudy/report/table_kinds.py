"""Which tables there are, and which rows and columns of the summary each has."""

from collections.abc import Callable

import numpy as np

from simstudy.errors import unknown
from simstudy.report.layout import Layout, ModelTerm, Rows, grouped
from simstudy.report.table import Table
from simstudy.summarize.measures import MEASURES, Measure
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
    sentences = ["Partial results"] if layout.done < layout.wanted else []
    sentences.append(CAPTIONS[name].format(alpha=alpha, level=100 * (1 - alpha)))
    if name != "convergence":
        sentences.append("Monte Carlo standard errors are in parentheses")
    infinite = {term.name for term in terms if term["n_infinite"].any()}
    if name not in RAW and not infinite.isdisjoint(columns.get("term", ())):
        sentences.append("Infinite estimates count in medians and rates, but not in means")
    return Table(
        name, ". ".join(sentences) + ".", layout, Rows(columns, np.arange(len(columns["cell"])))
    )


def _measures(layout: Layout, name: str, terms: list[ModelTerm]) -> Columns:
    counts, includes = CONTENTS[name]
    measures = [m for m in layout.measures if MEASURES.get(m, Measure(m)).table == name]
    terms = [term for term in terms if measures and includes(term)]
    rows = layout.joined(terms)
    columns = {label: rows[label] for label in ("cell", "model", "term")}
    if name == "power":
        columns["measure"] = np.array([n for term in terms for n in term.rejection_names()], object)
    numbers = ["truth", *(each + end for each in measures for end in ("", "_mcse")), *counts]
    numbers += ["n_infinite"] if name not in RAW and rows["n_infinite"].any() else []
    return columns | {number: rows[number] for number in numbers}


def _convergence(layout: Layout, terms: list[ModelTerm]) -> Columns:
    # A model's own terms come before its tests in a cell, and share their counts.
    groups, models = (
        grouped(layout.columns["model"], layout.columns["cell"]),
        {t.model: 0 for t in terms},
    )
    rows = [at[0] for model in models for key, at in groups.items() if key[0] == model]
    names = ("cell", "model", "replications", "usable", "boundary", "not_converged", "failed")
    return {name: layout.columns[name][rows] for name in names}


def _differences(layout: Layout, terms: list[ModelTerm]) -> Columns:
    source, wanted = layout.differences, {(term.model, term.name) for term in terms}
    groups = grouped(source["model"], source["term"], source["versus"])
    rows = [row for key, at in groups.items() if key[:2] in wanted for row in at]
    return {name: values[rows] for name, values in source.items()}
