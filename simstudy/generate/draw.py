"""A generating model and a seed give a batch of data sets.

The units are laid out, then come the variables, the outcome, and what goes missing.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.loops import staying_rows
from simstudy.generate.predictors import (
    draw_predictors,
    draw_variables,
    fixed_sample,
    sample_stream,
)
from simstudy.generate.random import Stream
from simstudy.generate.response import draw_outcome
from simstudy.generate.scope import DrawScope
from simstudy.generate.spec import DataSpec
from simstudy.model.data import Batch, Categorical, blanked, is_same
from simstudy.model.expression import Expression
from simstudy.model.grouping import unit_bounds, unit_codes
from simstudy.numeric.arrays import Bools, Ints
from simstudy.numeric.memory import keep_freed_memory

keep_freed_memory()


def draw(data: DataSpec, seed: int, replications: range | Ints) -> Batch:
    """A data set depends on the seed, the generating model and its replication, and no more."""
    stream = Stream.of(seed, data.key, replications)
    batch = draw_predictors(data.population, stream)
    _add_outcome(data, batch, stream)
    complete = batch.with_pattern(partial(complete_sample, data))
    return _with_losses(data, complete, stream)


def checked_sample(data: DataSpec) -> Batch:
    """A few data sets that never change. Whatever cannot be drawn for them is an error."""
    sample = complete_sample(data)
    return _with_losses(data, sample, sample_stream(data.population, len(sample)))


@lru_cache(maxsize=2)
def complete_sample(data: DataSpec) -> Batch:
    """The population's fixed sample with an outcome, before any of it goes missing."""
    predictors = fixed_sample(data.population)
    batch = predictors.with_pattern(predictors.pattern)
    _add_outcome(data, batch, sample_stream(data.population, len(batch)))
    return batch.as_pattern()


def _add_outcome(data: DataSpec, batch: Batch, stream: Stream) -> None:
    name = data.outcome.name
    if data.population.lagged:
        # The streams have no state, so each pass repeats the last and settles one more occasion.
        lenient = replace(stream, strict=False)
        for _ in range(np.diff(batch.bounds).max(initial=0) + 1):
            before = batch.columns[name]
            draw_outcome(data, batch, lenient)
            draw_variables(data.population, batch, lenient)
            if is_same(before, batch.columns[name]):
                break
    impossible = draw_outcome(data, batch, stream)
    if impossible is not None and data.outcome.levels:
        # A category cannot be marked as impossible, so its data set has no outcomes at all.
        spoilt = np.isin(batch.set_of_row, batch.set_of_row[impossible])
        batch.put(name, blanked(batch.columns[name], spoilt))


def _with_losses(data: DataSpec, complete: Batch, stream: Stream) -> Batch:
    """Every rule sees the complete data."""
    if not data.missing and data.dropout is None:
        return complete
    # To a rule the outcome's first lag is missing, even where the outcome was drawn from a 0.
    population = replace(data.population, lagged=None)
    scope = DrawScope(complete, stream.child("losses"), population)
    batch = complete.with_pattern(complete.pattern)
    for name, rule in data.missing:
        with located("missing"):
            batch.put(name, blanked(batch.columns[name], _holds(scope, f"missing {name}", rule)))
    if data.dropout is None:
        return batch
    unit, rule = data.dropout
    with located("dropout"):
        leaves = _holds(scope, "dropout", rule)
    gone, kept = np.zeros(unit_bounds(batch, [unit])[-1], bool), np.empty(batch.n_rows, np.int64)
    count = staying_rows(leaves, unit_codes(batch, [unit]), gone, kept)
    return batch.take(kept[:count])


def _holds(scope: DrawScope, purpose: str, rule: Expression) -> Bools:
    """A rule that meets a missing value, such as the first row's lag, does not hold."""
    values = scope.draw(purpose, rule)
    if isinstance(values, Categorical) or (
        scope.stream.strict and np.any((values != 0) & (values != 1) & ~np.isnan(values))
    ):
        raise InputError("it must be true or false in each row; for a chance write bernoulli(0.2)")
    return values == 1
