"""One model's design on chosen rows of trial data, in the form that `matching` compares."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.model.design import Design, Matrix, RandomTerm, shared_rows
from simstudy.model.expression import Expression, Name, names_in
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Ints
from simstudy.study.truths.columns import Column

INTERCEPT = "Intercept"


def sources(expression: Expression, derived: Mapping[str, frozenset[str]]) -> frozenset[str]:
    """The draws and units that decide an expression. `derived` gives those of fixed functions."""
    names = names_in(expression, units=False)
    return frozenset().union(*(derived.get(name, {name}) for name in names))


@dataclass(frozen=True)
class Layout:
    spec: ModelSpec
    design: Design
    # Places in the design.
    rows: Ints
    derived: Mapping[str, frozenset[str]]

    @cached_property
    def variables(self) -> dict[str, frozenset[str]]:
        return {v.name: sources(v.expression, self.derived) for v in self.spec.predictors}

    def columns(self, matrix: Matrix | None, *, constant: bool = False) -> list[Column]:
        """`constant` adds the intercept that a threshold or a variance stands for."""
        found = [Column(INTERCEPT, np.ones(len(self.rows)), {})] if constant else []
        if matrix:
            for name, values, parts in zip(matrix.names, matrix.values, matrix.parts, strict=True):
                variables = {variable: self.variables[variable] for variable, _ in parts}
                categorical = frozenset(variables.keys() & matrix.levels)
                found.append(Column(name, values[self.rows], variables, categorical))
        return found

    def offset(self) -> list[Column]:
        if self.design.offset is None:
            return []
        variables = {v.name: self.variables[v.name] for v in self.spec.formula.offsets}
        return [Column("offset()", self.design.offset[self.rows], variables)]

    def unit_sources(self, names: tuple[str, ...] | list[str]) -> frozenset[str]:
        return frozenset().union(*(sources(Name(name), self.derived) for name in names))

    def group_sources(self, term: RandomTerm) -> frozenset[str]:
        return self.unit_sources(term.group.name.split(":"))

    def partition(self, term: RandomTerm) -> bytes:
        """Equal for groupings with the same units, whatever they are called."""
        sets = np.searchsorted(self.design.bounds, self.rows, side="right")
        units = term.group.codes[self.rows] * (len(self.design) + 1) + sets
        _, first, inverse = np.unique(units, return_index=True, return_inverse=True)
        return first[inverse].tobytes()


def on_shared_rows(
    derived: Mapping[str, frozenset[str]], *models: tuple[ModelSpec, Design]
) -> list[Layout]:
    """Two models on the rows of one batch that both keep, in the same order."""
    places = shared_rows(*(design for _, design in models))
    return [Layout(*model, rows, derived) for model, rows in zip(models, places, strict=True)]
