"""A fitted model's location columns at new values of its predictors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.coding import part_values, stack_columns
from simstudy.model.data import Batch, Categorical, Column, as_categorical, label
from simstudy.model.design import Design
from simstudy.model.evaluate import Scope
from simstudy.model.expression import Call, Expression, Name, is_call, names_in
from simstudy.model.formula import squeeze
from simstudy.model.polynomial import Polynomial, poly_arguments, polynomial
from simstudy.model.spec import ModelSpec
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Floats


def location_columns(
    spec: ModelSpec, batch: Batch, design: Design, at: Mapping[str, Sequence[Any]]
) -> Floats:
    """The (columns, points) of one data set's design, at equally long lists of values.

    `at` names columns of the data, or variables of the formula such as `mean(x,per=id)`. A number
    that it leaves out stands at its mean, and a factor is averaged over its levels.
    """
    scope = _Points(Variables(spec, batch).scope, design, at)
    variables = {variable.name: variable.expression for variable in spec.formula.fixed.variables}
    given = {squeeze(name): _column(values) for name, values in at.items()}
    for name in at:
        if name not in batch.columns and squeeze(name) not in variables:
            raise unknown("variable", name, [*variables, *batch.columns])

    def values_of(name: str, level: str) -> np.ndarray:
        expression, levels = variables[name], design.location.levels.get(name)
        if levels and name not in given and not at.keys() & set(names_in(expression)):
            return np.array(1 / len(levels))
        values = given[name] if name in given else scope.variable(expression)
        if levels:
            assert not isinstance(values, Polynomial)
            values = as_categorical(values)
            for found in set(values.used_levels()) - set(levels):
                raise unknown(f"level of {name}", found, levels)
            values = values.relevel(levels)
        elif isinstance(values, Categorical):
            raise InputError(f"'{name}' is a number, not '{values.levels[0]}'")
        return part_values(values, level)

    return stack_columns(design.location.parts, values_of, scope.batch.n_rows)


def _column(values: Sequence[Any]) -> Column:
    if not any(isinstance(value, str) for value in values):
        return np.asarray(values, float)
    levels, codes = np.unique([label(value) for value in values], return_inverse=True)
    return Categorical(codes, tuple(levels.tolist()))


class _Points(Scope):
    """New points, at which whatever looks across rows takes its average in the fitted data."""

    def __init__(self, data: Scope, design: Design, at: Mapping[str, Sequence[Any]]) -> None:
        columns = {name: _column(values) for name, values in at.items()}
        for name, column in columns.items():
            if isinstance(known := data.batch.columns.get(name), Categorical):
                levels = dict.fromkeys([*known.levels, *as_categorical(column).levels])
                columns[name] = as_categorical(column).relevel(list(levels))
        super().__init__(Batch(np.array([0, max(map(len, at.values()), default=1)]), columns))
        self.data = data
        self.rows = design.kept

    def variable(self, expression: Expression) -> Values:
        if not is_call(expression, "poly"):
            return self.column(expression)
        source = poly_arguments(expression)[0]
        return Polynomial(
            polynomial(expression, self.numbers(source), self.data.numbers(source), np.nansum)
        )

    def value(self, expression: Expression) -> Any:
        names = names_in(expression)
        if isinstance(expression, Call):
            if expression.function == "scale":
                mean, sd = (Call(f, expression.arguments, expression.keywords) for f in _MOMENTS)
                return self.value(Call("/", (Call("-", (expression.arguments[0], mean)), sd)))
            labelled = any(isinstance(self.data.batch.columns[n], Categorical) for n in names)
            unstated = labelled and not self.batch.columns.keys() & set(names)
            if expression.function in (*_MOMENTS, "lag") or unstated:
                return self._average(expression)
        if isinstance(expression, Name) and expression.name not in self.batch.columns:
            return self._average(expression)
        return super().value(expression)

    def _average(self, expression: Expression) -> float:
        return float(np.mean(self.data.numbers(expression)[self.rows]))


_MOMENTS = ("mean", "sd")
