"""The one path from a model and a batch of data sets to the numbers that are fitted.

The variables are evaluated in every row, then the rows are chosen, then the terms are coded.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from simstudy.errors import InputError, located
from simstudy.model.coding import code_terms
from simstudy.model.data import Batch, Categorical, as_categorical, is_missing
from simstudy.model.design import Design, Grouping, Matrix, Occasions, RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.formula import Bar, Terms, squeeze
from simstudy.model.grouping import first_rows, group_rows, positions
from simstudy.model.inputs import Response, read_outcome, read_predictors
from simstudy.model.naming import list_parameters
from simstudy.model.sorting import number_units, sort_rows, ties
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import STRUCTURES
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Bools, Ints

MAX_EFFECTS = 100
Group = tuple[str, ...]
Taken = TypeVar("Taken", bound=Values | Ints | None)


def build_design(
    spec: ModelSpec, batch: Batch, keep: Bools | None = None, *, strict: bool = False
) -> Design:
    """The design of each data set. `keep` masks rows after the variables are evaluated.

    `strict` is for checking a model on drawn data: if no data set is possible, it says why.
    """
    variables = Variables(spec, batch)
    with located("formula"):
        response = read_outcome(variables)
    if keep is not None:
        variables.leave_out(~keep)
    design = Builder(variables).design(response)
    if strict and design.impossible is not None and design.impossible.all():
        variables.raise_faults()
    if not (design.location.names or design.random or FAMILIES[spec.family].has_thresholds):
        raise InputError(f"the formula '{spec.formula}' has nothing to estimate")
    if sum(len(term.effects.names) for term in design.scale_random) > 2:
        raise InputError("the random part of `scale` must be an intercept and at most one slope")
    return design


class Builder:
    """Codes a model's predictors in the rows that are usable once they are evaluated."""

    def __init__(self, variables: Variables) -> None:
        self.spec = variables.spec
        values, self.weights, self.times = read_predictors(variables)
        self.chosen = Selection(variables, self.times)
        self.values = {variable: self._kept(column) for variable, column in values.items()}

    def design(self, response: Response) -> Design:
        spec, chosen = self.spec, self.chosen
        offsets = [np.asarray(self.values[offset]) for offset in spec.formula.offsets]
        with located("formula"):
            location = self._matrix(
                spec.formula.fixed, hide_intercept=FAMILIES[spec.family].has_thresholds
            )
            random = self._random_terms(spec.formula.random, location)
        design = Design(
            chosen.bounds,
            chosen.rows,
            parameters=(),
            outcome=chosen.take(response.values),
            location=location,
            random=random,
            scale=self._variance_matrix("scale", location),
            scale_random=self._random_terms(spec.scale_random, location),
            between=self._variance_matrix("between"),
            scale_between=self._variance_matrix("scale_between"),
            occasions=self._occasions(),
            cluster=self._cluster(),
            categories=response.categories,
            trials=chosen.take(response.trials),
            offset=sum(offsets[1:], offsets[0]) if offsets else None,
            weights=chosen.take(self.weights),
            impossible=chosen.impossible,
        )
        return replace(design, parameters=list_parameters(spec, design))

    def _kept(self, values: Values) -> Values:
        """A user's data lose the levels that no row has, as in R; drawn data keep them."""
        values = self.chosen.take(values)
        if isinstance(values, Categorical) and not self.chosen.batch.is_drawn:
            return values.relevel(values.used_levels())
        return values

    def _matrix(
        self, terms: Terms, known: Matrix | None = None, *, hide_intercept: bool = False
    ) -> Matrix:
        n_rows, stacked = int(self.chosen.bounds[-1]), self.chosen.batch.stacked
        return code_terms(terms, self.values, n_rows, hide_intercept, known, stacked)

    def _variance_matrix(self, key: str, known: Matrix | None = None) -> Matrix | None:
        if key not in self.spec.formulas:
            return None
        with located(key):
            return self._matrix(self.spec.formulas[key].fixed, known, hide_intercept=key != "scale")

    def _random_terms(self, bars: tuple[Bar, ...], known: Matrix) -> tuple[RandomTerm, ...]:
        terms = []
        for bar in sorted(bars, key=lambda bar: self.chosen.groups.index(bar.group)):
            group, effects = self.chosen.grouping(bar.group), self._matrix(bar.effects, known)
            size, apart = len(effects.names), bar.structure == "diag"
            least = 1 if apart else STRUCTURES[bar.structure].least_levels
            if not least <= size <= MAX_EFFECTS:
                raise InputError(
                    f"a random term of {bar.name} has {size} effects, "
                    f"but needs from {least} to {MAX_EFFECTS}"
                )
            if apart:
                terms += [RandomTerm(group, _one_column(effects, j)) for j in range(size)]
            else:
                terms.append(RandomTerm(group, effects, bar.structure))
        return tuple(terms)

    def _occasions(self) -> Occasions | None:
        if self.spec.residual is None or self.times is None:
            return None
        times = self._kept(self.times)
        assert isinstance(times, Categorical)
        subject = self.chosen.grouping(self.spec.residual.subject)
        return Occasions(subject, times.codes, times.levels)

    def _cluster(self) -> Grouping | None:
        if not self.spec.se.startswith("cr"):
            return None
        subject = [self.spec.residual.subject] if self.spec.residual else []
        return self.chosen.grouping(self.spec.cluster or [*self.chosen.groups, *subject][0])


def _one_column(matrix: Matrix, column: int) -> Matrix:
    (term,) = (name for name, columns in matrix.terms.items() if column in columns)
    place = slice(column, column + 1)
    return Matrix(
        matrix.names[place], matrix.values[place], {term: (0,)}, matrix.parts[place], matrix.levels
    )


class Selection:
    """The complete rows of the possible data sets, sorted as `Design` describes.

    `rows` is None where they are all the batch's, in its order.
    """

    def __init__(self, variables: Variables, times: Categorical | None) -> None:
        self.batch, self.spec = variables.batch, variables.spec
        # From the fewest units to the most.
        self.groups = list(self.spec.groups)
        if len(self.groups) > 1:
            sample = variables.sample.batch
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
    columns = (as_categorical(batch.columns[name].take(rows)) for name in group)
    parts = ([column.levels[code] for code in column.codes.tolist()] for column in columns)
    return tuple(map(":".join, zip(*parts, strict=True)))
