"""The fast way: one grouping factor or none, a few effects, and independent residuals.

Derivatives are analytic, and a pass costs nothing for each row, as it works on cross-products.
"""

from functools import cache

import numpy as np

from simstudy.fit.linear_mixed.engine import Scoring
from simstudy.fit.linear_mixed.grouped.cells import gather
from simstudy.fit.linear_mixed.grouped.moments import Lines
from simstudy.fit.linear_mixed.grouped.profile import Record, fill_profile, fill_values
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.random_effects import free_entries
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import semidefinite_factors
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.traced import traced


class Grouped:
    precision = 1e-11

    def __init__(self, problem: Problem) -> None:
        self.problem, sets, m = problem, len(problem.design), problem.n_fixed + 1
        free = free_entries([form.order for form in problem.effects.forms])
        self.lines = lines = Lines(problem.n_effects, free, len(problem.scale))
        self.cells, v = gather(problem), lines.size
        shapes = (sets, v), (sets, v + 1, v + 1), (sets, v + 1, m, m), (m, m), (3, lines.moments)
        self.record, self.latest = Record(*map(np.empty, shapes)), np.full((sets, v), np.nan)

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        (count, v), restricted = points.shape, float(self.problem.restricted)
        out = Derivatives(np.empty(count), np.empty((count, v)), np.empty((count, v, v)))
        self.latest[sets] = points = np.ascontiguousarray(points)
        traced(fill_profile, self.lines)(self.cells, restricted, sets, points, self.record, out)
        return out

    def products(self, sets: Ints) -> Floats:
        return self.record.products[sets]

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        if not points.size or (self.latest[sets] != points).any():
            self.objective(sets, points)
        score, information = self.record.score[sets], self.record.information[sets]
        return Scoring(_directions(self.lines), score, information)

    def evaluate(self, sets: Ints, entries: Floats) -> tuple[Floats, Floats]:
        effects, _, slopes = self.problem.split(entries)
        factors, m = semidefinite_factors(effects), self.problem.n_fixed + 1
        free = [factors[:, i, j] for i, j in self.lines.free]
        points = np.ascontiguousarray(np.column_stack([*free, slopes]))
        found = np.empty(len(sets)), np.empty((len(sets), m, m))
        traced(fill_values, self.lines)(self.cells, sets, points, found)
        return found


@cache
def _directions(lines: Lines) -> Floats:
    """Each line as a change of the entries: those of G, the residual's 1, and t."""
    n, size = len(lines.free), lines.effects**2
    directions = np.zeros((lines.size, 1, size + 1 + lines.scale))
    directions[:n, 0, :size] = np.reshape(lines.changes(), (n, size))
    directions[n:, 0, size + 1 :] = np.eye(lines.scale)
    return directions
