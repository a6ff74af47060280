"""Chooses and sorts the rows of a design."""

from typing import TypeVar

import numpy as np

from simstudy.errors import InputError
from simstudy.model.data import Batch, Categorical, is_missing, label
from simstudy.model.design import Grouping
from simstudy.model.formula import squeeze
from simstudy.model.grouping import first_rows, group_rows, positions
from simstudy.model.sorting import number_units, sort_rows, ties
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Bools, Ints

Group = tuple[str, ...]
Taken = TypeVar("Taken", bound=Values | Ints | None)


class Selection:
    """The complete rows of the possible data sets, sorted as `Design` describes.

    `rows` is None where they are all the batch's, in its order.
    """

    def __init__(self, variables: Variables, times: Categorical | None) -> None:
        self.batch, self.spec = variables.batch, variables.spec
        # From the fewest units to the most.
        self.groups = list(self.spec.groups)
        if len(self.groups) > 1:
            sample = variables.pattern.batch
            self.groups.sort(key=lambda group: group_rows(sample, group).counts.sum())
        self.rows, self.bounds = self._order(variables, times), self.batch.bounds
        self.impossible = variables.impossible_sets()
        unusable = variables.incomplete
        if self.impossible is not None:
            spoilt = self.impossible[self.batch.set_of_row]
            unusable = spoilt if unusable is None else spoilt | unusable
        if unusable is not None:
            self._keep(~unusable)
        self._groupings: dict[Group, Grouping] = {}

    def take(self, values: Taken) -> Taken:
        """The chosen rows of a column of the batch."""
        if values is None or self.rows is None:
            return values
        return values.take(self.rows)  # type: ignore[return-value]

    def grouping(self, group: Group) -> Grouping:
        if group not in self._groupings:
            whole = group_rows(self.batch, group)
            codes, counts, labels = self.take(whole.codes), whole.counts, None
            if len(codes) < self.batch.n_rows:
                codes, counts = number_units([codes], self.bounds)
            if len(self.batch) == 1 and not self.batch.is_drawn:
                rows = self.take(np.arange(self.batch.n_rows))[first_rows(codes, counts[0])]
                labels = _unit_labels(self.batch, group, rows)
            self._groupings[group] = Grouping(squeeze(whole.name), codes, counts, labels)
        return self._groupings[group]

    def _order(self, variables: Variables, times: Categorical | None) -> Ints | None:
        batch, residual = self.batch, self.spec.residual
        keys = [group_rows(batch, group).codes for group in self.groups]
        names = [name for group in self.groups for name in group]
        if residual and times:
            subject = group_rows(batch, residual.subject)
            _forbid_repeats(variables, subject, times)
            keys += [subject.codes, times.codes]
            names += residual.columns

        def sort() -> Ints | None:
            return sort_rows(keys, batch.bounds) if ties(keys, batch.bounds) is None else None

        return batch.remember(
            ("order", *self.groups, residual, times and times.levels), names, sort
        )

    def _keep(self, usable: Bools) -> None:
        batch, kept = self.batch, np.flatnonzero(usable)
        if not len(kept) and len(batch) == 1 and not batch.is_drawn:
            empty = [name for name in self.spec.columns if is_missing(batch.column(name)).all()]
            cause = f": '{empty[0]}' has none" if empty else ""
            raise InputError(f"no row has a value for every variable of the model{cause}")
        self.rows = kept if self.rows is None else self.rows[usable[self.rows]]
        self.bounds = np.searchsorted(kept, batch.bounds)


def _forbid_repeats(variables: Variables, subject: Grouping, times: Categorical) -> None:
    bounds, incomplete = variables.batch.bounds, variables.incomplete
    tied = ties([subject.codes, times.codes], bounds)
    if tied is not None and not tied.any():
        return
    codes = times.codes if incomplete is None else np.where(incomplete, -1, times.codes)
    cells = Grouping("", *number_units([subject.codes, codes], bounds))
    variables.forbid(
        positions(cells, bounds) > 0,
        lambda row: (
            f"this {subject.name} has the occasion '{times.levels[codes[row]]}' twice; "
            "a residual structure needs at most one row for each subject and time"
        ),
    )


def _unit_labels(batch: Batch, group: Group, rows: Ints) -> tuple[str, ...]:
    """What the data call the units to which these rows belong."""
    parts = []
    for name in group:
        column = batch.columns[name].take(rows)
        if isinstance(column, Categorical):
            parts.append([column.levels[code] for code in column.codes])
        else:
            parts.append([label(value) for value in column.tolist()])
    return tuple(map(":".join, zip(*parts, strict=True)))
