"""Data sets laid end to end in flat columns."""

from collections import UserDict
from collections.abc import Callable, Collection, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from simstudy.errors import unknown
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row

Result = TypeVar("Result")


@dataclass(frozen=True)
class Categorical:
    """A column of labels. The first level is the reference; a code of -1 is missing."""

    codes: Ints
    levels: tuple[str, ...]

    def __getitem__(self, rows: Ints | Bools | slice) -> "Categorical":
        return Categorical(self.codes[rows], self.levels)

    def take(self, rows: Ints) -> "Categorical":
        """As for an array, whose `take` is quicker than its indexing."""
        return Categorical(self.codes.take(rows), self.levels)

    def relevel(self, levels: Sequence[str]) -> "Categorical":
        """The same labels under other levels; one that these lack becomes missing."""
        if tuple(levels) == self.levels:
            return self
        code_of = {level: code for code, level in enumerate(levels)}
        table = np.array([*(code_of.get(level, -1) for level in self.levels), -1])
        return Categorical(table[self.codes], tuple(levels))

    def counts(self) -> Ints:
        """How many rows have each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def used_levels(self) -> tuple[str, ...]:
        return tuple(self.levels[code] for code in np.flatnonzero(self.counts()))


Column = Floats | Categorical
# The stated order of some columns' categories.
Levels = tuple[tuple[str, tuple[str, ...]], ...]


class OnDemand(UserDict[str, Any]):
    """Columns that are made when first read: an entry may be a function that gives its value."""

    def __getitem__(self, name: str) -> Any:
        if callable(value := self.data[name]):
            value = self.data[name] = value()
        return value

    @classmethod
    def of(cls, source: Mapping[str, Any], change: Callable[[Any], Any]) -> "OnDemand":
        """Each of the source's columns, changed."""
        return cls({name: partial(lambda name: change(source[name]), name) for name in source})


@dataclass
class Batch:
    """Data set `i` is rows `bounds[i]:bounds[i + 1]`. A missing number is NaN.

    A drawn unit is in `columns` as its position inside the unit above, and in `units` as its
    identity, counted from 0 in each data set. Grouping uses the identity where there is one.
    Arrays are shared between batches and designs: nothing may write into them.
    """

    bounds: Ints
    columns: MutableMapping[str, Column]
    units: Mapping[str, Ints] = field(default_factory=dict)
    # The values that a drawn numeric column can take, in order, where they are known.
    levels: dict[str, Sequence[float]] = field(default_factory=dict)
    # Gives a fixed sample from the process that drew this batch. It settles the levels of
    # factors and the order of groupings, which must not depend on what a batch happens to hold.
    pattern: Callable[[], "Batch"] | None = None
    # What a user's own data call their rows, for messages.
    row_names: Sequence[object] | None = None
    # A row of ones and the rows that some columns are views of, which a design need not copy.
    stacked: Floats | None = None
    # Columns that are known to hold finite numbers only, and so need no check.
    finite: set[str] = field(default_factory=set, init=False)
    # What has been worked out from the units alone, which copies share, and from other columns.
    _unit_memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def is_drawn(self) -> bool:
        """Whether a generator made it. Otherwise it is a user's own data."""
        return self.pattern is not None

    @property
    def settles_levels(self) -> bool:
        """Whether a level that it lacks does not exist. A later batch may lack one by chance."""
        return self.pattern is None or self.pattern() is self

    @cached_property
    def set_of_row(self) -> Ints:
        return block_of_row(self.bounds)

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise unknown("variable", name, self.columns)
        return self.columns[name]

    def put(self, name: str, column: Column, *, finite: bool = False) -> None:
        """Add or replace a column."""
        if name in self.columns:
            self._memo.clear()
            self.finite.discard(name)
        self.columns[name] = column
        if finite:
            self.finite.add(name)

    def row_name(self, row: int) -> str:
        if self.row_names is not None:
            return f"row {self.row_names[row]}"
        return f"row {row - self.bounds[self.set_of_row[row]] + 1}"

    def with_pattern(self, pattern: Callable[[], "Batch"] | None) -> "Batch":
        """A copy into which columns can be put."""
        columns = OnDemand.of(self.columns, lambda column: column)
        copy = replace(self, columns=columns, levels=dict(self.levels), pattern=pattern)
        copy.finite.update(self.finite)
        copy._unit_memo = self._unit_memo
        return copy

    def as_pattern(self) -> "Batch":
        """A copy that is its own pattern."""
        copy: Batch = self.with_pattern(lambda: copy)
        return copy

    def take(self, rows: Ints) -> "Batch":
        """Only these rows, which are in order."""
        columns, units = (
            OnDemand.of(source, lambda column: column.take(rows))
            for source in (self.columns, self.units)
        )
        part = Batch(np.searchsorted(rows, self.bounds), columns, units, self.levels, self.pattern)
        part.finite.update(self.finite)
        return part

    def remember(
        self, what: Hashable, names: Collection[str], compute: Callable[[], Result]
    ) -> Result:
        """Compute once what follows from the named columns, for all the models that need it."""
        memo = self._unit_memo if all(name in self.units for name in names) else self._memo
        if (key := (what, *names)) not in memo:
            memo[key] = compute()
        return memo[key]


def label(value: object) -> str:
    """A value as the name of a level: 2.0 is `2`."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value + 0.0:.0f}" if value.is_integer() else f"{value:.15g}"
    return str(value)


def as_categorical(column: Column, values: Sequence[float] | None = None) -> Categorical:
    """Numbers as labels, sorted as numbers unless `values` lists them in another order."""
    if isinstance(column, Categorical):
        return column
    if isinstance(values, range):
        # A unit's position, which is never missing.
        return Categorical(column.astype(np.int64), tuple(map(str, values)))
    distinct = np.unique(column[~np.isnan(column)]) if values is None else np.array(values, float)
    names = [label(value) for value in distinct.tolist()]
    levels = {name: code for code, name in enumerate(dict.fromkeys(names))}
    order = np.argsort(distinct)
    table = np.array([*(levels[names[index]] for index in order), -1])
    return Categorical(table[np.searchsorted(distinct[order], column)], tuple(levels))


def with_levels(name: str, column: Column, levels: Sequence[str]) -> Categorical:
    """The column under these levels, which must include all that it holds."""
    column = as_categorical(column)
    for other in set(column.used_levels()) - set(levels):
        raise unknown(f"level of {name}", other, levels)
    return column.relevel(levels)


def is_missing(column: Column) -> Bools:
    return column.codes < 0 if isinstance(column, Categorical) else np.isnan(column)


def is_same(first: Column, second: Column) -> bool:
    """Whether they hold the same numbers, or the same codes."""
    left, right = (c.codes if isinstance(c, Categorical) else c for c in (first, second))
    return np.array_equal(left, right, equal_nan=True)


def blanked(column: Column, rows: Bools) -> Column:
    """A copy in which these rows are missing."""
    if isinstance(column, Categorical):
        return Categorical(np.where(rows, -1, column.codes), column.levels)
    copy = column.copy()
    copy[np.flatnonzero(rows)] = np.nan
    return copy
