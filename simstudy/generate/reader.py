"""Reads the keys of `data` that hold expressions."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.generate.distributions import Shape, shape_of
from simstudy.generate.pilot import parse_pilot
from simstudy.generate.population import Population
from simstudy.generate.scope import DRAWING_FUNCTIONS
from simstudy.model.evaluate import substitute
from simstudy.model.expression import Expression, Name, names_in, parse_expression
from simstudy.model.keys import column_name, column_names, mapping, read
from simstudy.model.spec import ModelSpec

MAX_VARIABLES = 500


class Reader:
    """Reads expressions in order: each may use the factors and the columns made before it."""

    def __init__(self, factors: Mapping[str, Any], outcome: str) -> None:
        self.factors, self.outcome = factors, outcome
        self.units: list[str] = []
        self.columns: list[str] = []

    def expression(self, source: object, also: Collection[str] = ()) -> Expression:
        expression, columns = self._parse(source), [*self.columns, *also]
        for name in names_in(expression, units=False):
            if name in columns and name in self.factors:
                raise InputError(f"'{name}' is both a factor and a column: rename one of them")
            if name not in columns and name not in self.factors:
                raise unknown("name", name, [*self.factors, *columns])
        return substitute(expression, self.factors)

    def population(self, keys: Mapping[str, Any], units: Mapping[str, Any]) -> Population:
        counts: list[tuple[str, Expression | None]] = []
        self.units = list(units)
        pilot = read(keys, "resample", lambda value: parse_pilot(value, self.units))
        for name, count in units.items():
            with located("units", name):
                sized = count == "pilot" and pilot and self.columns[-1:] == [pilot.unit]
                counts.append((name, None if sized else self.expression(count)))
                self._add(name)
        if pilot and pilot.unit == self.units[-1] and np.diff(pilot.bounds).max() > 1:
            raise InputError(
                f"resampled clusters need a unit inside {pilot.unit}: add `row: pilot`"
            )
        with located("resample"):
            for name in pilot.columns if pilot else ():
                self._add(name)
        variables = []
        for name, source in named_entries(keys, "variables", MAX_VARIABLES).items():
            with located("variables", name):
                variables.append((name, self.expression(source, [self.outcome])))
                self._add(name)
        crossed = read(keys, "crossed", self._crossed) or ()
        return Population(tuple(counts), crossed, tuple(variables), pilot)

    def shape(self, source: object) -> Shape:
        return shape_of(substitute(self._parse(source), self.factors))

    def effects(self, value: object, model: ModelSpec) -> tuple[tuple[tuple[str, ...], Shape], ...]:
        groups = {tuple(sorted(group)): ":".join(group) for group in model.groups}
        shapes = {}
        for name, source in mapping(value).items():
            if (group := tuple(sorted(column_names(name)))) not in groups:
                raise unknown("grouping factor", name, groups.values())
            with located(name):
                shapes[group] = self.shape(source)
        return tuple(sorted(pair for pair in shapes.items() if pair[1] != Shape()))

    def missing(self, value: object) -> tuple[tuple[str, Expression], ...]:
        rules = value if isinstance(value, Mapping) else {self.outcome: value}
        valid = [name for name in (self.outcome, *self.columns) if name not in self.units]
        parsed = {n: self.expression(r, [self.outcome]) for n, r in mapping(rules, valid).items()}
        return tuple(sorted(pair for pair in parsed.items() if pair[1] != 0.0))

    def dropout(self, value: object) -> tuple[str, Expression] | None:
        keys = mapping(value if isinstance(value, Mapping) else {"when": value}, ("when", "per"))
        if len(self.units) < 2:
            raise InputError("it needs rows inside a unit; for single rows use `missing`")
        unit = read(keys, "per", column_name) or self.units[-2]
        if unit not in self.units[:-1]:
            raise unknown("unit", unit, self.units[:-1])
        rule = self.expression(keys.get("when"), [self.outcome])
        return None if rule == 0.0 else (unit, rule)

    def _parse(self, source: object) -> Expression:
        """A factor's levels may be expressions themselves, such as distributions."""
        expression = parse_expression(source, DRAWING_FUNCTIONS)
        level = self.factors.get(expression.name) if isinstance(expression, Name) else None
        return parse_expression(level, DRAWING_FUNCTIONS) if isinstance(level, str) else expression

    def _add(self, name: str) -> None:
        if name in (*self.columns, self.outcome):
            raise InputError(f"'{name}' is already the name of a unit, a column or the outcome")
        self.columns.append(name)

    def _crossed(self, value: object) -> tuple[str, ...]:
        names = list(map(column_name, value if isinstance(value, list | tuple) else [value]))
        for name in set(names) - set(self.units):
            raise unknown("unit", name, self.units)
        return tuple(name for name in self.units[1:] if name in names)


def named_entries(keys: Mapping[str, Any], key: str, limit: int) -> dict[str, Any]:
    with located(key):
        if len(entries := mapping(stated := keys.get(key, {}))) > limit:
            raise InputError(f"{len(entries):,} {key} are over the limit of {limit}")
        for name in stated:
            if stated[name] is None:
                raise InputError(f"'{name}' has no value")
        return {column_name(name): source for name, source in entries.items()}
