"""The operators and functions that expressions may call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.model.data import label
from simstudy.model.expression import Call, Expression, Name, items_of
from simstudy.numeric.arrays import Floats, Ints

MAX_DEGREE = 20


def _truth_value(result: Any, *operands: Any) -> Any:
    """True and false are 1 and 0, and are missing where an operand is."""
    result = np.asarray(result, float)
    for operand in operands:
        if np.any(missing := np.isnan(operand)):
            result = np.where(missing, np.nan, result)
    return result


def _compare(compare: Callable[..., Any], left: Any, right: Any) -> Any:
    return _truth_value(compare(left, right), left, right)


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


_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_compare, compare) for symbol, compare in _COMPARISONS.items()},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "^": lambda base, power: np.asarray(base) ** power,
    "negative": np.negative,
    "not": _negation,
    "and": _both,
    "or": lambda left, right: _negation(_both(_negation(left), _negation(right))),
}
_SIMPLE = ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceil", "sin", "cos"]
# Each has its function and the numbers of arguments that it takes.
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
    "factor": ("ref", "levels"),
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
    items = () if per is None else items_of(per)
    if not all(isinstance(item, Name | str) for item in items):
        raise InputError("`per=` and `by=` take a name, or a list of names")
    return tuple(getattr(item, "name", str(item)) for item in items)


@dataclass(frozen=True)
class Polynomial:
    """The columns of `poly`: (degree, rows)."""

    columns: Floats

    def take(self, rows: Ints) -> "Polynomial":
        return Polynomial(self.columns.take(rows, axis=1))


def poly_arguments(call: Call) -> tuple[Expression, int, bool]:
    check_arguments(call, (1, 2), ("degree", "raw"))
    degree = call.arguments[1] if len(call.arguments) == 2 else call.keyword("degree")
    if not isinstance(degree, float) or degree not in range(1, MAX_DEGREE + 1):
        raise InputError(f"poly() needs a degree from 1 to {MAX_DEGREE}, not {label(degree)}")
    if call.keyword("raw") not in (None, 0.0, 1.0):
        raise InputError("poly() takes raw=TRUE or raw=FALSE")
    return call.arguments[0], int(degree), bool(call.keyword("raw"))


def polynomial(call: Call, at: Floats, data: Floats, total: Callable[[Floats], Any]) -> Floats:
    """R's `poly`: the polynomials that are orthonormal over `data`, evaluated `at` some points.

    `total` sums over a data set, skipping what is missing.
    """
    _, degree, raw = poly_arguments(call)
    if raw:
        return np.stack([at**power for power in range(1, degree + 1)])
    columns = np.empty((degree, len(at)))
    with np.errstate(all="ignore"):
        count = total(data * 0 + 1)
        centre, norm = total(data) / count, np.array(0.0)
        points = (data - centre, at - centre)
        older, newer = [0.0, 0.0], [x * 0 + 1 / np.sqrt(count) for x in points]
        for column in columns:
            shift = total(points[0] * newer[0] ** 2)
            grown = [
                (x - shift) * p - norm * q for x, p, q in zip(points, newer, older, strict=True)
            ]
            norm, size = (np.sqrt(total(part**2)) for part in (grown[0], points[0] * newer[0]))
            norm = np.where(norm > 1e-10 * size, norm, np.nan)
            older, newer = newer, [part / norm for part in grown]
            column[:] = newer[1]
    return columns
