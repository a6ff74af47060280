"""Missing values and dropout."""

from dataclasses import replace

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.loops import staying_rows
from simstudy.generate.random import Stream
from simstudy.generate.scope import DrawScope
from simstudy.generate.spec import DataSpec
from simstudy.model.data import Batch, Categorical, blanked
from simstudy.model.expression import Expression
from simstudy.model.grouping import unit_bounds, unit_codes
from simstudy.numeric.arrays import Bools


def with_losses(data: DataSpec, complete: Batch, stream: Stream, strict: bool) -> Batch:
    """Every rule sees the complete data."""
    if not data.missing and data.dropout is None:
        return complete
    # To a rule the outcome's first lag is missing, even where the outcome was drawn from a 0.
    population = replace(data.population, lagged=None)
    scope = DrawScope(complete, stream.child("losses"), population, strict)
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
        scope.strict and np.any((values != 0) & (values != 1) & ~np.isnan(values))
    ):
        raise InputError("it must be true or false in each row; for a chance write bernoulli(0.2)")
    return values == 1
