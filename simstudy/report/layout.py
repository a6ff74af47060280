"""How a summary's rows are laid out: by the factors' levels, and by model and term."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.errors import unknown
from simstudy.numeric.arrays import Ints
from simstudy.report import rounding
from simstudy.report.words import level_text
from simstudy.summarize.measures import MEASURES
from simstudy.summarize.summary import Columns, Summary


class Factor:
    def __init__(self, name: str, levels: list[Any], codes: Ints) -> None:
        self.name, self.levels = name, levels
        self.labels = [level_text(level) for level in levels]
        self.is_numeric = not isinstance(levels[0], bool | str)
        # Its level in each row of the summary.
        self.codes = codes

    def label(self, row: int) -> str:
        return self.labels[self.codes[row]]


@dataclass(frozen=True, eq=False)
class ModelTerm:
    """One model's term in all the cells. `term["bias"]` is that column for its rows."""

    model: str
    name: str
    rows: Ints
    columns: Columns
    # For a test that counts a criterion's choices.
    criterion: str | None

    def __getitem__(self, column: str) -> NDArray:
        return self.columns[column][self.rows]

    def __str__(self) -> str:
        return f"{self.name} ({self.model})"

    def gives(self, count: str, hint: str) -> bool:
        """Whether its fits give what this column counts; with none usable, if `hint` is known."""
        return bool(self[count].any() if self["usable"].any() else np.isfinite(self[hint]).any())

    @cached_property
    def is_tested(self) -> bool:
        return self.gives("n_tests", "null")

    def rejection_name(self, null: float) -> str:
        if self.criterion:
            return "Selection rate"
        return "Type I error" if null == 1 else "Power" if null == 0 else "Rejection rate"


class Layout:
    """What the tables, findings and plots need to know of a study's factors and terms."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.study, self.columns = summary, summary.study, summary.rows
        self.focus: Mapping[str, str] = self.study.get("focus") or {}
        codes = summary.levels[self.columns["cell"]].T
        self.factors = [
            Factor(name, levels, column)
            for (name, levels), column in zip(self.study["factors"].items(), codes, strict=True)
        ]
        self.varied = [factor for factor in self.factors if len(factor.levels) > 1]
        rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, model in enumerate(self.columns["model"]):
            rows[model][self.columns["term"][row]].append(row)
        self.models, criteria = list(rows), summary.criteria
        self.terms = [
            ModelTerm(model, name, np.array(at), self.columns, criteria.get(name.split("[")[0]))
            for model in rows
            for name, at in rows[model].items()
        ]
        self.term_names = list(dict.fromkeys(term.name for term in self.terms))
        self._decimals = cache(partial(decimals, self.columns))

    @cached_property
    def sizes(self) -> list[Factor]:
        """The varied factors that set numbers of units, outermost first."""
        units = (self.study["condition"].get("data") or {}).get("units")
        counts = units.values() if isinstance(units, Mapping) else ()
        words = dict.fromkeys(word for count in counts for word in re.findall(r"\w+", str(count)))
        numeric = {factor.name: factor for factor in self.varied if factor.is_numeric}
        return [numeric[word] for word in words if word in numeric]

    @cached_property
    def by_interest(self) -> list[ModelTerm]:
        """First the stated focus, then tests whose truth the study varies."""

        def interest(term: ModelTerm) -> tuple[bool, ...]:
            nulls, truths = set(term["null"].tolist()), term["truth"]
            return (
                term.name == self.focus.get("term"),
                term.is_tested,
                "Intercept" not in term.name,
                {0, 1} <= nulls,
                len(np.unique(truths)) > 1,
                not term.criterion,
                not np.isnan(truths).all(),
                0 in nulls,
            )

        return sorted(self.terms, key=interest, reverse=True)

    def select(self, name: str | None = None, model: str | None = None) -> list[ModelTerm]:
        if model is not None and model not in self.models:
            raise unknown("model", model, self.models)
        found = [term for term in self.terms if model in (None, term.model)]
        if name is None:
            return found
        wanted = name.replace(" ", "")
        if matching := [term for term in found if term.name.replace(" ", "") == wanted]:
            return matching
        raise unknown("term", name, dict.fromkeys(term.name for term in found))

    def text(self, measure: str, row: int, *, error: bool = True) -> str:
        """A measure in one row, rounded, with its Monte Carlo error in parentheses."""
        mcse = self.columns[f"{measure}_mcse"][row] if error else np.nan
        return rounding.to_decimals(self.columns[measure][row], mcse, self._decimals(measure)[row])

    def listing(self, factors: list[Factor], rows: Ints, measure: str) -> list[list[str]]:
        """For each row, its levels of these factors and then the measure."""
        return [[*(f.label(row) for f in factors), self.text(measure, row)] for row in rows]

    def span(self, measure: str, rows: Ints) -> str:
        """A measure's least and greatest value in these rows."""
        values = self.columns[measure]
        rows = rows[~np.isnan(values[rows])]
        ends = rows[[values[rows].argmin(), values[rows].argmax()]] if len(rows) else ()
        texts = dict.fromkeys(self.text(measure, row, error=False) for row in ends)
        return " to ".join(texts) or rounding.MISSING


def decimals(columns: Columns, measure: str) -> list[int]:
    """How many decimals of a measure each row merits."""
    counts = columns.get(MEASURES[measure].trials, 0) if measure in MEASURES else 0
    return rounding.decimals_for(columns[measure], columns[f"{measure}_mcse"], counts).tolist()
