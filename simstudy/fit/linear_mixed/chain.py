"""The way that fits AR(1) residuals alone, under which V^-1 ties each row only to its neighbours.

Two successive rows a and b of a subject, with the correlation r, give two links: a - b with u = r,
and a + b with u = -r. A link l adds log(1 - u) to log det V, and l l' u / (2 - 2 u) to M = A' A.
So the sums of l l' for each lag and sign serve every pass.
"""

import numpy as np

from simstudy.fit.cross_products import add_mean_products
from simstudy.fit.linear_mixed.engine import Scoring, factored
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.model.design import Occasions
from simstudy.model.grouping import batch_codes
from simstudy.model.sorting import sort_rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_products, block_sums, bounds_of
from simstudy.numeric.optimizer import Derivatives

# REML can peak at a rho of 1, as for a single series. V has no inverse there.
LARGEST_RHO = 1 - 1e-9


class Chain:
    precision = 1e-8

    def __init__(self, problem: Problem, at: Occasions) -> None:
        self.problem, m = problem, problem.n_fixed + 1
        later = np.flatnonzero(np.diff(batch_codes(at.subject, problem.design.bounds)) == 0) + 1
        lags = np.diff(at.times).astype(np.int64)[later - 1]
        bounds = np.searchsorted(later, problem.design.bounds)
        order = sort_rows([lags], bounds)
        later, lags = later[order], lags[order]
        runs = np.union1d(np.flatnonzero(lags[1:] != lags[:-1]) + 1, bounds)
        # Each run of one lag gives two kinds of link. Data set `i` has `bounds[i]:bounds[i + 1]`.
        self.bounds = 2 * np.searchsorted(runs, bounds)
        self.lags, self.counts = np.repeat(lags[runs[:-1]], 2), np.repeat(np.diff(runs), 2)
        (x, y), means = problem.columns.table, np.zeros((len(self.lags), m, m))
        for kind, link in enumerate([np.subtract, np.add]):
            links = link(x[:, 1:], x[:, :-1]).take(later - 1, 1), link(y[later], y[later - 1])
            add_mean_products(links, runs, means[kind::2])
        back = problem.columns.transform[block_of_row(self.bounds)]
        means = back @ (means + np.tril(means, -1).mT) @ back.mT
        self.sums = means.reshape(-1, m * m).T * self.counts
        self.latest = np.full((len(problem.design), 2, m, m), np.nan)

    def evaluate(self, sets: Ints, entries: Floats) -> tuple[Floats, Floats]:
        totals, products = self._sums(sets, self.problem.split(entries)[1][:, 0, 1])
        return totals[:, 0], products[:, 0]

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        rho, rate = LARGEST_RHO * np.sin(points[:, 0]), LARGEST_RHO * np.cos(points[:, 0])
        (value, slope, bend), _, products = self._by_rho(sets, rho)
        products[:, 1] *= rate[:, None, None]
        self.latest[sets] = products[:, :2]
        hessian = bend * rate**2 - slope * rho
        return Derivatives(value, (slope * rate)[:, None], hessian[:, None, None])

    def products(self, sets: Ints) -> Floats:
        return self.latest[sets]

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        """The information is ML's, or none where the coefficients leave the likelihood flat."""
        (_, slope, bend), totals, _ = self._by_rho(sets, LARGEST_RHO * np.sin(points[:, 0]))
        n_rows = self.problem.n_rows[sets]
        own = totals[:, 3] * (np.hypot(slope, bend) > self.precision * n_rows)
        information = np.stack([own, totals[:, 1], totals[:, 1], n_rows], 1).reshape(-1, 2, 2) / 2
        return Scoring(np.tile([0.0, 1, 1, 0], (1, len(sets), 1)), slope[:, None], information)

    def _by_rho(self, sets: Ints, rho: Floats) -> tuple[Floats, Floats, Floats]:
        """The objective and its two derivatives (3, sets), then `_sums` with M `factored`."""
        totals, products = self._sums(sets, rho)
        pivots, first, second = factored(products).diagonal(0, 2, 3).swapaxes(0, 1)
        # How often the log of each pivot's square counts in the deviance.
        shares = np.full(pivots.shape, float(self.problem.restricted))
        shares[:, -1] = self.problem.dispersion_df[sets]
        second = second + first**2 - 2 * (np.tril(products[:, 1]) ** 2).sum(2)
        terms = (shares * np.stack([2 * np.log(pivots), first, second])).sum(2)
        return -0.5 * (totals[:, :3].T + terms), totals, products

    def _sums(self, sets: Ints, rho: Floats) -> tuple[Floats, Floats]:
        """log det V, its two derivatives by rho and twice the information; then M and its two."""
        each, m = np.diff(self.bounds)[sets], self.problem.n_fixed + 1
        bounds = bounds_of(each)
        own = np.repeat(self.bounds[sets] - bounds[:-1], each) + np.arange(bounds[-1])
        lag, sign, rho = self.lags[own], 1 - 2 * (own % 2), np.repeat(rho, each)
        u = sign * rho**lag
        # The derivatives of u, over 1 - u.
        first = sign * lag * rho ** (lag - 1) / (1 - u)
        second = sign * lag * (lag - 1) * rho ** np.maximum(lag - 2, 0) / (1 - u)
        logs = np.stack([np.log1p(-u), -first, -second - first**2, first**2])
        weights = np.stack([u, first, second + 2 * first**2]) / (2 - 2 * u)
        products = block_products(weights, self.sums.take(own, 1), bounds).reshape(-1, 3, m, m)
        products[:, 0] += self.problem.n_rows[sets, None, None] * np.eye(m)
        return block_sums(self.counts[own] * logs, bounds), products
