"""Puts factors into expressions, and works out the parts that do not depend on data."""

from collections.abc import Mapping

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.data import Batch
from simstudy.model.evaluate import Scope
from simstudy.model.expression import UNIT_KEYS, Call, Expression, Name, names_in, parse_expression
from simstudy.model.functions import ELEMENTWISE, OPERATORS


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
