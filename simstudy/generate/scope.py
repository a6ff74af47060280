"""Evaluates the expressions that draw."""

from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.generate.allocation import allocate, levels_and_weights
from simstudy.generate.distributions import DISTRIBUTIONS, bind, check_parameter
from simstudy.generate.population import Population
from simstudy.generate.random import Stream
from simstudy.model.data import Batch, Categorical, Column, label
from simstudy.model.evaluate import Scope
from simstudy.model.expression import Call, Expression, is_call, names_in
from simstudy.model.functions import FUNCTIONS, unit_names
from simstudy.model.grouping import first_rows, unit_bounds, unit_codes
from simstudy.numeric.arrays import Bools, Floats, Ints

DRAWS = (*DISTRIBUTIONS, "choice", "allocate")
DRAWING_FUNCTIONS = (*FUNCTIONS, *DRAWS)
# Two keys of this many values each shuffle the units of a stratum.
SHUFFLE_RANGE = 256

# The columns that form the units of a draw; with none, each row has its own.
Per = tuple[str, ...]


class DrawScope(Scope):
    """Each draw of an expression has its own stream, by its place in the expression."""

    def __init__(self, batch: Batch, stream: Stream, population: Population) -> None:
        super().__init__(batch)
        self.stream, self.population = stream, population
        self._purpose, self._draws = "", 0
        self._allocations: list[tuple[Per, Ints]] = []

    def draw(self, purpose: str, expression: Expression) -> Column:
        self._purpose, self._draws = purpose, 0
        return self.column(expression)

    def absent(self, expression: Expression) -> Bools:
        absent = super().absent(expression)
        if is_call(expression, *DISTRIBUTIONS):
            for key, value in expression.keywords:
                absent |= key != "per" and self.absent(value)
        return absent

    def lag_start(self, call: Call, column: Column) -> Expression | None:
        """The outcome's lag starts at 0, or its first level, so that the first row can be drawn."""
        first, lagged = call.keyword("first"), self.population.lagged
        if first is None and lagged and lagged[0] in names_in(call):
            return column.levels[0] if isinstance(column, Categorical) else 0.0
        return first

    def call(self, call: Call) -> Any:
        if call.function not in DRAWS:
            return super().call(call)
        self._draws += 1
        stream = self.stream.child((self._purpose, self._draws))
        per = unit_names(call.keyword("per"))
        for name in set(per) - self.batch.columns.keys():
            raise unknown("unit", name, self.batch.units)
        if per == tuple(self.batch.units)[-1:] and not set(per) & set(self.population.crossed):
            per = ()
        sample = self._from_distribution if call.function in DISTRIBUTIONS else self._from_levels
        draws = sample(call, stream, per)
        return draws.take(unit_codes(self.batch, per)) if per else draws

    def _bounds(self, per: Per) -> Ints:
        """Those of each data set's draws."""
        return unit_bounds(self.batch, per) if per else self.batch.bounds

    def _by_unit(self, values: np.ndarray, per: Per) -> np.ndarray:
        if not per:
            return values
        return values[first_rows(unit_codes(self.batch, per), self._bounds(per)[-1])]

    def _from_distribution(self, call: Call, stream: Stream, per: Per) -> Column:
        distribution = DISTRIBUTIONS[call.function]
        values: list[float | Floats] = []
        possible = []
        for name, argument in bind(call).items():
            if isinstance(argument, float):
                values.append(argument)
            else:
                values.append(self._parameter(call, name, argument, per))
                possible.append(distribution.parameters[name].holds(values[-1]))
        draws = distribution.sample(stream, self._bounds(per), *values)
        for holds in possible:
            draws[~holds] = np.nan
        return draws

    def _parameter(self, call: Call, name: str, argument: Expression, per: Per) -> Floats:
        """Its value for each draw."""
        rows = self.numbers(argument)
        values = self._by_unit(rows, per)
        if per and not np.array_equal(values[unit_codes(self.batch, per)], rows, equal_nan=True):
            raise InputError(
                f"the {name} of {call.function}() varies inside a unit of "
                f"{':'.join(per)}, which has only one draw"
            )
        if self.stream.strict:
            check_parameter(call.function, name, values)
        return values

    def _from_levels(self, call: Call, stream: Stream, per: Per) -> Column:
        levels, weights = levels_and_weights(call)
        if call.function == "choice":
            cuts = np.cumsum(weights)[:-1] / sum(weights)
            codes = np.searchsorted(cuts, stream.uniform(self._bounds(per)))
        else:
            codes = allocate(weights, self._bounds(per), self._strata(stream, per))
            self._allocations.append((per, codes))
        if any(isinstance(level, str) for level in levels):
            return Categorical(codes, tuple(map(label, levels)))
        return np.array(levels)[codes]

    def _strata(self, stream: Stream, per: Per) -> list[Ints]:
        """Balance within earlier allocations and within the unit above, and shuffle there."""
        units = list(self.batch.units)
        above = units[:-1] if not per else []
        if len(per) == 1 and per[0] in units and per[0] not in self.population.crossed:
            above = units[: units.index(per[0])]
        outer = [
            codes[unit_codes(self.batch, earlier)]
            for earlier, codes in self._allocations
            if earlier and set(earlier) <= set(above if per else units)
        ]
        outer += [self.batch.units[name] for name in above[-1:]]
        strata = [self._by_unit(codes, per) for codes in outer]
        strata += [codes for earlier, codes in self._allocations if earlier == per]
        if above:
            shuffle = (stream.uniform(self._bounds(per)) * SHUFFLE_RANGE**2).astype(np.int64)
            strata += np.divmod(shuffle, SHUFFLE_RANGE)
        return strata
