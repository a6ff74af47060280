"""The terms of a design: their names, their variables, and where they vary."""

from collections.abc import Collection

import numpy as np

from simstudy.errors import unknown
from simstudy.model.design import Design, Grouping, Matrix
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums


def named_matrices(design: Design) -> dict[str, Matrix]:
    """Each matrix that the design has, under what stands before its coefficients' names."""
    matrices = {
        "": design.location,
        "scale.": design.scale,
        "between.": design.between,
        "scale_between.": design.scale_between,
    }
    return {prefix: matrix for prefix, matrix in matrices.items() if matrix}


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
