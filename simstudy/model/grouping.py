"""The units into which columns group the rows of a batch."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.data import Batch, Categorical
from simstudy.model.design import Grouping
from simstudy.model.sorting import number_units, sort_rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import bounds_of


def unit_key(batch: Batch, name: str) -> Ints:
    """Whole numbers that tell one column's units apart and order them; -1 is missing."""
    if name in batch.units:
        return batch.units[name]
    column = batch.column(name)
    if isinstance(column, Categorical):
        return column.codes

    def ranks() -> Ints:
        return np.where(np.isnan(column), -1, np.unique(column, return_inverse=True)[1])

    return batch.remember("ranks", [name], ranks)


def group_rows(batch: Batch, names: Sequence[str]) -> Grouping:
    """The units that these columns form together; with none, each data set is one unit."""

    def compute() -> Grouping:
        keys = [unit_key(batch, name) for name in names] or [np.zeros(batch.n_rows, np.int64)]
        return Grouping(":".join(names), *number_units(keys, batch.bounds))

    return batch.remember("grouping", names, compute)


def unit_codes(batch: Batch, names: Sequence[str]) -> Ints:
    """The `batch_codes` of the units that these columns form."""
    group = group_rows(batch, names)
    return batch.remember("codes", names, lambda: batch_codes(group, batch.bounds))


def unit_bounds(batch: Batch, names: Sequence[str]) -> Ints:
    """The bounds of each data set's units among the batch's."""
    return bounds_of(group_rows(batch, names).counts)


def batch_codes(group: Grouping, bounds: Ints) -> Ints:
    """Each row's unit, numbered through the whole batch."""
    codes = np.repeat(bounds_of(group.counts)[:-1], np.diff(bounds))
    codes += group.codes
    return codes


def first_rows(codes: Ints, n_units: int) -> Ints:
    """The first row of each unit."""
    first = np.empty(n_units, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def is_inside(inner: Grouping, outer: Grouping, bounds: Ints) -> bool:
    """Whether each inner unit lies in a single outer one."""
    codes = batch_codes(inner, bounds)
    parents = np.empty(inner.counts.sum(), np.int64)
    parents[codes] = outer.codes
    return bool(np.array_equal(parents[codes], outer.codes))


def positions(group: Grouping, bounds: Ints) -> Ints:
    """Each row's position among its unit's rows, from 0."""
    order, codes = sort_rows([group.codes], bounds), batch_codes(group, bounds)
    result = np.empty_like(order)
    result[order] = np.arange(len(order)) - bounds_of(np.bincount(codes))[codes[order]]
    return result


def unit_sums(batch: Batch, names: Sequence[str], values: Floats) -> Floats:
    """In each row, the sum over its unit of the values that are present."""
    codes = unit_codes(batch, names)
    sums = np.bincount(codes, np.where(np.isnan(values), 0.0, values)).astype(float)[codes]
    for name in names:
        sums[unit_key(batch, name) < 0] = np.nan
    return sums


def previous_rows(batch: Batch, names: tuple[str, ...], by: Sequence[Ints]) -> Ints:
    """The row before each in its unit, in the order of the keys `by`; -1 if there is none."""
    order = sort_rows([group_rows(batch, names).codes, *by], batch.bounds)
    for key in (*(unit_key(batch, name) for name in names), *by):
        order = order[key[order] >= 0]
    units = unit_codes(batch, names)[order]
    previous = np.full(batch.n_rows, -1)
    previous[order[1:]] = np.where(units[1:] == units[:-1], order[:-1], -1)
    return previous
