"""Draws a population: first its units, which lay out the rows, and then its variables."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.allocation import levels_and_weights
from simstudy.generate.loops import runs
from simstudy.generate.philox import STEP
from simstudy.generate.pilot import Pilot
from simstudy.generate.population import Population, check_rows, whole_counts
from simstudy.generate.random import Stream, digest
from simstudy.generate.scope import DrawScope
from simstudy.model.coding import MAX_NUMBERS
from simstudy.model.data import Batch, Categorical, OnDemand
from simstudy.model.expression import Expression, is_call
from simstudy.model.grouping import unit_bounds, unit_codes
from simstudy.numeric.arrays import Ints
from simstudy.numeric.blocks import bounds_of

CACHED_ROWS = 300_000
# The fixed sample has about this many rows, in at most this many data sets.
SAMPLE_ROWS, SAMPLE_SETS = 10_000, 500


def _draw_units(population: Population, stream: Stream) -> Batch:
    """A batch with a column for each unit, and those of the pilot. It may be shared."""
    rows, n_sets = population.fixed_rows, len(stream.replications)
    if rows and rows * n_sets <= CACHED_ROWS and not population.pilot:
        return _balanced(Population(population.units, population.crossed), n_sets)
    return _lay_out(population, stream)


@lru_cache(maxsize=4)
def _balanced(population: Population, n_sets: int) -> Batch:
    """Every batch of this size has the same units, and all that it remembers of them."""
    return _lay_out(population, sample_stream(population, n_sets))


def _lay_out(population: Population, stream: Stream) -> Batch:
    """Start from one row a data set, and split every row into the next unit's."""
    batch, pilot = Batch(np.arange(len(stream.replications) + 1), {}), population.pilot
    # The pilot's cluster that each row takes, once it is chosen.
    clusters = None
    for name, count in population.units:
        with located("units", name):
            if count is None:
                assert pilot and clusters is not None
                sizes = np.diff(pilot.bounds)[clusters]
            else:
                scope = DrawScope(batch, stream.child("units"), population)
                sizes = whole_counts(scope.draw(name, count), least=int(isinstance(count, float)))
            batch = _split_rows(batch, name, sizes, name in population.crossed)
        if isinstance(count, float):
            batch.levels[name] = range(round(count))
        if pilot and name == pilot.unit:
            picks = stream.child("pilot").uniform(unit_bounds(batch, [name]))
            clusters = (picks * (len(pilot.bounds) - 1)).astype(np.int64)[unit_codes(batch, [name])]
        elif clusters is not None:
            clusters = np.repeat(clusters, sizes)
    if pilot and clusters is not None:
        _add_pilot(batch, pilot, clusters)
    return batch


def _split_rows(batch: Batch, name: str, sizes: Ints, crossed: bool) -> Batch:
    """Row `i` becomes `sizes[i]` rows. Few models read all the columns, so these wait."""
    starts = bounds_of(sizes)
    bounds = starts[batch.bounds]
    check_rows(np.diff(bounds).max(initial=0))
    columns = OnDemand.of(batch.columns, partial(runs, starts=starts))
    units = OnDemand.of(batch.units, partial(runs, starts=starts))
    columns[name] = partial(_count_up, starts, np.float64)
    units[name] = partial(_count_up, starts if crossed else bounds, np.int64)
    split = Batch(bounds, columns, units, batch.levels)
    split.finite.update(columns)
    return split


def _count_up(starts: Ints, kind: type) -> np.ndarray:
    return runs(np.zeros(len(starts) - 1, kind), starts, step=1)


def _add_pilot(batch: Batch, pilot: Pilot, clusters: Ints) -> None:
    """A unit with more rows than its cluster starts that again."""
    within = np.asarray(batch.columns[list(batch.units)[-1]]).astype(np.int64)
    rows = pilot.bounds[clusters] + within % np.diff(pilot.bounds)[clusters]
    for name, column in pilot.columns.items():
        batch.put(name, column.take(rows))


def sample_stream(population: Population, n_sets: int) -> Stream:
    return Stream.of(0, digest(["sample", population.content()]), range(n_sets), strict=True)


@lru_cache(maxsize=2)
def fixed_sample(population: Population) -> Batch:
    """A few data sets that never change, on which the model is checked and its levels settled."""
    rows = _draw_units(population, sample_stream(population, 1)).n_rows
    n_sets = min(max(SAMPLE_ROWS // max(rows, 1), 1), SAMPLE_SETS)
    drawn = draw_predictors(population, sample_stream(population, n_sets))
    if not drawn.n_rows:
        raise InputError("the units have no rows")
    return drawn.as_pattern()


def draw_predictors(population: Population, stream: Stream) -> Batch:
    pattern = None if stream.strict else partial(fixed_sample, population)
    batch = _draw_units(population, stream).with_pattern(pattern)
    if np.diff(batch.bounds).max(initial=0) * len(population.variables) > MAX_NUMBERS:
        raise InputError(f"rows times variables is over the limit of {MAX_NUMBERS:,} numbers")
    if population.lagged:
        # A stand-in, until the outcome is drawn.
        name, levels = population.lagged
        put_levels(batch, name, levels, np.zeros(batch.n_rows, np.int64))
    draw_variables(population, batch, stream)
    return batch


def put_levels(batch: Batch, name: str, levels: tuple[Any, ...], codes: Ints) -> None:
    """Add a column that takes these labels or numbers, or else is 1. A code of -1 is missing."""
    if levels and isinstance(levels[0], str):
        batch.put(name, Categorical(codes, levels))
    else:
        batch.put(name, np.array([*(levels or [1.0]), np.nan])[codes])
        if levels:
            batch.levels[name] = levels


def draw_variables(population: Population, batch: Batch, stream: Stream) -> None:
    scope = DrawScope(batch, stream.child("variables"), population)
    # The commonest variables are drawn where a design wants them, and are known to be finite.
    normals = {} if stream.strict else population.plain_normals
    size, rows = 1 + len(normals), batch.n_rows
    space = np.empty(size * rows + STEP)
    if normals:
        space[:rows], batch.stacked = 1.0, space[: size * rows].reshape(size, rows)
    for name, expression in population.variables:
        if name in normals:
            space = space[rows:]
            column = scope.stream.child((name, 1)).fill(space, batch.bounds, *normals[name])
            batch.put(name, column, finite=True)
            continue
        with located("variables", name):
            _draw_variable(scope, name, expression)
        if is_call(expression, "allocate", "choice"):
            batch.levels[name] = levels_and_weights(expression)[0]


def _draw_variable(scope: DrawScope, name: str, expression: Expression) -> None:
    column = scope.draw(name, expression)
    if isinstance(column, Categorical):
        scope.batch.put(name, column)
    elif np.isfinite(column).all():
        scope.batch.put(name, column, finite=True)
    else:
        impossible = ~np.isfinite(column) & ~scope.absent(expression)
        if scope.stream.strict and impossible.any():
            raise InputError(f"it gives {column[impossible][0]}, which is not a number")
        # NaN would pass for a missing value.
        scope.batch.put(name, np.where(impossible, np.inf, column))
