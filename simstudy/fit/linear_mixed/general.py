"""The way that fits every model: any grouping factors, any residuals.

A pass gives the analytic gradient at eight points for the price of one, so second derivatives are
differences of gradients.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.elimination import Space
from simstudy.fit.linear_mixed.engine import Scoring
from simstudy.fit.linear_mixed.passes import (
    EFFECTS,
    GRADIENT,
    NOTHING,
    Answer,
    Constant,
    Request,
    run_passes,
)
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.linear_mixed.residuals import Desk, Entries
from simstudy.fit.linear_mixed.subjects import Subjects, arrange, subject_codes
from simstudy.fit.linear_mixed.tree import DEPTH, SIZE, cross_products, plant
from simstudy.fit.random_effects import nearest_edges
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives

FORWARD_STEP, CENTRAL_STEP = 1e-6, 1e-4
FINEST_RESOLUTION = 0.03
ENTRIES_AT_ONCE, SHELF = 1 << 19, 1 << 14


class Passes(NamedTuple):
    """One row for each point, but for `effects`, which is `Answer`'s."""

    log_determinant: Floats
    products: Floats
    deviance: Floats
    gradient: Floats
    effects: Floats


class General:
    """With `fold`, the residual's subject keeps its own effects in its covariance matrix.

    That matrix stays positive definite even where a residual variance is 0.
    """

    precision = 1e-8

    def __init__(self, problem: Problem, fold: bool = True) -> None:
        self.problem, design = problem, problem.design
        subject = design.occasions.subject.name if fold and design.occasions else None
        own = [level.effects for level in problem.levels if level.group.name == subject]
        levels = [level for level in problem.levels if level.group.name != subject]
        codes = subject_codes(design)
        self.tree = tree = plant(levels, design.bounds, problem.n_fixed + 1, codes)
        self.constant = self.subjects = self.desk = None
        if design.occasions or design.scale:
            self.subjects = arrange(problem, codes, own[0] if own else slice(0, 0), pool=not levels)
            self.desk = self._desk(self.subjects)
        else:
            products = cross_products(tree, problem.data, design.bounds)
            self.constant = Constant(products, np.cumsum(tree.sizes) - tree.sizes)
        m, q = problem.n_fixed + 1, tree.levels[:, 1].max(initial=0)
        squares = np.add.reduceat(tree.nodes[:, SIZE] ** 2, tree.roots[:-1]).max(initial=0)
        self.effect_counts = np.add.reduceat(tree.nodes[:, SIZE], tree.roots[:-1]) - m
        self.space = Space(
            aligned_zeros(tree.sizes.max(initial=0), WIDTH),
            aligned_zeros(len(levels), q, q, WIDTH),
            aligned_zeros(squares, 3, WIDTH),
            aligned_zeros(q, tree.nodes[:, DEPTH].max(initial=0), WIDTH),
            aligned_zeros(4, q + 1, q + 1, WIDTH),
            aligned_zeros(m, m, WIDTH),
        )
        self.latest = np.full((len(design), 1 + len(problem.kinds), m, m), np.nan)
        # How far a working parameter must be from 0 to matter.
        self.resolution = np.full((len(design), len(problem.kinds)), FINEST_RESOLUTION)
        for term, span in zip(design.random, problem.spans, strict=False):
            self.resolution[:, span] = np.sqrt(term.group.counts / problem.n_rows)[:, None]
        self.resolution[:, problem.has("a")] = FINEST_RESOLUTION

    def _desk(self, subjects: Subjects) -> Desk:
        rows = subjects.patterns[:, 1].max(initial=0)
        columns = self.problem.n_fixed + 1 + rows * self.tree.levels[:, 1].sum()
        return Desk(
            aligned_zeros(3, rows, rows, WIDTH),
            aligned_zeros(2, rows, WIDTH),
            aligned_zeros(1, rows, WIDTH),
            np.empty((columns, rows)),
            np.empty((columns, 4), np.int64),
            np.empty((0 if len(self.problem.scale) else SHELF, WIDTH)),
        )

    def run(
        self,
        wanted: int,
        sets: Ints,
        entries: Floats,
        anchors: Floats | None = None,
        outcome_weights: Floats | None = None,
    ) -> Passes:
        """A run of equal sets shares passes."""
        problem, rows = self.problem, np.arange(len(sets))
        positions = rows - np.maximum.accumulate(rows * (np.diff(sets, prepend=-1) != 0))
        lanes = positions % WIDTH
        firsts, passes = np.flatnonzero(lanes == 0), np.cumsum(lanes == 0) - 1
        sources = np.repeat(firsts[:, None], WIDTH, 1)
        sources[passes, lanes] = rows

        def in_lanes(array: Floats) -> Entries:
            parts = problem.split(array[sources])
            return Entries(*(np.ascontiguousarray(np.moveaxis(part, 1, -1)) for part in parts))

        at, df = in_lanes(entries), problem.dispersion_df
        anchored = at if anchors is None else in_lanes(anchors)
        weights = np.ones(sources.shape) if outcome_weights is None else outcome_weights[sources]
        request = Request(sets[firsts], at, anchored, weights, df, problem.restricted, wanted)
        n_effects = self.effect_counts[request.sets].sum() * (wanted == EFFECTS)
        answer = Answer(
            np.empty(sources.shape),
            np.empty((len(firsts), *self.space.root.shape)),
            np.empty(sources.shape),
            Entries(*(np.zeros(part.shape) for part in at)),
            np.zeros((n_effects, len(self.space.root) + len(self.space.rows), WIDTH)),
        )
        run_passes(self.tree, self.constant, self.subjects, self.desk, self.space, request, answer)
        gradient = np.empty(entries.shape)
        if wanted == GRADIENT:
            for target, part in zip(problem.split(gradient), answer.gradient, strict=True):
                target[...] = part[passes, ..., lanes]
        log_determinant, products, deviance = (array[passes, ..., lanes] for array in answer[:3])
        return Passes(log_determinant, products, deviance, gradient, answer.effects)

    def evaluate(
        self, sets: Ints, entries: Floats, anchors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        parts = [
            self.run(
                NOTHING, sets[part], entries[part], None if anchors is None else anchors[part]
            )[:2]
            for part in self._parts(len(sets), 1)
        ]
        log_determinant, products = map(np.concatenate, zip(*parts, strict=True))
        return log_determinant, products

    def _parts(self, count: int, points: int) -> Iterator[slice]:
        """As many problems as fit in memory together."""
        each = self.problem.entry_spans[-1].stop + self.space.root.size // WIDTH
        step = max(ENTRIES_AT_ONCE // (points * each), 1)
        return (slice(first, first + step) for first in range(0, max(count, 1), step))

    def objective(self, sets: Ints, points: Floats) -> Derivatives:
        parts = self._parts(len(sets), points.shape[1] + 1)
        found = [self._objective(sets[part], points[part]) for part in parts]
        return Derivatives(*map(np.concatenate, zip(*found, strict=True)))

    def _objective(self, sets: Ints, points: Floats) -> Derivatives:
        (count, size), m = points.shape, self.problem.n_fixed + 1
        sizes = np.hypot(points, self.resolution[sets])
        # Rounding grows as the random effects dwarf the residuals, and the step must outgrow it.
        ratio = (sizes / self.resolution[sets])[:, : self.problem.effects.size].max(1, initial=0)
        steps = sizes * (FORWARD_STEP * np.clip(ratio / 10, 1, 1e4))[:, None]
        moved = points[:, None] + np.eye(size + 1, size, -1) * steps[:, None]
        repeated, moved = np.repeat(sets, size + 1), moved.reshape(count * (size + 1), size)
        found = self.run(GRADIENT, repeated, self.problem.entries(repeated, moved))
        gradient = self.problem.pull_back(moved, -0.5 * found.gradient).reshape(
            count, size + 1, size
        )
        hessian = (gradient[:, 1:] - gradient[:, :1]) / steps[:, :, None]
        products = found.products.reshape(count, size + 1, m, m)
        products[:, 1:] = (products[:, 1:] - products[:, :1]) / steps[:, :, None, None]
        self.latest[sets] = products
        value = -0.5 * found.deviance[:: size + 1]
        return Derivatives(value, gradient[:, 0], (hessian + hessian.mT) / 2)

    def products(self, sets: Ints) -> Floats:
        return self.latest[sets]

    def scoring(self, sets: Ints, points: Floats) -> Scoring:
        parts = self._parts(len(sets), 2 * points.shape[1] + 1)
        found = [self._scoring(sets[part], points[part]) for part in parts]
        directions, score, information = zip(*found, strict=True)
        return Scoring(np.concatenate(directions, 1), *map(np.concatenate, (score, information)))

    def _scoring(self, sets: Ints, points: Floats) -> Scoring:
        """The information is how fast the determinants' gradient falls along a straight line."""
        problem, resolution, (count, size) = self.problem, self.resolution[sets], points.shape
        edges, base = nearest_edges(points, problem.kinds), problem.entries(sets, points)
        close = (np.abs(points - edges) < resolution) & ~problem.has("f")
        # On an edge a direction would vanish.
        inside = np.where(close, edges + np.copysign(resolution, points - edges), points)
        directions = slopes(partial(problem.entries, sets), inside)
        lines = np.ascontiguousarray(directions.swapaxes(0, 1))
        steps = CENTRAL_STEP * np.hypot(points, resolution)[:, :, None]
        if len(tight := np.flatnonzero(close.any(1))):
            lack = problem.room_for(base[tight, None], (steps * lines)[tight])
            problem.split(base)[0][tight] += lack.sum(1)
        moves = np.concatenate([0 * base[:, None], steps * lines, -steps * lines], 1)
        anchors = np.repeat(base, 2 * size + 1, 0)
        weights = np.tile(np.eye(1, 2 * size + 1)[0], count)
        entries = anchors + moves.reshape(anchors.shape)
        found = self.run(GRADIENT, np.repeat(sets, 2 * size + 1), entries, anchors, weights)
        along = 0.5 * found.gradient.reshape(moves.shape) @ lines.mT
        ahead, behind = along[:, 1 : size + 1], along[:, size + 1 :]
        information = np.zeros((count, size + problem.profiled, size + problem.profiled))
        information[:, :size, :size] = (behind - ahead) / (2 * steps)
        if problem.profiled:
            information[:, size, :size] = np.diagonal(ahead + behind, axis1=1, axis2=2)
            information[:, size, size] = problem.residual_df[sets] / 2
        return Scoring(directions, -along[:, 0], (information + information.mT) / 2)
