"""The way that fits `ar1` or `cs` residuals alone, under which V^-1 is I plus a few kinds of link.

A link l with a number u adds log(1 - u) to log det V, and l l' u / (2 - 2 u) to M = A' A. Each u is
a multiple of a power of rho, so the sums of l l' for each kind serve every pass.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.cross_products import Table, add_mean_products
from simstudy.fit.linear_mixed.engine import Scoring, factored
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.model.design import Occasions
from simstudy.model.grouping import batch_codes
from simstudy.model.sorting import sort_rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import (
    block_of_row,
    block_products,
    block_sums,
    bounds_of,
    joined_ranges,
)
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.symbols import mirrored

# REML can peak at an end of rho's range, as for a single series. V has no inverse there.
MARGIN = 1e-9
# A likelihood that still gains this much over the margin has no maximum.
UNBOUNDED = 0.01


class Kinds(NamedTuple):
    """Data set `i` has the kinds `bounds[i]:bounds[i + 1]`, and u is `multiples * rho**lags`."""

    bounds: Ints
    multiples: Ints
    lags: Ints
    counts: Ints
    sums: Floats


def _neighbours(problem: Problem, subjects: Ints, times: Ints) -> Kinds:
    """Successive rows a and b with the correlation r give a - b with u = r, and a + b with -r."""
    (x, y), later = problem.columns.table, np.flatnonzero(np.diff(subjects) == 0) + 1
    lags, sets = np.diff(times).astype(np.int64), np.searchsorted(later, problem.design.bounds)
    later, runs, bounds = _runs(later, lags[later - 1], sets)
    sums = []
    for link in np.subtract, np.add:
        links = link(x[:, 1:], x[:, :-1]).take(later - 1, 1), link(y[later], y[later - 1])
        sums.append(_products(problem, links, runs, bounds))
    lags, counts = lags[later[runs[:-1]] - 1].repeat(2), np.diff(runs).repeat(2)
    signs, m = np.resize([1, -1], len(lags)), problem.n_fixed + 1
    return Kinds(2 * bounds, signs, lags, counts, np.stack(sums, 1).reshape(-1, m, m))


def _totals(problem: Problem, subjects: Ints, _: Ints) -> Kinds:
    """The total of a subject's n rows has u = (1 - n) rho, and each contrast of them has rho."""
    sizes, rows = np.bincount(subjects), problem.n_rows
    firsts, counts = bounds_of(sizes)[:-1], problem.design.groupings[0].counts
    order, runs, bounds = _runs(np.arange(len(sizes)), sizes, bounds_of(counts))
    x, y = (np.add.reduceat(own, firsts, -1).take(order, -1) for own in problem.columns.table)
    sizes = sizes[order[runs[:-1]]]
    sums = _products(problem, (x, y), runs, bounds) / sizes[:, None, None]
    rest = rows[:, None, None] * np.eye(len(x) + 1) - block_sums(np.moveaxis(sums, 0, -1), bounds)
    parts = (1 - sizes, 1), (1 + 0 * sizes, 1), (np.diff(runs), rows - counts), (2 * sums, 2 * rest)
    joined: list = [np.insert(totals, bounds[:-1], contrasts, 0) for totals, contrasts in parts]
    return Kinds(bounds + np.arange(len(bounds)), *joined)


def _runs(items: Ints, keys: Ints, sets: Ints) -> tuple[Ints, Ints, Ints]:
    """Each data set's items by key, the bounds of the runs of one key, and of each set's runs."""
    order = sort_rows([keys], sets)
    runs = np.union1d(np.flatnonzero(np.diff(keys[order])) + 1, sets)
    return items[order], runs, np.searchsorted(runs, sets)


def _products(problem: Problem, links: Table, runs: Ints, bounds: Ints) -> Floats:
    """Each run's sum of l l', for the orthonormal columns."""
    back = problem.columns.transform[block_of_row(bounds)]
    add_mean_products(links, runs, means := np.zeros(back.shape))
    return back @ mirrored(means) @ back.mT * np.diff(runs)[:, None, None]


class Links:
    precision = 1e-8

    def __init__(self, problem: Problem, at: Occasions) -> None:
        self.problem, m = problem, problem.n_fixed + 1
        subjects = batch_codes(at.subject, problem.design.bounds)
        self.kinds = (_neighbours if problem.chained else _totals)(problem, subjects, at.times)
        self.sums = self.kinds.sums.reshape(-1, m * m).T.copy()
        self.latest = np.full((len(problem.design), 2, m, m), np.nan)
        # Rho is linear in the sine of the one working parameter.
        low, high = problem.residual.matrix(np.arcsin([[-1.0], [1.0]]))[:, 0, 1]
        self.centre, self.reach = (low + high) / 2, (1 - MARGIN) * (high - low) / 2

    def evaluate(self, sets: Ints, entries: Floats) -> tuple[Floats, Floats]:
        totals, products = self._sums(sets, self.problem.split(entries)[1][:, 0, 1])
        return totals[:, 0], products[:, 0]

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        swing, rate = self.reach * np.sin(points[:, 0]), self.reach * np.cos(points[:, 0])
        (value, slope, bend), _, products = self._by_rho(sets, points)
        products[:, 1] *= rate[:, None, None]
        self.latest[sets] = products[:, :2]
        value[(rate**2 < MARGIN) & (slope * swing * MARGIN > UNBOUNDED)] = np.nan
        hessian = bend * rate**2 - slope * swing
        return Derivatives(value, (slope * rate)[:, None], hessian[:, None, None])

    def products(self, sets: Ints) -> Floats:
        return self.latest[sets]

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        """The information is ML's, or none where the coefficients leave the likelihood flat."""
        (_, slope, bend), totals, _ = self._by_rho(sets, points)
        n_rows = self.problem.n_rows[sets]
        own = totals[:, 3] * (np.hypot(slope, bend) > self.precision * n_rows)
        information = np.stack([own, totals[:, 1], totals[:, 1], n_rows], 1).reshape(-1, 2, 2) / 2
        line = 1 - np.eye(self.problem.residual.order).ravel()
        return Scoring(np.tile(line, (1, len(sets), 1)), slope[:, None], information)

    def _by_rho(self, sets: Ints, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The objective and its two derivatives (3, sets), then `_sums` with M `factored`."""
        totals, products = self._sums(sets, self.centre + self.reach * np.sin(points[:, 0]))
        pivots, first, second = factored(products).diagonal(0, 2, 3).swapaxes(0, 1)
        # How often the log of each pivot's square counts in the deviance.
        shares = np.full(pivots.shape, float(self.problem.restricted))
        shares[:, -1] = self.problem.dispersion_df[sets]
        second = second + first**2 - 2 * (np.tril(products[:, 1]) ** 2).sum(2)
        terms = (shares * np.stack([2 * np.log(pivots), first, second])).sum(2)
        return -0.5 * (totals[:, :3].T + terms), totals, products

    def _sums(self, sets: Ints, rho: Floats) -> tuple[Floats, Floats]:
        """log det V, its two derivatives by rho and twice the information; then M and its two."""
        kinds, m = self.kinds, self.problem.n_fixed + 1
        each = np.diff(kinds.bounds)[sets]
        own, bounds = joined_ranges(kinds.bounds[sets], each), bounds_of(each)
        lag, multiple, rho = kinds.lags[own], kinds.multiples[own], np.repeat(rho, each)
        u = multiple * rho**lag
        # The derivatives of u, over 1 - u.
        first = multiple * lag * rho ** (lag - 1) / (1 - u)
        second = multiple * lag * (lag - 1) * rho ** np.maximum(lag - 2, 0) / (1 - u)
        logs = np.stack([np.log1p(-u), -first, -second - first**2, first**2])
        weights = np.stack([u, first, second + 2 * first**2]) / (2 - 2 * u)
        products = block_products(weights, self.sums.take(own, 1), bounds).reshape(-1, 3, m, m)
        products[:, 0] += self.problem.n_rows[sets, None, None] * np.eye(m)
        return block_sums(kinds.counts[own] * logs, bounds), products
