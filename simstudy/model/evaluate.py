"""Evaluates expressions: over the flat columns of a batch, or at once where they are constant."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.data import (
    Batch,
    Categorical,
    Column,
    Levels,
    as_categorical,
    is_missing,
    label,
    with_levels,
)
from simstudy.model.expression import (
    UNIT_KEYS,
    Call,
    Expression,
    Name,
    items_of,
    names_in,
    parse_expression,
)
from simstudy.model.functions import (
    ACROSS_ROWS,
    ELEMENTWISE,
    OPERATORS,
    check_arguments,
    unit_names,
)
from simstudy.model.grouping import previous_rows, unit_key, unit_sums
from simstudy.numeric.arrays import Bools, Floats, Ints

Value = float | str | Column


class Scope:
    """Evaluates in one batch.

    A `lag` that has no `per` is inside `subject`, and its `by` follows any stated `levels`.
    """

    def __init__(
        self, batch: Batch, subject: tuple[str, ...] | None = (), levels: Levels = ()
    ) -> None:
        self.levels = levels
        self.batch = batch
        self.subject = tuple(batch.units)[-2:-1] if batch.units else subject

    def column(self, expression: Expression) -> Column:
        """The value in every row."""
        return self.spread(self.value(expression))

    def numbers(self, expression: Expression) -> Floats:
        return _numeric(self.column(expression), expression)

    def spread(self, value: Value) -> Column:
        if isinstance(value, str):
            return Categorical(np.zeros(self.batch.n_rows, np.int64), (value,))
        return np.full(self.batch.n_rows, value) if isinstance(value, float) else value

    def value(self, expression: Expression) -> Value:
        """A column, or one value where all rows share it."""
        if isinstance(expression, Name):
            return self.batch.column(expression.name)
        if not isinstance(expression, Call):
            return expression
        with np.errstate(all="ignore"):
            result = self.call(expression)
        return result if isinstance(result, str | Categorical) or result.ndim else float(result)

    def call(self, call: Call) -> Any:
        if call.function == "list":
            raise InputError("a list is allowed only after `per=`, `weights=` or `levels=`")
        if call.function in ACROSS_ROWS:
            check_arguments(call, (1,), ACROSS_ROWS[call.function])
            return self._across_rows(call)
        if (function := OPERATORS.get(call.function)) is None:
            function, counts = ELEMENTWISE[call.function]
            check_arguments(call, counts, ())
        values = [self.value(argument) for argument in call.arguments]
        if any(isinstance(value, str | Categorical) for value in values):
            if call.function in ("==", "!="):
                return np.asarray(function(*_label_codes(call, values)))
            if call.function == "where":
                return self._choose_labels(call, *values)
        return np.asarray(function(*map(_numeric, values, call.arguments)))

    def absent(self, expression: Expression) -> Bools:
        """Where an input is missing, which excuses a value that is not a number."""
        if not isinstance(expression, Call) or expression.function in ("lag", "mean", "sd"):
            return is_missing(self.column(expression))
        absent = np.zeros(self.batch.n_rows, bool)
        for argument in expression.arguments:
            absent |= self.absent(argument)
        for name in unit_names(expression.keyword("per")):
            absent |= unit_key(self.batch, name) < 0
        return absent

    def _choose_labels(self, call: Call, condition: Value, chosen: Value, other: Value) -> Column:
        test = _numeric(self.spread(condition), call.arguments[0])
        first, second = as_categorical(self.spread(chosen)), as_categorical(self.spread(other))
        levels = first.levels
        if levels != second.levels:
            levels = tuple(sorted({*first.levels, *second.levels}))
        codes = np.where(test != 0, first.relevel(levels).codes, second.relevel(levels).codes)
        return Categorical(np.where(np.isnan(test), -1, codes), levels)

    def _across_rows(self, call: Call) -> Column:
        if call.function == "factor":
            return self._factor(call)
        if call.function == "lag":
            return self._lag(call)
        values, per = self.numbers(call.arguments[0]), unit_names(call.keyword("per"))
        count = unit_sums(self.batch, per, values * 0 + 1)
        mean = unit_sums(self.batch, per, values) / count
        if call.function == "mean":
            return mean
        sd = np.sqrt(unit_sums(self.batch, per, (values - mean) ** 2) / np.maximum(count - 1, 0))
        return sd if call.function == "sd" else (values - mean) / sd

    def _lag(self, call: Call) -> Column:
        per = unit_names(call.keyword("per")) or self.subject
        if per is None:
            raise InputError("the model has several grouping factors: write lag(y, per=id)")
        by = unit_names(call.keyword("by"))
        previous = self.batch.remember(
            ("previous", by, self.levels),
            per + by,
            lambda: previous_rows(self.batch, per, [self._ranks(name) for name in by]),
        )
        column = self.column(call.arguments[0])
        first = self.lag_start(call, column)
        if not isinstance(column, Categorical):
            start = np.nan if first is None else self.numbers(first)
            return np.where(previous < 0, start, column[previous])
        if first is not None and first not in column.levels:
            raise unknown("level", first, column.levels)
        code = -1 if first is None else column.levels.index(first)
        return Categorical(np.where(previous < 0, code, column.codes[previous]), column.levels)

    def _ranks(self, name: str) -> Ints:
        if levels := dict(self.levels).get(name):
            return with_levels(name, self.batch.column(name), levels).codes
        return unit_key(self.batch, name)

    def lag_start(self, call: Call, column: Column) -> Expression | None:
        """What stands in for the lag in a unit's first row."""
        return call.keyword("first")

    def _factor(self, call: Call) -> Categorical:
        argument, reference = call.arguments[0], call.keyword("ref")
        stated = self.batch.levels.get(argument.name) if isinstance(argument, Name) else None
        column = as_categorical(self.column(argument), stated)
        if (order := call.keyword("levels")) is not None:
            levels = list(dict.fromkeys(map(label, items_of(order))))
            if len(levels) < 2 or not all(isinstance(i, str | float) for i in items_of(order)):
                raise InputError('`levels=` takes numbers or labels, as in levels=["pre", "post"]')
            column = with_levels(", ".join(names_in(argument)), column, levels)
        if reference is None:
            return column
        if not isinstance(reference, str | float):
            raise InputError('`ref=` takes a number or a quoted label, as in ref="placebo"')
        level = label(reference)
        if level not in column.levels and self.batch.settles_levels:
            raise unknown("level", level, column.levels)
        return column.relevel(list(dict.fromkeys([level, *column.levels])))


def _numeric(value: Value, source: Expression) -> Any:
    if isinstance(value, str | Categorical):
        name = source.name if isinstance(source, Name) else source
        example = value if isinstance(value, str) else ", ".join(value.levels[:3])
        raise InputError(f"'{name}' holds text ({example}) where a number is needed")
    return value


def _label_codes(call: Call, values: list[Value]) -> list[Any]:
    """Numbers that are equal where two operands' labels are."""
    columns = [value for value in values if isinstance(value, Categorical)]
    labels = [label(value) for value in values if isinstance(value, str | float)]
    if len(labels) == 2:
        return [0.0, float(labels[0] != labels[1])]
    if len(columns) + len(labels) < 2:
        raise InputError(f"{' and '.join(names_in(call))}: numbers cannot be compared with text")
    levels = list(dict.fromkeys(level for column in columns for level in column.levels))
    if labels and labels[0] not in levels:
        raise unknown("level", labels[0], levels)
    codes = [column.relevel(levels).codes for column in columns]
    return [*(np.where(code < 0, np.nan, code) for code in codes), *map(levels.index, labels)]


def constant(source: object, factors: Mapping[str, object]) -> float:
    """The value of a number, or of an expression of factors."""
    expression = parse_expression(source, ELEMENTWISE)
    for name in names_in(expression):
        if name not in factors:
            raise unknown("factor", name, factors)
    result = substitute(expression, factors)
    if not isinstance(result, float) or not np.isfinite(result):
        raise InputError(f"'{source}' is {result!r}, not a finite number")
    return result


def substitute(expression: Expression, values: Mapping[str, object]) -> Expression:
    """Put values in place of names, and work out what no longer depends on the data."""
    if isinstance(expression, Name) and expression.name in values:
        return _literal(expression.name, values[expression.name])
    if not isinstance(expression, Call):
        return expression
    function = expression.function
    arguments = tuple(substitute(argument, values) for argument in expression.arguments)
    keywords = tuple(
        (key, item if key in UNIT_KEYS else substitute(item, values))
        for key, item in expression.keywords
    )
    call = Call(function, arguments, keywords)
    known = [isinstance(argument, float | str) for argument in arguments]
    if function == "where" and len(known) == 3 and isinstance(arguments[0], float):
        return arguments[1] if arguments[0] else arguments[2]
    if all(known) and (function in OPERATORS or function in ELEMENTWISE):
        value = Scope(Batch(np.array([0, 1]), {})).value(call)
        return value + 0.0 if isinstance(value, float) else call
    return call


def _literal(name: str, value: object) -> Expression:
    if isinstance(value, list | tuple):
        return Call("list", tuple(_literal(name, item) for item in value))
    if isinstance(value, int | float | np.number):
        return float(value) + 0.0
    if not isinstance(value, str):
        raise InputError(f"the factor '{name}' is {value!r}, which an expression cannot use")
    return value
