"""Sorts and numbers the rows of each data set by whole-number keys, from -1 upwards."""

from collections.abc import Sequence

import numpy as np

from simstudy.numeric.arrays import Bools, Ints
from simstudy.numeric.jit import lean_kernel


def number_units(keys: Sequence[Ints], bounds: Ints) -> tuple[Ints, Ints]:
    """Number the combinations of keys from 0 in each data set, in order, and count them."""
    counts = np.empty(len(bounds) - 1, np.int64)
    if len(keys) == 1 and _count_if_numbered(keys[0], bounds, counts):
        return keys[0], counts
    codes = np.empty(bounds[-1], np.int64)
    if (tied := ties(keys, bounds)) is not None:
        _number_runs(tied, bounds, codes, counts)
    else:
        order = sort_rows(keys, bounds)
        codes[order], counts = number_units([key.take(order) for key in keys], bounds)
    return codes, counts


def ties(keys: Sequence[Ints], bounds: Ints) -> Bools | None:
    """Which rows have the keys of the row before, or None if the keys do not sort the rows."""
    tied = np.ones(bounds[-1] + 1, bool)
    tied[bounds] = False
    in_order = all(_break_ties(key[:-1], key[1:], tied[1:-1]) for key in keys)
    return tied[:-1] if in_order else None


def sort_rows(keys: Sequence[Ints], bounds: Ints) -> Ints:
    """The stable order of the rows of each data set by each key in turn."""
    order = np.arange(bounds[-1])
    for key in reversed(keys):
        previous, order = order, np.empty_like(order)
        _counting_sort(key, bounds, previous, np.empty(key.max(initial=0) + 3, np.int64), order)
    return order


@lean_kernel
def _count_if_numbered(key: Ints, bounds: Ints, counts: Ints) -> bool:
    """Whether the key starts at 0 and rises by 0 or 1 a row, as that of drawn units does."""
    for data_set in range(len(counts)):
        keys = key[bounds[data_set] : bounds[data_set + 1]]
        steps = 0
        for row in range(len(keys) - 1):
            steps |= keys[row + 1] - keys[row]
        if steps & ~1 or (len(keys) and keys[0]):
            return False
        counts[data_set] = keys[-1] + 1 if len(keys) else 0
    return True


@lean_kernel
def _break_ties(earlier: Ints, later: Ints, tied: Bools) -> bool:
    """Keep the ties of neighbours that this key has too, and say if it puts the rest in order."""
    descends = False
    for row in range(len(later)):
        descends |= tied[row] & (later[row] < earlier[row])
        tied[row] &= later[row] == earlier[row]
    return not descends


@lean_kernel
def _number_runs(tied: Bools, bounds: Ints, codes: Ints, counts: Ints) -> None:
    for data_set in range(len(counts)):
        start, stop = bounds[data_set], bounds[data_set + 1]
        same, numbers, count = tied[start:stop], codes[start:stop], 0
        for row in range(len(same)):
            count += not same[row]
            numbers[row] = count - 1
        counts[data_set] = count


@lean_kernel
def _counting_sort(key: Ints, bounds: Ints, rows: Ints, places: Ints, order: Ints) -> None:
    for data_set in range(len(bounds) - 1):
        start, stop = bounds[data_set], bounds[data_set + 1]
        top = 0
        for row in range(start, stop):
            top = max(top, key[row])
        for value in range(top + 3):
            places[value] = 0
        places[0] = start
        for row in range(start, stop):
            places[key[row] + 2] += 1
        for value in range(1, top + 3):
            places[value] += places[value - 1]
        for row in range(start, stop):
            value = key[rows[row]] + 1
            order[places[value]] = rows[row]
            places[value] += 1
