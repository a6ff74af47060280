"""Draws and analyses replications of a cell. This is all that a worker calls."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from simstudy.errors import SimstudyError
from simstudy.generate.draw import draw
from simstudy.generate.random import Stream
from simstudy.generate.spec import DataSpec
from simstudy.infer.analyse import analyse
from simstudy.infer.outcome import Outcome, join
from simstudy.infer.uncertainty.intervals import limits
from simstudy.numeric.arrays import Floats
from simstudy.study.models import built_in, specs_in
from simstudy.study.own.fitter import OwnModel, t_limits
from simstudy.study.own.generator import Generated
from simstudy.study.spec import Cell

if TYPE_CHECKING:
    import pandas as pd

# Enough rows that Python's share of a batch is small, and few enough to stay in the cache.
BATCH_ROWS = 400_000
# A model with many terms, or with posterior draws, takes fewer: its arrays hold about this many.
BATCH_NUMBERS = 2_200_000
DRAWS_KEPT = 8_000


def replicate(
    cell: Cell, wanted: Collection[str], seed: int, alpha: float, replications: range
) -> dict[str, Outcome]:
    """The outcome of each wanted model and test, a row for each replication."""
    size = batch_size(cell)
    batches = [
        _replicate_batch(cell, wanted, seed, alpha, replications[start : start + size])
        for start in range(0, len(replications), size)
    ]
    return {name: join([batch[name] for batch in batches]) for name in wanted}


def draw_frame(cell: Cell, seed: int, replication: int) -> "pd.DataFrame":
    """The data set that this replication analyses."""
    from simstudy.model.frames import to_frame

    replications = range(replication, replication + 1)
    if isinstance(cell.data, DataSpec):
        models = [cell.data.model, *specs_in(cell.models)]
        return to_frame(draw(cell.data, seed, replications), 0, models)
    drawn = Generated(cell.data, seed, replications)
    if drawn.frames[0] is None:
        raise SimstudyError(f"replication {replication} has no data: {drawn.notes[0]}")
    return drawn.frames[0]


def restate(
    cell: Cell, name: str, estimate: Floats, se: Floats, df: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """The intervals of stored rows at another alpha, where the key does not hold alpha."""
    model = cell.models[cell.listed_under(name)]
    if isinstance(model, OwnModel):
        return t_limits(estimate, se, df, alpha)
    return limits(model, tuple(cell.truths[name]), estimate, se, df, alpha)


def batch_size(cell: Cell) -> int:
    """How many data sets are drawn and fitted at once."""
    rows = cell.data.expected_rows
    terms = max(len(cell.truths[name]) for name in cell.models)
    draws = DRAWS_KEPT * any(model.method == "mcmc" for model in cell.models.values())
    return max(1, int(min(BATCH_ROWS / rows, BATCH_NUMBERS / (terms * (rows + terms + draws)))))


def _replicate_batch(
    cell: Cell, wanted: Collection[str], seed: int, alpha: float, replications: range
) -> dict[str, Outcome]:
    seeds = Stream.of(seed, cell.data.key, replications).child("fit").seeds()
    models = built_in(cell.models)
    own = {n: m for n, m in cell.models.items() if n in wanted and isinstance(m, OwnModel)}
    ours = [name for name in wanted if name not in own]
    if isinstance(cell.data, DataSpec):
        batch = draw(cell.data, seed, replications)
        outcomes = analyse(batch, models, cell.tests, ours, alpha, seeds)
        for name, model in own.items():
            outcomes[name] = model.fit(
                model.frames_of(batch), tuple(cell.truths[name]), alpha, seeds
            )
        return outcomes
    drawn, outcomes = Generated(cell.data, seed, replications), {}
    if ours:
        batch = drawn.as_batch(models.values())
        for name, outcome in analyse(batch, models, cell.tests, ours, alpha, seeds).items():
            fitted = [models[model] for model in cell.fitted_for(name)]
            outcomes[name] = drawn.with_notes(outcome, fitted)
    for name, model in own.items():
        outcome = model.fit(drawn.copies(), tuple(cell.truths[name]), alpha, seeds)
        outcomes[name] = drawn.with_notes(outcome)
    return outcomes
