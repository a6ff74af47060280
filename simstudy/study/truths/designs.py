"""One model's design on sample data, described so that it can be compared with another's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.model.design import Design, Matrix, RandomTerm
from simstudy.model.expression import Call, Expression, Name, names_in
from simstudy.model.families import FAMILIES
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.numeric.arrays import Ints
from simstudy.study.truths.columns import Column

INTERCEPT = "Intercept"


def sources(expression: Expression, derived: Mapping[str, frozenset[str]]) -> frozenset[str]:
    """The draws and units that decide an expression."""
    names = names_in(expression, units=False)
    return frozenset().union(*(derived.get(name, {name}) for name in names))


@dataclass(frozen=True)
class SampleDesign:
    spec: ModelSpec
    design: Design
    # The places in this design of the rows that the other one has too.
    rows: Ints
    # The `sources` of each variable that draws nothing itself.
    derived: Mapping[str, frozenset[str]]

    @property
    def outcome(self) -> tuple[object, ...]:
        """Equal for models of one outcome on one scale."""
        assert self.spec.formula.outcome
        expression, categories = self.spec.formula.outcome.expression, self.design.categories
        if isinstance(expression, Call) and expression.function == "factor":
            expression = expression.arguments[0]
        if FAMILIES[self.spec.family].by_category:
            categories = (*categories[:1], *sorted(categories[1:]))
        return self.spec.family, expression, categories

    @property
    def residual_pattern(self) -> tuple[object, ...] | None:
        """Equal for residual structures whose correlations mean the same."""
        if not (residual := self.spec.residual):
            return None
        pattern = STRUCTURES[residual.structure].pattern
        return pattern, residual.subject, None if pattern == "exchangeable" else residual.time

    @property
    def pattern_parameters(self) -> tuple[str, ...]:
        """Those of the residual's structure, beside its variances."""
        return self.names(Kind.CORRELATION, RESIDUAL) + self.names(Kind.POSITIVE, RESIDUAL)

    def names(self, kind: Kind, group: str | None = None) -> tuple[str, ...]:
        parameters = self.design.parameters
        return tuple(p.name for p in parameters if p.kind == kind and group in (None, p.group))

    def columns(self, matrix: Matrix | None, *, constant: bool = False) -> list[Column]:
        """`constant` adds the intercept that a threshold or a variance stands for."""
        found = [Column(INTERCEPT, np.ones(len(self.rows)), {})] if constant else []
        if matrix:
            for name, values, parts in zip(matrix.names, matrix.values, matrix.parts, strict=True):
                variables = {variable: self._sources[variable] for variable, _ in parts}
                categorical = frozenset(variables.keys() & matrix.levels)
                found.append(Column(name, values[self.rows], variables, categorical))
        return found

    def offset(self) -> list[Column]:
        if self.design.offset is None:
            return []
        variables = {v.name: self._sources[v.name] for v in self.spec.formula.offsets}
        return [Column("offset()", self.design.offset[self.rows], variables)]

    def unit_sources(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(sources(Name(name), self.derived) for name in names))

    def group_sources(self, term: RandomTerm) -> frozenset[str]:
        return self.unit_sources(term.group.name.split(":"))

    def partition(self, term: RandomTerm) -> bytes:
        """Equal for groupings with the same units, whatever they are called."""
        sets = np.searchsorted(self.design.bounds, self.rows, side="right")
        units = term.group.codes[self.rows] * (len(self.design) + 1) + sets
        _, first, inverse = np.unique(units, return_index=True, return_inverse=True)
        return first[inverse].tobytes()

    @cached_property
    def _sources(self) -> dict[str, frozenset[str]]:
        return {v.name: sources(v.expression, self.derived) for v in self.spec.predictors}
