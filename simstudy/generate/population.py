"""The units and predictors that a generating model states."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.distributions import bind
from simstudy.generate.pilot import Pilot
from simstudy.model.data import Categorical, Column
from simstudy.model.expression import Expression, calls_in, is_call, names_in, states_levels
from simstudy.numeric.arrays import Ints

MAX_ROWS = 10_000_000


@dataclass(frozen=True)
class Population:
    """Factors are already substituted. A count of None takes the pilot's cluster sizes."""

    units: tuple[tuple[str, Expression | None], ...]
    crossed: tuple[str, ...] = ()
    variables: tuple[tuple[str, Expression], ...] = ()
    pilot: Pilot | None = None
    # Where something uses the outcome's lag: its name, and its levels if it has any.
    lagged: tuple[str, tuple[float | str, ...]] | None = None

    def content(self) -> dict[str, Any]:
        return {
            "units": [[name, repr(count)] for name, count in self.units],
            "crossed": sorted(self.crossed),
            "variables": {name: repr(expression) for name, expression in self.variables},
            # Later allocations are balanced within earlier ones.
            "allocated": [name for name, value in self.variables if calls_in(value, "allocate")],
            "pilot": self.pilot and [self.pilot.unit, self.pilot.digest],
        }

    @cached_property
    def unordered(self) -> set[str]:
        """The columns whose labels, if they have any, stand in no order that was stated."""
        found = set(self.pilot.unordered if self.pilot else ())
        for name, value in self.variables:
            is_sorted = calls_in(value, "where") or found.intersection(names_in(value))
            if is_sorted and not states_levels(value):
                found.add(name)
        return found

    @cached_property
    def plain_normals(self) -> dict[str, list[Any]]:
        """The mean and sd of each variable that is one normal draw a row, of constants."""
        calls = ((name, call) for name, call in self.variables if is_call(call, "normal"))
        bound = {name: [*bind(call).values()] for name, call in calls if not call.keyword("per")}
        return {name: pair for name, pair in bound.items() if set(map(type, pair)) == {float}}

    @cached_property
    def fixed_rows(self) -> int | None:
        """The rows of every data set, where no count is drawn."""
        rows = 1
        for name, count in self.units:
            if not isinstance(count, float):
                return None
            with located("units", name):
                rows *= _whole_count(count)
                check_rows(rows)
        return rows


@lru_cache(maxsize=1024)
def _whole_count(count: float) -> int:
    return int(whole_counts(np.array([count]), least=1)[0])


def whole_counts(counts: Column, least: int) -> Ints:
    if isinstance(counts, Categorical):
        raise InputError(f"a count must be a number, not '{counts.levels[0]}'")
    whole = np.rint(counts)
    with np.errstate(invalid="ignore"):
        valid = (np.abs(counts - whole) < 1e-9) & (whole >= least)
    if not valid.all():
        raise InputError(
            f"a count must be a whole number from {least}, not {counts[~valid][0]:g}; "
            "round() and maximum() can make it one"
        )
    check_rows(whole.max(initial=0))
    return whole.astype(np.int64)


def check_rows(rows: float) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"a data set of {rows:,.0f} rows is over the limit of {MAX_ROWS:,}")
