"""How a summary's rows are laid out: by the factors' levels, and by model and term."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from simstudy.errors import unknown
from simstudy.numeric.arrays import Ints
from simstudy.report.rounding import MISSING, decimals_for, plain, to_decimals
from simstudy.report.words import level_text
from simstudy.store.reader import Store
from simstudy.summarize.measures import MEASURES
from simstudy.summarize.summary import Columns, Summary


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a summary, or of its differences. `rows["bias"]` is their part of a column."""

    columns: Columns
    at: Ints

    def __getitem__(self, column: str) -> NDArray:
        return self.columns[column][self.at]

    def __len__(self) -> int:
        return len(self.at)

    def where(self, which: Any) -> Self:
        return replace(self, at=self.at[which])

    def decimals(self, measure: str) -> list[int]:
        """How many of them each row merits."""
        trials = MEASURES[measure].trials if measure in MEASURES else ""
        counts = self[trials] if trials else 0
        return decimals_for(self[measure], self[f"{measure}_mcse"], counts).tolist()

    def texts(self, column: str, *, error: bool = True) -> list[str]:
        """A measure is rounded, and has its Monte Carlo error in parentheses."""
        values = self[column].tolist()
        if f"{column}_mcse" not in self.columns:
            return [*map(plain if column == "truth" else str, values)]
        errors = np.where(error, self[f"{column}_mcse"], np.nan).tolist()
        return [*map(to_decimals, values, errors, self.decimals(column))]

    def span(self, measure: str) -> str:
        """A measure's least and greatest value."""
        if np.isnan(values := self[measure]).all():
            return MISSING
        ends = self.where([np.nanargmin(values), np.nanargmax(values)])
        return " to ".join(dict.fromkeys(ends.texts(measure, error=False)))


@dataclass(frozen=True, eq=False)
class ModelTerm(Rows):
    """One model's term, in all the cells unless `where` has chosen some."""

    model: str
    name: str
    # For a test that counts a criterion's choices.
    criterion: str | None

    def __str__(self) -> str:
        return f"{self.name} ({self.model})"

    def gives(self, count: str, hint: str) -> bool:
        """Whether its fits give what this column counts; with none usable, if `hint` is known."""
        return bool(self[count].any() if self["usable"].any() else np.isfinite(self[hint]).any())

    @property
    def is_tested(self) -> bool:
        return self.gives("n_tests", "null")

    def rejection_names(self) -> list[str]:
        names = {} if self.criterion else {1: "Type I error", 0: "Power"}
        other = "Selection rate" if self.criterion else "Rejection rate"
        return [names.get(null, other) for null in self["null"].tolist()]


class Factor:
    """`codes` has its level in each cell."""

    def __init__(self, name: str, levels: list[Any], codes: Ints) -> None:
        self.name, self.levels, self.codes = name, levels, codes
        self.labels = [level_text(level) for level in levels]
        self.is_numeric = not isinstance(levels[0], bool | str)

    def column(self, rows: Rows) -> list[str]:
        """Its name, then its level in each row."""
        return [self.name, *(self.labels[code] for code in self.codes[rows["cell"]].tolist())]


class Layout(Summary):
    """A summary with what the tables, findings and plots need to know of its factors and terms."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.focus: Mapping[str, str] = self.study.get("focus") or {}
        stated = self.study["factors"]
        self.factors = list(map(Factor, stated, stated.values(), self.levels.T))
        self.varied = [factor for factor in self.factors if len(factor.levels) > 1]
        self.models = list(dict.fromkeys(self.columns["model"]))
        terms = [
            ModelTerm(self.columns, np.array(at), model, name, self.criteria[at[0]])
            for (model, name), at in grouped(self.columns["model"], self.columns["term"]).items()
        ]
        self.terms = sorted(terms, key=lambda term: self.models.index(term.model))
        self.term_names = list(dict.fromkeys(term.name for term in self.terms))

    @cached_property
    def sizes(self) -> list[Factor]:
        """The varied factors that set numbers of units, outermost first."""
        units = (self.study["condition"].get("data") or {}).get("units")
        counts = units.values() if isinstance(units, Mapping) else ()
        words = dict.fromkeys(word for count in counts for word in re.findall(r"\w+", str(count)))
        return [f for word in words for f in self.varied if f.name == word and f.is_numeric]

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
        if model not in (None, *self.models):
            raise unknown("model", model, self.models)
        found = [term for term in self.terms if model in (None, term.model)]
        if name is None:
            return found
        if named := [term for term in found if term.name.replace(" ", "") == name.replace(" ", "")]:
            return named
        raise unknown("term", name, dict.fromkeys(term.name for term in found))

    def joined(self, parts: Iterable[Rows]) -> Rows:
        return Rows(self.columns, np.concatenate([np.empty(0, int), *(part.at for part in parts)]))


def grouped(*columns: Iterable[Any]) -> dict[tuple, list[int]]:
    """The rows of each combination of values, in the order in which those first appear."""
    groups = defaultdict(list)
    for row, key in enumerate(zip(*columns, strict=True)):
        groups[key].append(row)
    return groups
