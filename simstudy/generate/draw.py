"""A generating model and a seed give a batch of data sets.

The units are laid out, then come the variables, the outcome, and what goes missing.
"""

from functools import lru_cache, partial

import numpy as np

from simstudy.generate.losses import with_losses
from simstudy.generate.predictors import (
    draw_predictors,
    draw_variables,
    fixed_sample,
    sample_stream,
)
from simstudy.generate.random import Stream
from simstudy.generate.response import draw_outcome
from simstudy.generate.spec import DataSpec
from simstudy.model.data import Batch, Categorical, Column, blanked
from simstudy.numeric.arrays import Ints

# Freeing one large block makes glibc keep the memory of later batches for reuse. Otherwise it
# returns each to the system, and the page faults cost more than the drawing.
np.empty(31 << 20, np.uint8)


def draw(data: DataSpec, seed: int, replications: range | Ints) -> Batch:
    """A data set depends on the seed, the generating model and its replication, and no more."""
    stream = Stream.of(seed, data.key, replications)
    batch = draw_predictors(data.population, stream, strict=False)
    _add_outcome(data, batch, stream, strict=False)
    complete = batch.with_pattern(partial(complete_sample, data))
    return with_losses(data, complete, stream, strict=False)


def checked_sample(data: DataSpec) -> Batch:
    """A few data sets that never change. Whatever cannot be drawn for them is an error."""
    sample = complete_sample(data)
    return with_losses(data, sample, sample_stream(data.population, len(sample)), strict=True)


@lru_cache(maxsize=2)
def complete_sample(data: DataSpec) -> Batch:
    """The population's fixed sample with an outcome, before any of it goes missing."""
    predictors = fixed_sample(data.population)
    batch = predictors.with_pattern(predictors.pattern)
    _add_outcome(data, batch, sample_stream(data.population, len(batch)), strict=True)
    return batch.as_pattern()


def _add_outcome(data: DataSpec, batch: Batch, stream: Stream, strict: bool) -> None:
    name = data.outcome.name
    if data.population.lagged:
        # The streams have no state, so each pass repeats the last and settles one more occasion.
        for _ in range(np.diff(batch.bounds).max(initial=0) + 1):
            before = _numbers(batch.columns[name])
            draw_outcome(data, batch, stream, strict=False)
            draw_variables(data.population, batch, stream, strict=False)
            if np.array_equal(before, _numbers(batch.columns[name]), equal_nan=True):
                break
    impossible = draw_outcome(data, batch, stream, strict)
    if impossible is not None and data.outcome.levels:
        # A category cannot be marked as impossible, so its data set has no outcomes at all.
        spoilt = np.isin(batch.set_of_row, batch.set_of_row[impossible])
        batch.put(name, blanked(batch.columns[name], spoilt))


def _numbers(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Categorical) else column
