"""Draws the outcome, given the predictors."""

import numpy as np

from simstudy.errors import InputError
from simstudy.generate.distributions import DISTRIBUTIONS, Shape
from simstudy.generate.loops import add_by_unit, add_multiple, correlate
from simstudy.generate.outcome import INVERSES
from simstudy.generate.plan import SCALE, Block, Effect
from simstudy.generate.predictors import put_levels
from simstudy.generate.random import Stream
from simstudy.generate.scope import DrawScope
from simstudy.generate.spec import DataSpec
from simstudy.generate.truth import residual_root
from simstudy.model.coding import Part, multiply, part_values
from simstudy.model.data import Batch, Categorical
from simstudy.model.families import FAMILIES
from simstudy.model.families.family import Drawing
from simstudy.model.grouping import group_rows, unit_bounds, unit_codes
from simstudy.model.inputs import read_predictors
from simstudy.model.spec import Residual
from simstudy.model.variables import Variables
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.lanes import WIDTH


def draw_outcome(data: DataSpec, batch: Batch, stream: Stream) -> Bools | None:
    """Add the outcome to the batch, and give the rows for which none is possible."""
    outcome = data.outcome
    variables = Variables(data.model, batch, DrawScope(batch, stream, data.population))
    with np.errstate(all="ignore"):
        values = FAMILIES[data.model.family].draw(_Drawing(data, variables, stream))
        if outcome.transform:
            values = INVERSES[outcome.transform](values)
    if stream.strict:
        variables.raise_faults()
    impossible = None
    if variables.faults or variables.incomplete is not None or not np.isfinite(values).all():
        absent = np.False_ if variables.incomplete is None else variables.incomplete
        faults = [~np.isfinite(values), *(rows for rows, _ in variables.faults)]
        impossible = np.any(faults, axis=0) & ~absent
        if stream.strict and impossible.any():
            raise InputError(
                f"the truths give {outcome.name} a value that is not finite, "
                "or its number of trials is not a whole number from 0"
            )
        values = np.where(absent, np.nan, np.where(impossible, np.inf, values))
    if outcome.levels:
        codes = np.where(np.isfinite(values), values, -1).astype(np.int64)
        put_levels(batch, outcome.name, outcome.levels, codes)
    else:
        batch.put(outcome.name, values, finite=impossible is None)
    return impossible


class _Drawing(Drawing):
    def __init__(self, data: DataSpec, variables: Variables, stream: Stream) -> None:
        self.data, self.variables, self.stream = data, variables, stream
        self.batch = variables.batch
        self.truth, self.n_categories = data.truth, len(data.outcome.levels)
        values, self.weights, self.times = read_predictors(variables)
        # `time` may be both a number and, in ar1(0 + time | id), a factor.
        self.values = {
            (variable.name, isinstance(column, np.ndarray)): column
            for variable, column in values.items()
        }
        self.effects = [
            (block, self._draw_effects(block, root))
            for block, root in zip(data.plan.blocks, data.roots, strict=True)
        ]

    def predictor(self, total: Floats | None = None) -> Floats:
        return self._predictor("", total)

    def predictors(self) -> list[Floats]:
        return [self._predictor(prefix) for prefix in self.data.plan.prefixes]

    def errors(self) -> Floats:
        model = self.data.model
        if model.residual and self.times:
            errors = self._correlated_errors(model.residual, self.times)
        else:
            sd = np.sqrt(self.truth.get("var(residual)", 1.0))
            errors = self.data.errors.sample(self.stream.child("errors"), self.batch.bounds, sd)
        if model.scale:
            errors *= self._sd(SCALE)
        if self.weights is not None:
            errors /= np.sqrt(self.weights)
        return errors

    def trials(self) -> Floats | None:
        trials = self.data.outcome.trials
        return None if trials is None else self.variables.numbers(trials, "trials")

    def uniform(self) -> Floats:
        return self.stream.child("errors").uniform(self.batch.bounds)

    def sample(self, name: str, *parameters: Floats | float, purpose: str = "errors") -> Floats:
        stream = self.stream.child(purpose)
        return DISTRIBUTIONS[name].sample(stream, self.batch.bounds, *parameters)

    def _column(self, parts: tuple[Part, ...]) -> Floats:
        column = multiply(
            parts, lambda name, level: part_values(self.values[name, not level], level)
        )
        return np.asarray(column, float)

    def _sd(self, prefix: str) -> Floats:
        log_variance = self._predictor(prefix)
        log_variance *= 0.5
        return np.exp(log_variance, out=log_variance)

    def _predictor(self, prefix: str, total: Floats | None = None) -> Floats:
        """The linear predictor whose names have this prefix, added to `total`."""
        total = np.zeros(self.batch.n_rows) if total is None else total
        for effect, name in self.data.plan.coefficients:
            if effect.prefix == prefix and (coefficient := self.truth[name]):
                if effect.parts:
                    add_multiple(total, coefficient, self._column(effect.parts))
                else:
                    total += coefficient
        if not prefix:
            for offset in sorted(offset.name for offset in self.data.model.formula.offsets):
                total += self._column(((offset, ""),))
        for block, draws in self.effects:
            for effect, values in zip(block.effects, draws, strict=True):
                if effect.prefix == prefix:
                    self._add_effect(total, effect, values, block.group)
        return total

    def _add_effect(
        self, total: Floats, effect: Effect, values: Floats, group: tuple[str, ...]
    ) -> None:
        batch, between = self.batch, "scale_between" if effect.prefix == SCALE else "between"
        if effect.parts or between in self.data.model.formulas:
            by_row = values.take(unit_codes(batch, group))
            by_row *= self._column(effect.parts) if effect.parts else self._sd(f"{between}.")
            total += by_row
        else:
            codes = group_rows(batch, group).codes
            add_by_unit(total, batch.bounds, codes, values, unit_bounds(batch, group))

    def _draw_effects(self, block: Block, root: Floats) -> Floats:
        """(effects, units)"""
        bounds = unit_bounds(self.batch, block.group)
        shape = dict(self.data.effects).get(block.group, Shape())
        effects = np.zeros((len(root), bounds[-1]))
        for j in range(len(root)):
            draws = shape.sample(self.stream.child(("effects", block.group, j)), bounds)
            for i in np.flatnonzero(root[:, j]):
                add_multiple(effects[i], root[i, j], draws)
        return effects

    def _correlated_errors(self, residual: Residual, times: Categorical) -> Floats:
        data, batch = self.data, self.batch
        starts, places = batch.remember(
            ("occasions", times.levels),
            residual.columns,
            lambda: _occasion_places(batch, residual.subject, times),
        )
        size = max(len(times.levels), data.plan.n_occasions)
        columns = np.zeros((size, size + WIDTH))
        columns[:, :size] = residual_root(residual.structure, data.plan, data.truth, size).T
        bounds = starts[unit_bounds(batch, residual.subject)]
        errors = np.empty(bounds[-1] + WIDTH)
        correlate(columns, data.errors.sample(self.stream.child("errors"), bounds), starts, errors)
        return errors.take(places)


def _occasion_places(
    batch: Batch, subject: tuple[str, ...], times: Categorical
) -> tuple[Ints, Ints]:
    """The bounds of each subject's draws, and each row's place among them.

    A subject has a draw for every occasion up to its last, whether it has a row there or not.
    """
    units, codes = unit_codes(batch, subject), np.maximum(times.codes, 0)
    last = np.zeros(unit_bounds(batch, subject)[-1], np.int64)
    np.maximum.at(last, units, codes)
    starts = bounds_of(last + 1)
    return starts, starts.take(units) + codes
