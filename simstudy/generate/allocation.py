"""Fixed allocation of units to levels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.generate.loops import runs
from simstudy.model.data import label
from simstudy.model.expression import Call, items_of
from simstudy.model.functions import check_arguments
from simstudy.model.sorting import sort_rows
from simstudy.numeric.arrays import Ints
from simstudy.numeric.blocks import bounds_of


def levels_and_weights(call: Call) -> tuple[tuple[Any, ...], tuple[float, ...]]:
    """The arguments of `allocate` or `choice`."""
    check_arguments(call, (len(call.arguments),), ("per", "weights"))
    levels = items_of(call.arguments[0]) if len(call.arguments) == 1 else call.arguments
    known = all(isinstance(level, str | float) and level != "" for level in levels)
    if not levels or not known or len(set(map(label, levels))) < len(levels):
        raise InputError(
            f'{call.function}() takes different numbers or quoted labels, as in ("placebo", "drug")'
        )
    stated = call.keyword("weights")
    weights = (1.0,) * len(levels) if stated is None else items_of(stated)
    sizes = tuple(weight for weight in weights if isinstance(weight, float) and weight >= 0)
    if not len(sizes) == len(weights) == len(levels) or not 0 < sum(sizes) < np.inf:
        raise InputError(f"weights must be a list of {len(levels)} numbers, none of them negative")
    return levels, sizes


def allocate(weights: tuple[float, ...], bounds: Ints, strata: Sequence[Ints]) -> Ints:
    """A level for each unit. Levels take turns through the units, sorted by the strata."""
    sizes, kinds = np.unique(np.diff(bounds), return_inverse=True)
    # The turns of each size of data set, end to end.
    table = np.concatenate([_turns(weights, size) for size in (0, *sizes.tolist())])
    turns = table.take(runs(bounds_of(sizes)[kinds], bounds, step=1))
    if strata:
        turns[sort_rows(strata, bounds)] = turns.copy()
    return turns


@lru_cache(maxsize=256)
def _turns(weights: tuple[float, ...], size: int) -> Ints:
    """The levels in an order of which every stretch is near the ratio."""
    counts = _counts(np.array(weights), size)
    places = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    return np.repeat(np.arange(len(counts)), counts)[np.argsort(places, kind="stable")]


def _counts(weights: np.ndarray, size: int) -> Ints:
    """The nearest whole counts that leave no level empty, if there are units enough."""
    quotas = np.round(weights * size / weights.sum(), 9)
    least = (weights > 0) * (size >= np.count_nonzero(weights))
    counts = np.maximum(quotas.astype(np.int64), least)
    while counts.sum() < size:
        counts[np.argmax(quotas - counts)] += 1
    while counts.sum() > size:
        counts[np.argmax(np.where(counts > least, counts - quotas, -np.inf))] -= 1
    return counts
