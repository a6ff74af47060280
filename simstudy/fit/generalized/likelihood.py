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
        return self._shares(sets, values, self.problem.tallies[sets, None])[:, 0]

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        return self._shares(sets, values, self._unit_tallies[sets])

    @np.errstate(all="ignore")
    def _shares(self, sets: Ints, values: Floats, tallies: Floats) -> Floats:
        """`tallies` sums those of the rows in each unit: (sets, units, tallies)."""
        problem, random, units = self.problem, self.problem.random, tallies.shape[1]
        factors = random.effects.factors_from(sets, values[:, random.span])
        theta = values[:, -1:] if problem.rows.shaped else np.full((len(sets), 1), np.inf)
        coefficients, shape = values[:, : problem.located], 1 / np.where(theta > 0, theta, np.nan)
        entries, found = random.free_entries(factors, (len(sets),)), tallies[..., 0] * np.nan
        points = np.hstack([problem.working(sets, coefficients), entries, shape])
        nodes = self.nodes[sets] * np.isfinite(points).all(axis=1)
        for count in set(nodes.tolist()) - {0}:
            integral, chosen = problem.integral(count > 1, by_unit=units > 1), nodes == count
            found[chosen] = integral.evaluate(sets[chosen], points[chosen], count, units)[0]
        gaps = np.log(-np.expm1(-np.diff(coefficients[:, -tallies.shape[2] :])))
        found += tallies[..., 0] + (tallies[..., 1:] * gaps[:, None]).sum(axis=2)
        return np.where(np.isfinite(found), found, -np.inf)

    @cached_property
    def _unit_tallies(self) -> Floats:
        rows = self.problem.rows
        sets, units = block_of_row(rows.bounds), np.zeros(len(rows.outcome), np.int64)
        for count in set(self.nodes.tolist()) - {0}:
            layout = self.problem.integral(count > 1, by_unit=True).layout
            own = layout.seats(layout.packing.levels) - layout.lanes * layout.packing.blocks[sets]
            units = np.where(self.nodes[sets] == count, own, units)
        tallies = np.zeros((len(self.nodes), units.max(initial=0) + 1, len(rows.tallies)))
        np.add.at(tallies, (sets, units), rows.tallies.T)
        return tallies
