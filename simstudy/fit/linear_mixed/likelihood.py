"""The full log-likelihood at any values of the named parameters."""

from functools import cached_property

import numpy as np

from simstudy.fit.linear_mixed.choice import choose_engine
from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.subsets import regrouped
from simstudy.model.design import Design
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import unit_rows


class MixedLikelihood:
    def __init__(self, problem: Problem, engine: Engine) -> None:
        self.problem, self.engine = problem, engine

    def __call__(self, sets: Ints, values: Floats) -> Floats:
        problem = self.problem
        with np.errstate(all="ignore"):
            entries, log_dispersion = problem.from_values(sets, values[:, problem.n_fixed :])
            log_determinant, products = self.engine.evaluate(sets, entries)
            contrast = problem.contrast(sets, values[:, : problem.n_fixed])
            squares = ((products * contrast[:, None]).sum(2) * contrast).sum(1)
            log_variance = log_dispersion + np.log(2 * np.pi * problem.sd[sets] ** 2)
            deviance = log_determinant + squares * np.exp(-log_dispersion)
            deviance += problem.n_rows[sets] * log_variance - problem.log_weights[sets]
        return np.where(np.isfinite(deviance), -deviance / 2, -np.inf)

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        """Crossed units are not independent, so all that are linked count as one."""
        likelihood, firsts = self._units
        counts = np.diff(firsts)[sets]
        places, rows = np.nonzero(np.arange(counts.max(initial=0))[:, None] < counts)
        shares = np.zeros((len(sets), counts.max(initial=0)))
        shares[rows, places] = likelihood(firsts[sets[rows]] + places, values[rows])
        return shares

    @cached_property
    def _units(self) -> tuple["MixedLikelihood", Ints]:
        """The likelihood with each independent unit as a data set, and where each set's begin."""
        order, bounds = unit_rows(_independent_units(self.problem.design))
        with np.errstate(all="ignore"):
            problem = Problem(regrouped(self.problem.design, order, bounds), self.problem.spec)
        firsts = np.searchsorted(bounds, self.problem.design.bounds)
        return MixedLikelihood(problem, choose_engine(problem)), firsts


def _independent_units(design: Design) -> Ints:
    """Rows that are linked get one number, which rises from one data set to the next."""
    units, before = np.arange(len(design.outcome)), np.zeros(0, np.int64)
    while not np.array_equal(units, before):
        before = units
        for codes in (batch_codes(group, design.bounds) for group in design.groupings):
            least = np.full(len(codes), len(codes))
            np.minimum.at(least, codes, units)
            units = units[least[codes]]
    return np.unique(units, return_inverse=True)[1]
