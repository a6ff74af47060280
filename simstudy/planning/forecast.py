"""The time and the disk that a run will take, from a short trial of a few of its cells."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.run.output import manifest_of
from simstudy.run.tasks.work import rows_stored, weight
from simstudy.store.columns import Rows
from simstudy.store.files import write_file
from simstudy.study.replicate import batch_size, replicate
from simstudy.study.spec import Cell, Study

MOST_TRIED = 8
# A cell is timed on a batch that takes at least this long, or on one as large as a run's.
TRIAL_SECONDS = 0.05


def forecast(study: Study, replications: int) -> tuple[float, float]:
    """Seconds on one core, and bytes.

    Cells are taken evenly from the smallest to the largest; each stands for its neighbours.
    """
    ordered, rng = sorted(study.cells, key=weight), np.random.default_rng(0)
    seconds = size = 0.0
    for places in np.array_split(range(len(ordered)), min(MOST_TRIED, len(ordered))):
        # Not the middle one, which could share a level of some factor in every block.
        tried, cells = ordered[rng.choice(places)], [ordered[place] for place in places]
        with threadpool_limits(1):
            each, bytes_each = _try(study, tried, replications)
        seconds += each * sum(map(weight, cells)) / weight(tried)
        size += bytes_each * sum(map(_rows, cells)) / _rows(tried)
    return seconds * replications, size * replications


def _rows(cell: Cell) -> int:
    return rows_stored(cell, tuple(cell.keys))


def _try(study: Study, cell: Cell, most: int) -> tuple[float, float]:
    """The seconds and the bytes of one replication."""
    # A first batch loads, or compiles, the kernels.
    replicate(cell, list(cell.keys), study.seed, study.alpha, range(1))
    count, most = 1, min(most, batch_size(cell))
    while True:
        began = time.process_time()
        outcomes = replicate(cell, list(cell.keys), study.seed, study.alpha, range(count))
        seconds = max(time.process_time() - began, 1e-6)
        if seconds >= TRIAL_SECONDS or count == most:
            break
        count = min(math.ceil(count * max(2 * TRIAL_SECONDS / seconds, 2)), most)
    [slots] = manifest_of(replace(study, cells=(cell,))).slots
    with tempfile.TemporaryDirectory() as folder:
        parts = [Rows(slots[name], 0, outcome) for name, outcome in outcomes.items()]
        size = write_file(Path(folder), parts).path.stat().st_size
    # A file of few rows is mostly its footer, so take no more than six numbers a row.
    numbers = 6 * 8 * _rows(cell)
    return seconds / count, min(size / count, numbers)
