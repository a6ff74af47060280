"""The full log-likelihood at any values of the named parameters."""

from functools import cached_property

import numpy as np

from simstudy.fit.linear_mixed.choice import choose_engine
from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.general.layout import independent_units
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.subsets import regrouped
from simstudy.numeric.arrays import Floats, Ints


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
        units = independent_units(self.problem)
        order = np.argsort(units, kind="stable")
        bounds = np.append(np.flatnonzero(np.diff(units[order], prepend=-1)), len(order))
        with np.errstate(all="ignore"):
            problem = Problem(regrouped(self.problem.design, order, bounds), self.problem.spec)
        firsts = np.searchsorted(bounds, self.problem.design.bounds)
        return MixedLikelihood(problem, choose_engine(problem)), firsts
