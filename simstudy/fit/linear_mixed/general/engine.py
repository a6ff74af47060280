"""The way that fits every model: any grouping factors, any residuals.

A pass gives the analytic gradient at eight points for the price of one, so second derivatives are
differences of gradients.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from simstudy.fit.linear_mixed.engine import Scoring, factored
from simstudy.fit.linear_mixed.general.passes import GRADIENT, NOTHING, Passes
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.random_effects import nearest_edges
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.optimizer import Derivatives

FORWARD_STEP, CENTRAL_STEP = 1e-6, 1e-4
FINEST_RESOLUTION = 0.03
ENTRIES_AT_ONCE = 1 << 17


class General:
    precision = 1e-8

    def __init__(self, problem: Problem) -> None:
        self.problem, self.passes, design = problem, Passes(problem), problem.design
        # M at each data set's last point and a step along each parameter, and those steps.
        self.latest = np.full((len(design), 1 + len(problem.kinds), self.passes.pairs), np.nan)
        self.steps = np.ones((len(design), len(problem.kinds)))
        # How far a working parameter must be from 0 to matter.
        self.resolution = np.full((len(design), len(problem.kinds)), FINEST_RESOLUTION)
        for term, span in zip(design.random, problem.spans, strict=False):
            self.resolution[:, span] = np.sqrt(term.group.counts / problem.n_rows)[:, None]
        self.resolution[:, problem.has("a")] = FINEST_RESOLUTION

    def evaluate(
        self, sets: Ints, entries: Floats, anchors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        found = self.passes.run(NOTHING, sets, entries, anchors)
        return found.terms[:, 0], self.passes.square(found.products)

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        return Derivatives(*self._in_parts(self._objective, sets, points))

    def products(self, sets: Ints) -> Floats:
        products = self.latest[sets]
        products[:, 1:] = (products[:, 1:] - products[:, :1]) / self.steps[sets, :, None]
        return factored(self.passes.square(products))

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        lines, score, information = self._in_parts(self._scoring, sets, points)
        return Scoring(lines.swapaxes(0, 1), score, information)

    def _in_parts(
        self, work: Callable[[Ints, Floats], tuple[Floats, ...]], sets: Ints, points: Floats
    ) -> list[Floats]:
        """Take as many data sets at a time as stay in the cache."""
        each = self.problem.entry_spans[-1].stop + self.passes.pairs
        step = max(ENTRIES_AT_ONCE // ((points.shape[1] + 1) * each), 1)
        parts = [slice(first, first + step) for first in range(0, max(len(sets), 1), step)]
        found = [work(sets[part], points[part]) for part in parts]
        return [np.concatenate(arrays) for arrays in zip(*found, strict=True)]

    def _objective(self, sets: Ints, points: Floats) -> Derivatives:
        problem, resolution, (count, size) = self.problem, self.resolution[sets], points.shape
        sizes = np.hypot(points, resolution)
        # Rounding grows as the random effects dwarf the residuals, and the step must outgrow it.
        growth = np.clip(problem.ratios(sizes / resolution) / 10, 1, 1e4)
        steps = sizes * (FORWARD_STEP * growth)[:, None]
        moved = points[:, None] + np.eye(size + 1, size, -1) * steps[:, None]
        repeated, moved = np.repeat(sets, size + 1), moved.reshape(count * (size + 1), size)
        found = self.passes.run(GRADIENT, repeated, problem.entries(repeated, moved))
        gradient = -0.5 * problem.pull_back(moved, found.gradient).reshape(count, size + 1, size)
        hessian = (gradient[:, 1:] - gradient[:, :1]) / steps[:, :, None]
        self.latest[sets] = found.products.reshape(count, *self.latest.shape[1:])
        self.steps[sets], value = steps, -0.5 * found.terms[:: size + 1].sum(1)
        return Derivatives(value, gradient[:, 0], (hessian + hessian.mT) / 2)

    def _scoring(self, sets: Ints, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The information is how fast the determinants' gradient falls along a straight line."""
        problem, resolution, (count, size) = self.problem, self.resolution[sets], points.shape
        edges, base = nearest_edges(points, problem.kinds), problem.entries(sets, points)
        close = (np.abs(points - edges) < resolution) & ~problem.has("f")
        # On an edge a direction would vanish.
        inside = np.where(close, edges + np.copysign(resolution, points - edges), points)
        lines = np.ascontiguousarray(slopes(partial(problem.entries, sets), inside).swapaxes(0, 1))
        steps = CENTRAL_STEP * np.hypot(points, resolution)[:, :, None]
        if len(tight := np.flatnonzero(close.any(1))):
            lack = problem.room_for(base[tight, None], (steps * lines)[tight])
            problem.split(base)[0][tight] += lack.sum(1)
        moves = np.concatenate([0 * base[:, None], steps * lines, -steps * lines], 1)
        anchors = np.repeat(base, 2 * size + 1, 0)
        weights = np.tile(np.eye(1, 2 * size + 1)[0], count)
        repeated, entries = np.repeat(sets, 2 * size + 1), anchors + moves.reshape(anchors.shape)
        found = self.passes.run(GRADIENT, repeated, entries, anchors, weights)
        along = 0.5 * found.gradient.reshape(moves.shape) @ lines.mT
        ahead, behind = along[:, 1 : size + 1], along[:, size + 1 :]
        information = np.zeros((count, size + problem.profiled, size + problem.profiled))
        information[:, :size, :size] = (behind - ahead) / (2 * steps)
        if problem.profiled:
            information[:, size, :size] = np.diagonal(ahead + behind, axis1=1, axis2=2)
            information[:, size, size] = problem.residual_df[sets] / 2
        return lines, -along[:, 0], (information + information.mT) / 2
