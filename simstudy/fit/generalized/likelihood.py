"""The log-likelihood as a function of the named parameters, for profiles and for sampling."""

from functools import cached_property

import numpy as np

from simstudy.fit.generalized.problem import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row


class NamedLikelihood:
    """A `Likelihood` with each data set's own number of nodes, which is 0 where there is none."""

    def __init__(self, problem: Problem, nodes: Ints) -> None:
        self.problem, self.nodes = problem, nodes

    def __call__(self, sets: Ints, values: Floats) -> Floats:
        problem = self.problem
        gap_counts = None if problem.rows.gaps is None else problem.gap_counts[:, None]
        return self._shares(sets, values, problem.constant[:, None], gap_counts)[:, 0]

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        return self._shares(sets, values, *self._unit_sums)

    def _shares(
        self, sets: Ints, values: Floats, constant: Floats, gap_counts: Floats | None
    ) -> Floats:
        """`constant` is (all sets, units), and `gap_counts` (all sets, units, gaps)."""
        problem, points, units = self.problem, self._direct(sets, values), constant.shape[1]
        nodes = self.nodes[sets] * np.isfinite(points).all(axis=1)
        found = np.full((len(sets), units), np.nan)
        for count in set(nodes.tolist()) - {0}:
            chosen = nodes == count
            integral = problem.integral(count > 1, by_unit=units > 1)
            found[chosen] = integral.values(sets[chosen], points[chosen], count, units)
        found += constant[sets]
        if gap_counts is not None:
            gaps = np.diff(values[:, problem.located - gap_counts.shape[2] - 1 : problem.located])
            terms = np.log(-np.expm1(-np.where(gaps > 0, gaps, np.nan)))
            found += (gap_counts[sets] * terms[:, None]).sum(axis=2)
        return np.where(np.isfinite(found), found, -np.inf)

    def _direct(self, sets: Ints, values: Floats) -> Floats:
        """The direct points of `any_effects`; NaN where the values are impossible."""
        problem, random = self.problem, self.problem.random
        factors = random.effects.factors_from(sets, values[:, random.span])
        factor = random.factor(factors, (len(sets),)).reshape(len(sets), -1)
        shape = np.zeros((len(sets), 1))
        if problem.rows.shaped:
            shape = 1 / np.where(values[:, -1:] > 0, values[:, -1:], np.nan)
        return np.hstack([problem.working(sets, values[:, : problem.located]), factor, shape])

    @cached_property
    def _unit_sums(self) -> tuple[Floats, Floats | None]:
        rows = self.problem.rows
        sets, places = block_of_row(rows.bounds), np.zeros(len(rows.outcome), np.int64)
        for count in set(self.nodes.tolist()) - {0}:
            layout = self.problem.integral(count > 1, by_unit=True).layout
            own = layout.seats(layout.packing.levels) - layout.lanes * layout.packing.blocks[sets]
            places = np.where(self.nodes[sets] == count, own, places)
        units = sets, places
        constant = np.zeros((len(self.nodes), units[1].max(initial=0) + 1))
        np.add.at(constant, units, 0.0 if rows.constant is None else rows.constant)
        if rows.gaps is None:
            return constant, None
        gap_counts = np.zeros((*constant.shape, len(rows.gaps)))
        np.add.at(gap_counts, units, rows.gaps.T)
        return constant, gap_counts
