"""`poly(x, degree)` in a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.model.data import label
from simstudy.model.expression import Call, Expression
from simstudy.model.functions import check_arguments
from simstudy.numeric.arrays import Floats, Ints

MAX_DEGREE = 20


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
