"""Draws the units of a batch: how many rows there are, and to which units each belongs."""

from functools import lru_cache, partial

import numpy as np

from simstudy.errors import located
from simstudy.generate.loops import runs
from simstudy.generate.pilot import Pilot
from simstudy.generate.population import Population, check_rows, whole_counts
from simstudy.generate.random import Stream
from simstudy.generate.scope import DrawScope
from simstudy.model.data import Batch, OnDemand
from simstudy.model.grouping import unit_bounds, unit_codes
from simstudy.numeric.arrays import Ints
from simstudy.numeric.blocks import bounds_of

CACHED_ROWS = 300_000


def draw_units(population: Population, stream: Stream, strict: bool) -> Batch:
    """A batch with a column for each unit, and those of the pilot. It may be shared."""
    rows, n_sets = population.fixed_rows, len(stream.replications)
    if rows and rows * n_sets <= CACHED_ROWS and not population.pilot:
        return _balanced(Population(population.units, population.crossed), n_sets)
    return _lay_out(population, stream, strict)


@lru_cache(maxsize=4)
def _balanced(population: Population, n_sets: int) -> Batch:
    """Every batch of this size has the same units, and all that it remembers of them."""
    return _lay_out(population, Stream.of(0, "", range(n_sets)), strict=True)


def _lay_out(population: Population, stream: Stream, strict: bool) -> Batch:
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
                scope = DrawScope(batch, stream.child("units"), population, strict)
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
