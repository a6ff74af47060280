"""Which columns of a fitted design mean what they mean in the generating one.

A name is no proof: `Intercept` changes its meaning when `x` is centred, and `arm[high]` when the
reference level changes. So columns are compared by their values in sample data, and by the drawn
variables from which they come.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.model.spelling import normalise
from simstudy.numeric.arrays import Floats

# A column that the generating model could hold with a coefficient of 0.
EXTRA = ""
TOLERANCE = 1e-7


class Column(NamedTuple):
    name: str
    values: Floats
    # Each variable that it multiplies, with the draws and units that decide that variable.
    variables: Mapping[str, frozenset[str]]
    categorical: frozenset[str] = frozenset()

    @property
    def sources(self) -> frozenset[str]:
        return frozenset().union(*self.variables.values())


class Matches(NamedTuple):
    # The generating column's name, or `EXTRA`. A column with no counterpart is left out.
    names: dict[str, str]
    omitted: list[Column]


def match_columns(
    fitted: Sequence[Column],
    true: Sequence[Column],
    absorbed: frozenset[str] = frozenset(),
    replaceable: Sequence[Column] | None = None,
) -> Matches:
    """`absorbed` are units whose random effects the fit lacks: their factors stand in for them.

    So does any sum of the `replaceable` true columns, by default all: an intercept is not 0 where
    each cell has a mean.
    """
    by_name = {normalise(column.name): column for column in true}
    names = {}
    for column in fitted:
        twin = by_name.get(normalise(column.name))
        same = twin is not None and np.allclose(column.values, twin.values, TOLERANCE, 0)
        names[column.name] = twin.name if twin and same else EXTRA
    kept = set(names.values())
    omitted = [column for column in true if column.name not in kept]
    changed, outside = _reexpressed(fitted, omitted)
    changed |= _recoded(fitted, true, names, outside, absorbed)
    extra = [column for column in fitted if names[column.name] == EXTRA]
    new = _reexpressed(true if replaceable is None else replaceable, extra)[1]
    changed |= {column.name for column in extra} - {column.name for column in new}
    return Matches({name: names[name] for name in names if name not in changed}, omitted)


def _recoded(
    fitted: Sequence[Column],
    true: Sequence[Column],
    names: Mapping[str, str],
    outside: list[Column],
    absorbed: frozenset[str],
) -> set[str]:
    """The extra columns that stand in for one `outside` the fit, and those that this shifts."""
    true_variables = {name for column in true for name in column.variables}
    fitted_variables = {name for column in fitted for name in column.variables}
    lost = frozenset().union(
        *(s for c in outside for name, s in c.variables.items() if name not in fitted_variables)
    )
    replaced = {column.sources for column in outside}
    changed, margins = set(), set()
    for column in fitted:
        if names[column.name] != EXTRA:
            continue
        new = {name for name in column.variables if name not in true_variables}
        recoded = {name for name in new if column.variables[name] & lost}
        recoded |= {name for name in column.categorical if column.variables[name] & absorbed}
        if column.sources in replaced:
            recoded |= new
        if recoded or (column.variables and column.sources in replaced):
            changed.add(column.name)
            margins.add((frozenset(column.variables) - recoded, frozenset(column.variables)))
    for column in fitted:
        # What a recoded variable multiplies is now an effect at another zero of that variable.
        if any(least <= column.variables.keys() < most for least, most in margins):
            changed.add(column.name)
    return changed


def _reexpressed(parts: Sequence[Column], sums: list[Column]) -> tuple[set[str], list[Column]]:
    """The `parts` that add up to one of the `sums`, and the `sums` that none add up to."""
    if not parts or not sums:
        return set(), sums
    basis, targets = _unit_length(parts), _unit_length(sums)
    weights = np.linalg.lstsq(basis, targets)[0]
    inside = np.linalg.norm(basis @ weights - targets, axis=0) < TOLERANCE
    used = (np.abs(weights[:, inside]) > TOLERANCE).any(axis=1)
    return (
        {column.name for column, is_used in zip(parts, used, strict=True) if is_used},
        [column for column, is_inside in zip(sums, inside, strict=True) if not is_inside],
    )


def _unit_length(columns: Sequence[Column]) -> Floats:
    matrix = np.column_stack([column.values for column in columns])
    lengths = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(lengths > 0, lengths, 1)
