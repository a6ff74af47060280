"""The values of a model's variables in a batch, and the rows in which they are usable."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simstudy.errors import InputError
from simstudy.model.data import Batch, Categorical, Column, as_categorical
from simstudy.model.evaluate import Scope
from simstudy.model.expression import Call, Expression, Name, is_call, names_in, plain_column
from simstudy.model.functions import Polynomial, check_arguments, poly_arguments, polynomial
from simstudy.model.grouping import unit_key, unit_sums
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Floats, Ints

Values = Column | Polynomial


class Variables:
    """Evaluates each expression once, and notes the rows that are incomplete or impossible.

    An impossible value in a user's data is an error that names its row. In drawn data it spoils
    its data set alone.
    """

    def __init__(self, spec: ModelSpec, batch: Batch, scope: Scope | None = None) -> None:
        self.batch = batch
        self.spec = spec
        subjects = [spec.residual.subject] if spec.residual else spec.groups or [()]
        subject = subjects[0] if len(subjects) == 1 else None
        self.scope = scope or Scope(batch, subject, spec.levels)
        self.incomplete: Bools | None = None
        self.faults: list[tuple[Bools, Callable[[int], str]]] = []
        self._values: dict[Expression, Values] = {}

    @property
    def sample(self) -> Scope:
        """Evaluates in the data that settle the model's levels."""
        return (
            Variables(self.spec, self.batch.pattern()).scope if self.batch.pattern else self.scope
        )

    def get(self, expression: Expression, name: str) -> Values:
        if expression not in self._values:
            self._values[expression] = self._checked(expression, name)
        return self._values[expression]

    def numbers(self, expression: Expression, name: str) -> Floats:
        values = self.get(expression, name)
        return values if isinstance(values, np.ndarray) else self.scope.numbers(expression)

    def categories(self, expression: Expression, name: str) -> Categorical:
        if not is_call(expression, "factor"):
            expression = Call("factor", (expression,))
        values = self.get(expression, name)
        assert isinstance(values, Categorical)
        return values

    def require_units(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.batch.units:
                self.leave_out(unit_key(self.batch, name) < 0)

    def leave_out(self, rows: Bools) -> None:
        if rows.any():
            self.incomplete = rows if self.incomplete is None else self.incomplete | rows

    def forbid(self, rows: Bools, fault: Callable[[int], str]) -> None:
        """Mark rows as impossible, should the model use them. `fault` describes one."""
        if rows.any():
            self.faults.append((rows, fault))

    def raise_faults(self) -> None:
        for places, fault in self._faults_in_use():
            others = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
            raise InputError(f"{self.batch.row_name(places[0])}{others}: {fault(places[0])}")

    def impossible_sets(self) -> Bools | None:
        """Raise the first fault of a user's data, or give the drawn data sets that have one."""
        if not self.batch.is_drawn:
            self.raise_faults()
        if not (faults := self._faults_in_use()):
            return None
        rows = np.concatenate([places for places, _ in faults])
        return np.bincount(self.batch.set_of_row[rows], minlength=len(self.batch)) > 0

    def _faults_in_use(self) -> list[tuple[Ints, Callable[[int], str]]]:
        complete = True if self.incomplete is None else ~self.incomplete
        faults = [(np.flatnonzero(rows & complete), fault) for rows, fault in self.faults]
        return [(places, fault) for places, fault in faults if len(places)]

    def _stated_levels(self, expression: Expression) -> tuple[str, ...] | None:
        has_reference = isinstance(expression, Call) and expression.keywords
        return None if has_reference else dict(self.spec.levels).get(plain_column(expression) or "")

    def _checked(self, expression: Expression, name: str) -> Values:
        if is_call(expression, "poly"):
            source = self.numbers(poly_arguments(expression)[0], name)
            columns = polynomial(expression, source, source, partial(unit_sums, self.batch, ()))
            few = ~np.isfinite(columns[-1]) & np.isfinite(source)
            self.forbid(few, lambda _: f"{name} needs more distinct values than its degree")
            return Polynomial(columns)
        if is_call(expression, "offset"):
            check_arguments(expression, (1,), ())
            return self.numbers(expression.arguments[0], name)
        column = self.scope.column(expression)
        if isinstance(column, Categorical) or self._stated_levels(expression):
            return self._with_fixed_levels(expression, as_categorical(column), name)
        if isinstance(expression, Name) and expression.name in self.batch.finite:
            return column
        if not (finite := np.isfinite(column)).all():
            absent = ~finite & self.scope.absent(expression)
            self.leave_out(absent)
            self.forbid(~finite & ~absent, lambda row: f"{name} is {column[row]}, not a number")
        return column

    def _with_fixed_levels(self, source: Expression, column: Categorical, name: str) -> Categorical:
        self.leave_out(column.codes < 0)
        levels = self._stated_levels(source)
        if levels is None and self.batch.is_drawn:
            sample = self.sample
            levels = sample.batch.remember(
                ("levels", source),
                names_in(source),
                lambda: as_categorical(sample.column(source)).levels,
            )
        if levels is None or levels == column.levels:
            return column
        fixed = column.relevel(levels)
        self.forbid(
            (fixed.codes < 0) & (column.codes >= 0),
            lambda row: (
                f"{name} is '{column.levels[column.codes[row]]}', "
                f"which is not among its levels: {', '.join(fixed.levels[:20])}"
            ),
        )
        return fixed
