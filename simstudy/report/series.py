"""A summary seen as series: one model's term over the cells, the most telling first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simstudy.errors import unknown
from simstudy.numeric.arrays import Ints
from simstudy.report.words import level_text
from simstudy.study.condition.scalars import Level
from simstudy.summarize.entries import selections
from simstudy.summarize.summary import Summary


@dataclass(frozen=True)
class Series:
    """`series["bias"]` is that column of the summary, for this series' rows."""

    summary: Summary
    model: str
    term: str
    rows: Ints
    # The criterion, for a test that counts its choices.
    criterion: str | None

    def __getitem__(self, column: str) -> NDArray:
        return self.summary.rows[column][self.rows]

    def __str__(self) -> str:
        return f"{self.term} ({self.model})"

    @cached_property
    def levels(self) -> Ints:
        return self.summary.levels[self["cell"]]

    def gives(self, count: str, hint: str) -> bool:
        """Whether fits give this thing; where none is usable, whether `hint` is known."""
        if self["usable"].any():
            return bool(self[count].any())
        return not np.isnan(self[hint]).all()

    @property
    def tested(self) -> bool:
        return self.gives("n_tests", "null")

    def moves(self, column: str) -> list[int]:
        """The factors whose level alone changes this column."""
        values = np.nan_to_num(self[column], nan=np.inf)
        if (values == values[0]).all():
            return []
        found = []
        for factor in range(self.levels.shape[1]):
            order = np.lexsort([values, *np.delete(self.levels, factor, axis=1).T])
            others, ordered = np.delete(self.levels[order], factor, axis=1), values[order]
            if ((others[1:] == others[:-1]).all(axis=1) & (ordered[1:] != ordered[:-1])).any():
                found.append(factor)
        return found


class Layout:
    """What the tables, findings and plots need to know of a study's factors and terms."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.study = summary, summary.study
        self.factors: list[str] = list(self.study["factors"])
        self.levels: list[list[Level]] = list(self.study["factors"].values())
        self.labels = [[level_text(level) for level in levels] for levels in self.levels]
        self.varied = [factor for factor, levels in enumerate(self.levels) if len(levels) > 1]
        self.focus: Mapping[str, str] = self.study.get("focus") or {}
        rows = defaultdict(list)
        for row, key in enumerate(zip(summary.rows["model"], summary.rows["term"], strict=True)):
            rows[key].append(row)
        self.models = list(dict.fromkeys(model for model, _ in rows))
        criteria = selections(self.study)
        self.series = [
            Series(
                summary, model, term, np.array(rows[model, term]), criteria.get(term.split("[")[0])
            )
            for model, term in sorted(rows, key=lambda key: self.models.index(key[0]))
        ]

    def is_numeric(self, factor: int) -> bool:
        return not isinstance(self.levels[factor][0], bool | str)

    @cached_property
    def sizes(self) -> list[int]:
        """The varied factors that set numbers of units, outermost first."""
        units = (self.study["condition"].get("data") or {}).get("units")
        counts = units.values() if isinstance(units, Mapping) else ()
        words = dict.fromkeys(word for count in counts for word in re.findall(r"\w+", str(count)))
        numeric = {self.factors[f]: f for f in self.varied if self.is_numeric(f)}
        return [numeric[word] for word in words if word in numeric]

    @cached_property
    def by_interest(self) -> list[Series]:
        """First the stated focus, then tests whose truth the study varies."""

        def interest(series: Series) -> tuple[bool, ...]:
            null, truth = series["null"], series["truth"]
            return (
                series.term == self.focus.get("term"),
                series.tested,
                "Intercept" not in series.term,
                bool((null == 0).any() and (null == 1).any()),
                len(np.unique(truth)) > 1,
                not series.criterion,
                not np.isnan(truth).all(),
                bool((null == 0).any()),
            )

        return sorted(self.series, key=interest, reverse=True)

    @cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(series.term for series in self.series))

    def select(self, term: str | None = None, model: str | None = None) -> list[Series]:
        if model is not None and model not in self.models:
            raise unknown("model", model, self.models)
        found = [series for series in self.series if model in (None, series.model)]
        if term is None:
            return found
        wanted = term.replace(" ", "")
        if matching := [series for series in found if series.term.replace(" ", "") == wanted]:
            return matching
        raise unknown("term", term, dict.fromkeys(series.term for series in found))

    def describe(self, levels: Ints, factors: Iterable[int] | None = None) -> str:
        """A cell in words, by the factors that vary."""
        chosen = self.varied if factors is None else factors
        return ", ".join(f"{self.factors[f]} = {self.labels[f][levels[f]]}" for f in chosen)
