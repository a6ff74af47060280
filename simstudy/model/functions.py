"""The operators and functions that expressions may call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.expression import Call, Expression, Name, is_call


def _truth_value(result: Any, *operands: Any) -> Any:
    """True and false are 1 and 0, and are missing where an operand is."""
    result = np.asarray(result, float)
    for operand in operands:
        if np.any(missing := np.isnan(operand)):
            result = np.where(missing, np.nan, result)
    return result


def _comparison(compare: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda left, right: _truth_value(compare(left, right), left, right)


def _both(left: Any, right: Any) -> Any:
    return np.where((left == 0) | (right == 0), 0.0, _truth_value(True, left, right))


def _negation(value: Any) -> Any:
    return _truth_value(value == 0, value)


def _where(condition: Any, chosen: Any, other: Any) -> Any:
    return _truth_value(np.where(condition != 0, chosen, other), condition)


def expit(value: Any) -> Any:
    return 1 / (1 + np.exp(-value))


def _round(value: Any, digits: Any = 0.0) -> Any:
    return np.rint(value * 10.0**digits) / 10.0**digits


# Each has its function and the numbers of arguments that it takes.
OPERATORS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    "+": (np.add, (2,)),
    "-": (np.subtract, (2,)),
    "*": (np.multiply, (2,)),
    "/": (np.divide, (2,)),
    "//": (np.floor_divide, (2,)),
    "%": (np.mod, (2,)),
    "^": (lambda base, power: np.asarray(base) ** power, (2,)),
    "negative": (np.negative, (1,)),
    "==": (_comparison(np.equal), (2,)),
    "!=": (_comparison(np.not_equal), (2,)),
    "<": (_comparison(np.less), (2,)),
    "<=": (_comparison(np.less_equal), (2,)),
    ">": (_comparison(np.greater), (2,)),
    ">=": (_comparison(np.greater_equal), (2,)),
    "not": (_negation, (1,)),
    "and": (_both, (2,)),
    "or": (lambda left, right: _negation(_both(_negation(left), _negation(right))), (2,)),
}
_SIMPLE = ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceil", "sin", "cos"]
ELEMENTWISE: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{name: (getattr(np, name), (1,)) for name in _SIMPLE},
    "expit": (expit, (1,)),
    "logit": (lambda value: np.log(value) - np.log1p(-value), (1,)),
    "where": (_where, (3,)),
    "minimum": (np.minimum, (2,)),
    "maximum": (np.maximum, (2,)),
    "round": (_round, (1, 2)),
    "I": (lambda value: value, (1,)),
}
# Functions of one argument that look at other rows, with their keywords.
ACROSS_ROWS = {
    "mean": ("per",),
    "sd": ("per",),
    "scale": ("per",),
    "lag": ("per", "by", "first"),
    "factor": ("ref",),
}
FUNCTIONS = (*ELEMENTWISE, *ACROSS_ROWS)


def check_arguments(call: Call, counts: tuple[int, ...], keywords: tuple[str, ...]) -> None:
    if len(call.arguments) not in counts:
        wanted = " or ".join(map(str, counts))
        raise InputError(f"{call.function}() takes {wanted} argument(s), not {len(call.arguments)}")
    for key, _ in call.keywords:
        if key not in keywords:
            raise unknown(f"argument of {call.function}()", key, keywords)


def unit_names(per: Expression | None) -> tuple[str, ...]:
    """The columns that `per=id` or `per=[school, class]` names."""
    items = per.arguments if is_call(per, "list") else [per]
    if per is not None and not all(isinstance(item, Name | str) for item in items):
        raise InputError("`per=` and `by=` take a name, or a list of names")
    return () if per is None else tuple(getattr(item, "name", str(item)) for item in items)
