"""The one path from a model and a batch of data sets to the numbers that are fitted.

The variables are evaluated in every row, then the rows are chosen, then the terms are coded.
"""

from dataclasses import replace

import numpy as np

from simstudy.errors import InputError, located
from simstudy.model.coding import code_terms
from simstudy.model.data import Batch, Categorical
from simstudy.model.design import Design, Grouping, Matrix, Occasions, RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.formula import Bar, Terms
from simstudy.model.naming import list_parameters
from simstudy.model.outcome import Response, read_outcome
from simstudy.model.predictors import read_predictors
from simstudy.model.selection import Selection
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import STRUCTURES
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Bools

MAX_EFFECTS = 100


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
