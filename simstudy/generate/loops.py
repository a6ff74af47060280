"""The inner loops that lay out rows, add up an outcome and drop rows."""

import numpy as np

from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import WIDTH, load, splat, store

# Runs are written in pieces of this length, which the next run overwrites where they overshoot.
# A loop that stopped at each run's own length would be mispredicted.
PIECE = 16


def runs(firsts: np.ndarray, starts: Ints, step: int = 0) -> np.ndarray:
    """Run `i` is rows `starts[i]:starts[i + 1]`. It begins at `firsts[i]` and rises by `step`."""
    out = np.empty(starts[-1] + PIECE, firsts.dtype)
    _write_runs(firsts, starts, step, out)
    return out[:-PIECE]


@lean_kernel
def _write_runs(firsts: np.ndarray, starts: Ints, step: int, out: np.ndarray) -> None:
    for run in range(len(firsts)):
        value, row, stop = firsts[run], starts[run], starts[run + 1]
        while row < stop:
            for place in range(PIECE):
                out[np.uint64(row + place)] = value + step * place
            value, row = value + step * PIECE, row + PIECE


@lean_kernel
def add_multiple(total: Floats, coefficient: float, column: Floats) -> None:
    for row in range(len(total)):
        total[row] += coefficient * column[row]


@lean_kernel
def add_by_unit(total: Floats, bounds: Ints, codes: Ints, effects: Floats, firsts: Ints) -> None:
    """The units of data set `i` have the effects from `firsts[i]` on."""
    for data_set in range(len(bounds) - 1):
        own = effects[firsts[data_set] :]
        for row in range(np.uint64(bounds[data_set]), np.uint64(bounds[data_set + 1])):
            total[row] += own[np.uint64(codes[row])]


@lean_kernel
def correlate(columns: Floats, draws: Floats, starts: Ints, out: Floats) -> None:
    """Multiply each run of draws by the lower triangular matrix that has these columns.

    Each column, and `out`, has `WIDTH` spare places at its end.
    """
    for run in range(len(starts) - 1):
        own = draws[starts[run] : starts[run + 1]]
        for first in range(0, len(own), WIDTH):
            total = splat(0.0)
            for earlier in range(min(first + WIDTH, len(own))):
                total += load(columns[earlier], first) * own[earlier]
            store(out, starts[run] + first, total)


@lean_kernel
def staying_rows(leaves: Bools, units: Ints, gone: Bools, kept: Ints) -> int:
    """Put in `kept` the rows before each unit first leaves, and count them. None is `gone` yet."""
    count = 0
    for row in range(len(units)):
        unit = np.uint64(units[row])
        gone[unit] = has_left = gone[unit] | leaves[row]
        kept[np.uint64(count)] = row
        count += not has_left
    return count
