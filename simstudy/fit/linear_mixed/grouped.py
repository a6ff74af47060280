"""The fast way: one grouping factor or none, a few effects, and independent residuals.

Derivatives are analytic, and a pass costs nothing for each row, as it works on cross-products.
"""

from functools import cache
from itertools import product

import numpy as np

from simstudy.fit.linear_mixed.cells import gather
from simstudy.fit.linear_mixed.engine import Scoring
from simstudy.fit.linear_mixed.moments import Work, fill_moments, packed
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.linear_mixed.profile import Record, Stage, Tables, fill_profile
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import semidefinite_factors
from simstudy.numeric.optimizer import Derivatives


class Grouped:
    precision = 1e-11

    def __init__(self, problem: Problem) -> None:
        self.problem, sets = problem, len(problem.design)
        q, m, s = problem.n_effects, problem.n_fixed + 1, len(problem.scale)
        columns, bounds = problem.columns, problem.design.bounds
        if s:
            standard = columns.standard(bounds)
            columns = columns._replace(predictors=standard[:-1], outcome=standard[-1])
        self.cells = gather(columns, problem.effect_columns, problem.scale, _units(problem), bounds)
        orders = tuple(form.order for form in problem.effects.forms)
        self.tables, self.places, self.free, self.directions = _layout(
            orders, s, problem.restricted
        )
        blocks, weights = np.diff(self.cells.blocks).max(initial=0), packed(s + 1, 0)
        self.work = Work(
            aligned_zeros(blocks * weights * (s > 0), self.cells.values.shape[1] - s, WIDTH),
            aligned_zeros(blocks, 3, q, q, WIDTH),
            aligned_zeros(2 + 3 * s, m, blocks, q, WIDTH),
            aligned_zeros(weights, WIDTH),
        )
        n, (lines, size) = packed(q, 0), self.tables.sources.shape
        self.sizes, self.n_moments = (Fixed(q), Fixed(n)), weights + n * (1 + n + s) + packed(s, 0)
        self.stage = Stage(
            aligned_zeros(2 + lines, m, m, WIDTH),
            aligned_zeros(self.n_moments, 2, WIDTH),
            aligned_zeros(lines, lines, 2, WIDTH),
            np.empty((2, lines, lines)),
        )
        self.record = Record(
            np.empty((sets, lines)),
            np.empty((sets, lines + 1, lines + 1)),
            np.empty((sets, lines + 1, packed(m, 0))),
            np.empty((sets, lines, size)),
        )
        self.latest = np.full((sets, size), np.nan)
        self.unpack = _unpacking(m)

    def _moments(self, sets: Ints, factors: Floats, slopes: Floats, count: int) -> Floats:
        out = np.zeros((-(-len(sets) // WIDTH), count, self.record.products.shape[2] + 1, WIDTH))
        slopes = np.ascontiguousarray(slopes)
        fill_moments(self.cells, self.work, sets, factors, slopes, out, *self.sizes)
        return out

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        (count, size), q, first = points.shape, self.problem.n_effects, len(self.places)
        factors = np.zeros((count, q * q))
        factors[:, self.places] = points[:, :first]
        moments = self._moments(
            sets, factors.reshape(count, q, q), points[:, first:], self.n_moments
        )
        out = Derivatives(np.empty(count), np.empty((count, size)), np.empty((count, size, size)))
        rows = self.cells.n_rows
        fill_profile(moments, self.tables, sets, points, rows, self.stage, self.record, out)
        self.latest[sets] = points
        return out

    def products(self, sets: Ints) -> Floats:
        products = self.record.products[sets]
        slopes = self.record.jacobian[sets].mT @ products[:, 1:]
        return np.concatenate([products[:, :1], slopes], 1)[..., self.unpack]

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        if not points.size or (self.latest[sets] != points).any():
            self.objective(sets, points)
        score, information = self.record.score[sets], self.record.information[sets]
        if len(self.free) < len(information.T):
            score, information = (
                score[:, self.free[:-1]],
                information[:, self.free][:, :, self.free],
            )
        return Scoring(self.directions, score, information)

    def evaluate(self, sets: Ints, entries: Floats) -> tuple[Floats, Floats]:
        effects, _, slopes = self.problem.split(entries)
        moments = self._moments(sets, semidefinite_factors(effects), slopes, 1)
        moments = moments[:, 0].mT.reshape(-1, moments.shape[2])[: len(sets)]
        return moments[:, -1], moments[:, self.unpack]


def _units(problem: Problem) -> Ints:
    """Without random effects, any rows make a unit: deal them into one for each lane."""
    if problem.levels:
        return problem.levels[0].group.codes
    bounds, n_rows = problem.design.bounds, problem.n_rows
    positions = np.arange(bounds[-1]) - np.repeat(bounds[:-1], n_rows)
    return positions * WIDTH // np.repeat(n_rows, n_rows)


def _line(row: int, column: int) -> int:
    return packed(max(row, column), min(row, column))


@cache
def _unpacking(order: int) -> Ints:
    return np.array([[_line(row, column) for column in range(order)] for row in range(order)])


@cache
def _layout(orders: tuple[int, ...], s: int, restricted: bool) -> tuple[Tables, Ints, Ints, Floats]:
    """The tables; each working parameter's place in the factor; the model's lines, and in entries.

    Uncorrelated terms use only some of the lines. The log dispersion counts as the last.
    """
    q, terms = sum(orders), np.repeat(np.arange(len(orders)), orders)
    pairs = [(row, column) for row in range(q) for column in range(row + 1)]
    own = [(row, column) for row, column in pairs if terms[row] == terms[column]]
    n, size = len(pairs), len(own) + s
    sources, bends = np.full((n + s, size), size), np.full((size, size), -1)
    sources[n:, len(own) :] += np.eye(s, dtype=np.int64)
    directions = np.zeros((size, 1, q * q + 1 + s))
    directions[len(own) :, 0, q * q + 1 :] = np.eye(s)
    for k, (row, column) in enumerate(own):
        np.add.at(directions[k, 0], [row * q + column, column * q + row], 1)
        for other, (partner, shared) in enumerate(own):
            if shared == column:
                sources[_line(row, partner), k], bends[k, other] = other, _line(row, partner)
    tables = Tables(*_second_derivatives(pairs, s), sources, bends, n, restricted)
    places = np.array([row * q + column for row, column in own], np.int64)
    free = np.array([*(pairs.index(pair) for pair in own), *range(n, n + s + 1)])
    return tables, places, free, directions


def _second_derivatives(pairs: list[tuple[int, int]], s: int) -> tuple[Ints, Floats]:
    n = len(pairs)
    moments, weights = np.zeros((n + s, n + s, 4), np.int64), np.zeros((n + s, n + s, 4))
    sums = n + packed(s + 1, 0)
    for (x, first), (z, second) in product(enumerate(pairs), repeat=2):
        weights[x, z] = 1
        moments[x, z] = [
            sums + _line(i, k) * n + _line(j, last)
            for (i, j), (k, last) in product((first, first[::-1]), (second, second[::-1]))
        ]
    for w in range(s):
        moments[n + w, :n, 0], weights[n + w, :n, 0] = sums + n * (n + w) + np.arange(n), 1
        for other in range(w + 1):
            pair = packed(w, other)
            moments[n + w, n + other, :2] = 1 + n + s + pair, sums + n * (n + s) + pair
            weights[n + w, n + other, :2] = -1, 1
    return moments, weights
