"""The terms of a design: their names, their variables, and where they vary."""

from collections.abc import Collection

import numpy as np

from simstudy.errors import unknown
from simstudy.model.design import Design, Grouping, Matrix
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.model.parameters import Kind
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums

# The matrices of a design, and what stands before the names of their coefficients.
PREFIXES = {
    "location": "",
    "scale": "scale.",
    "between": "between.",
    "scale_between": "scale_between.",
}


def with_intercept(design: Design, key: str = "location") -> Matrix:
    """One of the matrices, with the intercept for which thresholds or a variance may stand."""
    matrix: Matrix | None = getattr(design, key)
    has_thresholds = any(parameter.kind == Kind.THRESHOLD for parameter in design.parameters)
    if matrix and "between" not in key and not has_thresholds:
        return matrix
    matrix = matrix or Matrix((), np.empty((0, design.bounds[-1])), {})
    terms = {name: tuple(j + 1 for j in columns) for name, columns in matrix.terms.items()}
    names, values = ("Intercept", *matrix.names), np.insert(matrix.values, 0, 1, axis=0)
    return Matrix(names, values, {"Intercept": (0,)} | terms, ((), *matrix.parts), matrix.levels)


def term_variables(matrix: Matrix, term: str) -> set[str]:
    return {variable for variable, _ in matrix.parts[matrix.terms[term][0]]}


def match_term(name: str, terms: Collection[str]) -> str:
    """The term that `name` spells, with or without `factor()`."""
    plain = {term.replace("factor(", "").replace(")", ""): term for term in terms}
    if found := find_name(name, terms) or plain.get(find_name(name, plain) or ""):
        return found
    raise unknown("term", name, terms)


def varies_within(values: Floats | Ints, group: Grouping, bounds: Ints) -> Bools:
    """Whether each of the columns (k, rows) changes inside any unit: (sets, k)."""
    codes = batch_codes(group, bounds)
    first = first_rows(codes, int(group.counts.sum()))[codes]
    return block_sums((values != values[..., first]).astype(np.float64), bounds) > 0
