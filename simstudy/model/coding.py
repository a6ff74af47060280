"""Turns terms into design columns, with R's treatment coding.

A column is a product of parts. Fitting, drawing and prediction all make theirs by `multiply`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.model.data import Categorical
from simstudy.model.design import Matrix
from simstudy.model.formula import Term, Terms, Variable, squeeze
from simstudy.model.functions import Polynomial
from simstudy.model.variables import Values
from simstudy.numeric.arrays import Floats

MAX_COLUMNS = 5_000
MAX_NUMBERS = 500_000_000

# A variable with one of its levels or polynomial degrees, or with "" where it is a plain number.
Part = tuple[str, str]
PartValues = Callable[[str, str], np.ndarray]


class _Levels(NamedTuple):
    """All that the coding needs to know of a variable: the second halves of its parts."""

    labels: tuple[str, ...]
    is_factor: bool = False


def code_terms(
    terms: Terms,
    values: Mapping[Variable, Values],
    n_rows: int,
    hide_intercept: bool = False,
    known: Matrix | None = None,
    stacked: Floats | None = None,
) -> Matrix:
    """The design columns. A hidden intercept shapes the coding, but has no column.

    Columns that are the first of `known`, or of a batch's `stacked`, share its memory.
    """
    by_name = {variable.name: values[variable] for variable in terms.variables}
    coded = _empty_matrix(terms, tuple(map(_levels, by_name.values())), hide_intercept)
    size = len(coded.parts)
    if known and known.parts[:size] == coded.parts:
        return replace(coded, values=known.values[:size])
    if (
        stacked is not None
        and coded.parts == ((), *(((name, ""),) for name in by_name))
        and sum(map(np.may_share_memory, stacked[1:], by_name.values())) == len(by_name)
    ):
        return replace(coded, values=stacked[:size, :n_rows])
    _check_size(size, n_rows)
    columns = stack_columns(
        coded.parts, lambda name, level: part_values(by_name[name], level), n_rows
    )
    return replace(coded, values=columns)


def stack_columns(columns: Sequence[Sequence[Part]], values_of: PartValues, n_rows: int) -> Floats:
    matrix = np.empty((len(columns), n_rows))
    for index, parts in enumerate(columns):
        matrix[index] = multiply(parts, values_of) if parts else 1.0
    return matrix


def multiply(parts: Sequence[Part], values_of: PartValues) -> np.ndarray:
    return reduce(np.multiply, (values_of(*part) for part in parts))


def part_values(values: Values, level: str) -> np.ndarray:
    if isinstance(values, Categorical):
        return values.codes == values.levels.index(level)
    return values.columns[int(level) - 1] if isinstance(values, Polynomial) else values


def _levels(values: Values) -> _Levels:
    if isinstance(values, Categorical):
        return _Levels(values.levels, is_factor=True)
    if isinstance(values, Polynomial):
        return _Levels(tuple(str(degree + 1) for degree in range(len(values.columns))))
    return _Levels(("",))


@lru_cache(maxsize=256)
def _empty_matrix(terms: Terms, each: tuple[_Levels, ...], hide_intercept: bool) -> Matrix:
    """The matrix without its values, which is the same for every batch."""
    levels = dict(zip(terms.variables, each, strict=True))
    columns: list[tuple[Part, ...]] = [()] if terms.intercept and not hide_intercept else []
    places: dict[str, tuple[int, ...]] = {"Intercept": (0,)} if columns else {}
    for term, coded in _code(terms.terms, levels, terms.intercept or hide_intercept):
        start = len(columns)
        columns += coded
        places[":".join(variable.name for variable in term)] = tuple(range(start, len(columns)))
        _check_size(len(columns))
    names = tuple(":".join(map(_part_name, parts)) or "Intercept" for parts in columns)
    factors = {variable.name: own.labels for variable, own in levels.items() if own.is_factor}
    return Matrix(names, np.empty(0), places, tuple(columns), factors)


def _code(
    terms: Sequence[Term], levels: Mapping[Variable, _Levels], intercept: bool
) -> list[tuple[Term, list[tuple[Part, ...]]]]:
    """A factor loses its reference level where the rest of its term is already in the model."""
    coded = []
    earlier: list[set[Variable]] = []
    spanned = intercept
    for term in terms:
        factors = {variable for variable in term if levels[variable].is_factor}
        options, whole = [], set()
        for variable in term:
            rest = set(term) - {variable}
            if variable in factors and (
                not spanned or (rest and not any(rest <= t for t in earlier))
            ):
                whole.add(variable)
                spanned = True
            options.append(_parts(variable, levels[variable], variable in whole))
        _check_size(math.prod(map(len, options)))
        columns = [parts[::-1] for parts in product(*options[::-1])]
        numbers = set(term) - factors
        if factors and whole == factors and (numbers in earlier if numbers else intercept):
            # The cells of `a:b` add up to a column that is there already; R drops the last too.
            columns.pop()
        intercept = intercept or whole == set(term)
        coded.append((term, columns))
        earlier.append(set(term))
    return coded


def _parts(variable: Variable, levels: _Levels, whole: bool) -> list[Part]:
    labels, is_factor = levels
    if is_factor and len(labels) < 2:
        found = f"only the level '{labels[0]}'" if labels else "no values"
        raise InputError(f"'{variable.name}' has {found}: a categorical predictor needs two")
    return [(variable.name, label) for label in (labels[1:] if is_factor and not whole else labels)]


def _part_name(part: Part) -> str:
    return f"{part[0]}[{squeeze(part[1])}]" if part[1] else part[0]


def _check_size(n_columns: int, n_rows: int = 0) -> None:
    if n_columns > MAX_COLUMNS or n_columns * n_rows > MAX_NUMBERS:
        rows = f" of {n_rows:,} rows" if n_rows else ""
        raise InputError(
            f"the terms need {n_columns:,} columns{rows}, over the limit of "
            f"{MAX_COLUMNS:,} columns or {MAX_NUMBERS:,} numbers. Is a number read as a category?"
        )
