"""A fitted model's columns at new values of its predictors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.coding import part_values, stack_columns
from simstudy.model.data import Batch, Categorical, Column, label, with_levels
from simstudy.model.design import Design, Matrix
from simstudy.model.evaluate import Scope
from simstudy.model.expression import Call, Expression, Name, is_call, names_in
from simstudy.model.formula import squeeze
from simstudy.model.functions import Polynomial, poly_arguments, polynomial
from simstudy.model.spec import ModelSpec
from simstudy.model.variables import Variables
from simstudy.numeric.arrays import Floats

_MOMENTS = ("mean", "sd")


class Points(Scope):
    """New points for one data set's design, from equally long lists of values.

    `at` names columns of the data, or variables of the formula such as `mean(x,per=id)`. A number
    that it leaves out stands at its mean, and a factor is averaged over its levels.
    """

    def __init__(
        self, spec: ModelSpec, batch: Batch, design: Design, at: Mapping[str, Sequence[Any]]
    ) -> None:
        self.formula, self.data, self.rows = spec.formula, Variables(spec, batch).scope, design.kept
        # Where a name is a number and also a structure's factor, the fixed part's number serves.
        variables = (v for v in reversed(spec.formula.predictors) if not v.calls("offset"))
        self.variables = {variable.name: variable.expression for variable in variables}
        for name in at:
            if name not in batch.columns and squeeze(name) not in self.variables:
                raise unknown("variable", name, {**self.variables, **batch.columns})
        columns = {name: _column(values, batch.columns.get(name)) for name, values in at.items()}
        super().__init__(Batch(np.array([0, max(map(len, at.values()), default=1)]), columns))
        self.given = {squeeze(name): column for name, column in columns.items()}

    def columns(self, matrix: Matrix) -> Floats:
        """Of the location or of a random term: (columns, points)."""
        return stack_columns(matrix.parts, partial(self._part, matrix), self.batch.n_rows)

    def offset(self) -> Floats:
        """An offset is 0, for one unit of exposure, unless the points give its variables."""
        total = np.zeros(self.batch.n_rows)
        for offset in self.formula.offsets:
            if is_call(call := offset.expression, "offset") and self._states(call):
                total += self.numbers(call.arguments[0])
        return total

    def value(self, expression: Expression) -> Any:
        """Whatever looks across rows takes its average in the fitted data."""
        if is_call(expression, "scale"):
            mean, sd = (Call(f, expression.arguments, expression.keywords) for f in _MOMENTS)
            return self.value(Call("/", (Call("-", (expression.arguments[0], mean)), sd)))
        sources = (self.data.batch.columns[name] for name in names_in(expression))
        is_whole = isinstance(expression, Name) or any(isinstance(c, Categorical) for c in sources)
        if is_call(expression, *_MOMENTS, "lag") or (is_whole and not self._states(expression)):
            return float(np.mean(self.data.numbers(expression)[self.rows]))
        return super().value(expression)

    def _states(self, expression: Expression) -> bool:
        return any(name in self.batch.columns for name in names_in(expression))

    def _part(self, matrix: Matrix, name: str, level: str) -> np.ndarray:
        expression, levels = self.variables[name], matrix.levels.get(name)
        if levels and name not in self.given and not self._states(expression):
            return np.array(1 / len(levels))
        if is_call(expression, "poly"):
            source = poly_arguments(expression)[0]
            found = polynomial(
                expression, self.numbers(source), self.data.numbers(source), np.nansum
            )
            return part_values(Polynomial(found), level)
        values = self.given[name] if name in self.given else self.column(expression)
        if levels:
            return part_values(with_levels(name, values, levels), level)
        if isinstance(values, Categorical):
            raise InputError(f"'{name}' is a number, not '{values.used_levels()[0]}'")
        return values


def _column(values: Sequence[Any], known: Column | None) -> Column:
    """Labels keep the levels that the data have, so that they can be compared with any of them."""
    levels = known.levels if isinstance(known, Categorical) else ()
    if not levels and not any(isinstance(value, str) for value in values):
        return np.asarray(values, float)
    levels = tuple(dict.fromkeys([*levels, *map(label, values)]))
    return Categorical(np.array([levels.index(label(value)) for value in values]), levels)
