"""How the terms of a design lie among its units, in each data set."""

from collections.abc import Sequence

import numpy as np

from simstudy.errors import unknown
from simstudy.model.design import Grouping, Matrix
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums


def term_variables(matrix: Matrix, columns: Sequence[int]) -> set[str]:
    return {variable for variable, _ in matrix.parts[columns[0]]}


def match_term(name: str, terms: Sequence[str]) -> str:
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


def inside(inner: Grouping, outer: Grouping, bounds: Ints) -> Bools:
    """Whether each inner unit lies in a single outer one: (sets,)."""
    return ~varies_within(outer.codes, inner, bounds)
