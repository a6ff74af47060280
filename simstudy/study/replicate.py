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
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats
from simstudy.study.own.fitter import OwnModel, t_limits
from simstudy.study.own.generator import with_notes
from simstudy.study.spec import Cell

if TYPE_CHECKING:
    import pandas as pd

# Enough rows that Python's share of a batch is small, and few enough to stay in the cache.
BATCH_ROWS = 200_000
# A model with many terms, or with posterior draws, takes fewer: its arrays hold about this many.
BATCH_NUMBERS = 1_100_000
DRAWS_KEPT = 8_000


def replicate(
    cell: Cell, wanted: Collection[str], seed: int, alpha: float, replications: range
) -> dict[str, Outcome]:
    """The outcome of each wanted model and test, a row for each replication."""
    size = _batch_size(cell)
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
        models = [m.spec if isinstance(m, OwnModel) else m for m in cell.models.values()]
        batch = draw(cell.data, seed, replications)
        return to_frame(batch, 0, [cell.data.model, *filter(None, models)])
    [(frame, note)] = cell.data.draw(seed, replications)
    if frame is None:
        raise SimstudyError(f"replication {replication} has no data: {note}")
    return frame


def restate(
    cell: Cell, name: str, estimate: Floats, se: Floats, df: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """The intervals of stored rows at another alpha, where the key does not hold alpha."""
    model = cell.models[cell.listed_under(name)]
    if isinstance(model, OwnModel):
        return t_limits(estimate, se, df, alpha)
    return limits(model, tuple(cell.truths[name]), estimate, se, df, alpha)


def _batch_size(cell: Cell) -> int:
    rows = cell.data.expected_rows
    terms = max(len(cell.truths[name]) for name in cell.models)
    draws = DRAWS_KEPT * any(model.method == "mcmc" for model in cell.models.values())
    return max(1, int(min(BATCH_ROWS / rows, BATCH_NUMBERS / (terms * (rows + terms + draws)))))


def _replicate_batch(
    cell: Cell, wanted: Collection[str], seed: int, alpha: float, replications: range
) -> dict[str, Outcome]:
    seeds = Stream.of(seed, cell.data.key, replications).child("fit").seeds()
    built_in = {name: m for name, m in cell.models.items() if isinstance(m, ModelSpec)}
    ours = [name for name in wanted if name in built_in or name in cell.tests]
    own = {n: m for n, m in cell.models.items() if n in wanted and isinstance(m, OwnModel)}
    if isinstance(cell.data, DataSpec):
        batch = draw(cell.data, seed, replications)
        outcomes = analyse(batch, built_in, cell.tests, ours, alpha, seeds) if ours else {}
        for name, model in own.items():
            outcomes[name] = model.fit_batch(batch, tuple(cell.truths[name]), alpha, seeds)
        return outcomes
    drawn = cell.data.draw(seed, replications)
    outcomes = cell.data.analyse(drawn, built_in, cell.tests, ours, alpha, seeds) if ours else {}
    for name, model in own.items():
        fitted = model.fit_each(
            [one.frame for one in drawn], tuple(cell.truths[name]), alpha, seeds
        )
        faults = [one.note if one.frame is None else "" for one in drawn]
        outcomes[name] = with_notes(fitted, drawn, faults)
    return outcomes
