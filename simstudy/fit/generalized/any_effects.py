"""The log-likelihood of any model, with its random effects integrated out by `block_kernel`.

A working point holds the coefficients of the orthonormal columns, the random terms' parameters,
and the root of the shape if there is one. A direct point holds the coefficients, the factor F by
rows, and the shape. One node means Laplace's method.

The kernel's lanes hold either eight points, whose gradients give the Hessian by differences, or
one point with its nodes dealt among them. The second is several times quicker, so a Hessian is
kept for as long as the point stays near it.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized.block_kernel import Model, Query, Work, evaluate
from simstudy.fit.generalized.cells import MEAN_SCORE, Form, Observed
from simstudy.fit.generalized.densities import DENSITIES
from simstudy.fit.generalized.laplace import MODE, ROOT_BAR
from simstudy.fit.generalized.nodes import nodes_for
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.model.families.family import Rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives

# Steps for differences of the gradient, and for those of the value by the shape's root.
STEP, SHAPE_STEP = 1e-6, 1e-3
# How far a Hessian is carried. The curvature by a small standard deviation changes faster, so it
# is carried less far: in proportion, down to a fifth.
NEAR, SMALLEST_SCALE = 1e-3, 0.2
# A larger rule is dealt among the lanes even where there are eight points to fill them.
MANY_NODES = 100
# An outer unit has more rows than an inner one, so a thin rule gives it fewer nodes.
THIN_OUTER = {5: 4, 7: 5, 11: 7, 17: 8}


class Modes(NamedTuple):
    """The mode of each cell's standard normal effects, and their conditional covariance."""

    cell_of_row: Ints
    mode: Floats
    covariance: Floats


class AnyEffects:
    def __init__(self, rows: Rows, random: RandomPart, thin: bool = False) -> None:
        self.rows, self.random, self.thin = rows, random, thin
        self.blocks, self.joins = random.layout
        effects = random.columns if rows.source is None else random.columns[:, rows.source]
        if rows.slopes is not None:
            effects = effects * rows.slopes[random.targets]
        density, flat = DENSITIES.index(rows.density), random.flat and rows.slopes is None
        self.form = Form(*map(Fixed, (density, rows.width, random.size, flat)))
        outcome, trials, effects, columns, offset = (
            np.array(values, order="C")
            for values in (rows.outcome, rows.trials, effects.T, rows.columns, rows.offset)
        )
        observed = Observed(outcome, trials, effects, random.targets)
        self.model = Model(observed, columns, offset, self.blocks, self.joins)
        most_rows = np.diff(self.blocks.rows[self.blocks.cells]).max(initial=0)
        self.work = Work(
            rows=aligned_zeros(MEAN_SCORE + 1, most_rows, rows.width, WIDTH),
            vectors=aligned_zeros(3, self.blocks.effects[-1], WIDTH),
            matrices=aligned_zeros(3, len(self.joins.pattern.rows), WIDTH),
        )
        if rows.shaped:
            # The shape matters once it nears the inverse of the mean, or of the working weight.
            means = block_sums(np.abs(rows.outcome) + rows.trials, rows.bounds)
            self.shape_unit = np.diff(rows.bounds) / np.maximum(means, 1)
        # Each set's last Hessian, and where it was taken, unless by Laplace's method.
        count, size = len(rows.bounds) - 1, random.span.stop + rows.shaped
        self.hessians, self.taken_at = np.empty((count, size, size)), np.full((count, size), np.nan)

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """At working points."""
        scales = np.abs(points).clip(SMALLEST_SCALE, 1)
        scales[:, : self.rows.located] = 1
        kept = (np.abs(points - self.taken_at[sets]) < NEAR * scales).all(axis=1)
        value, gradient, fresh = np.empty(len(sets)), np.empty_like(points), ~kept
        if kept.any():
            value[kept], gradient[kept], _ = self.with_last_hessian(sets[kept], points[kept], nodes)
        if fresh.any():
            found = self._by_differences(sets[fresh], points[fresh], nodes)
            value[fresh], gradient[fresh], self.hessians[sets[fresh]] = found
            if nodes > 1 and not self.rows.shaped:
                self.taken_at[sets[fresh]] = points[fresh]
        return Derivatives(value, gradient, self.hessians[sets])

    def with_last_hessian(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """At working points, which may have no shape: its slope needs lanes of its own."""
        same = np.repeat(points[:, None], WIDTH, axis=1)
        values, gradients = self._gradients(sets, same, nodes, dealt=True)
        return Derivatives(values[:, 0], gradients.sum(axis=1), self.hessians[sets])

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        """At direct points: (points, 1), or else for each independent unit, padded to `units`."""
        # Each run of points for one set fills lanes of its own, and its first one pads them.
        dealt = nodes**self.random.size > MANY_NODES
        firsts = np.flatnonzero(np.diff(sets, prepend=-1))
        place = np.arange(len(sets)) - np.repeat(firsts, np.diff(firsts, append=len(sets)))
        lane = place % (1 if dealt else WIDTH)
        query = np.cumsum(lane == 0) - 1
        laid = np.repeat(points[lane == 0, None], WIDTH, axis=1)
        laid[query, lane] = points
        found = self._evaluate(sets[lane == 0], laid, nodes, dealt, units, pull=False)
        return found.values[query, :, lane]

    def modes(self, sets: Ints, points: Floats) -> Modes:
        """At working points. The cells of other sets hold nothing of use."""
        self._gradients(sets, np.repeat(points[:, None], WIDTH, axis=1), 1, dealt=False)
        # Laplace's pass leaves minus the inverse curvature, with its diagonal halved.
        halved = self.work.matrices[ROOT_BAR, :, 0][self.joins.places]
        mode = self.work.vectors[MODE, :, 0][self.joins.effects]
        return Modes(block_of_row(self.blocks.rows), mode, -halved * (1 + np.eye(self.random.size)))

    def unit_of_row(self) -> Ints:
        """Each row's column in `values`."""
        blocks = block_of_row(self.blocks.rows[self.blocks.cells])
        return blocks - self.blocks.of_set[block_of_row(self.rows.bounds)]

    def _by_differences(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """A pass has the point in its first lane, and a step along one parameter in each other."""
        (count, size), shaped = points.shape, self.rows.shaped
        passes = max(-(-(size + shaped) // (WIDTH - 1)), 1)
        moves, steps = np.eye(passes * (WIDTH - 1), size), np.full(points.shape, STEP)
        if shaped:
            # The kernel gives no slope by the shape, so that steps back as well.
            moves[size, -1] = -1
            steps[:, -1] = SHAPE_STEP * np.sqrt(points[:, -1] ** 2 + self.shape_unit[sets])
        moves = np.insert(moves.reshape(passes, WIDTH - 1, size), 0, 0, axis=1)
        moved = (points[:, None, None] + moves * steps[:, None, None]).reshape(-1, WIDTH, size)
        values, gradients = self._gradients(np.repeat(sets, passes), moved, nodes, dealt=False)
        changes = (gradients[:, 1:] - gradients[:, :1]).reshape(count, -1, size)
        gradient, hessian = gradients[::passes, 0], changes[:, :size] / steps[:, :, None]
        if shaped:
            rises, step = (values[:, 1:] - values[:, :1]).reshape(count, -1), steps[:, -1]
            cross = (changes[:, size - 1] - changes[:, size]) / (2 * step[:, None])
            hessian[:, -1], hessian[:, :, -1] = cross, cross
            hessian[:, -1, -1] = (rises[:, size - 1] + rises[:, size]) / step**2
            gradient[:, -1] = (rises[:, size - 1] - rises[:, size]) / (2 * step)
        return Derivatives(values[::passes, 0], gradient, (hessian + hessian.mT) / 2)

    def _gradients(
        self, sets: Ints, points: Floats, nodes: int, dealt: bool
    ) -> tuple[Floats, Floats]:
        """And values, at working points (sets, lanes, parameters). The shape's slope is left 0."""
        span = self.random.span
        factor = self.random.factor_at(points).reshape(len(sets), WIDTH, self.random.size**2)
        shape = points[..., -1:] ** 2 if self.rows.shaped else np.zeros((len(sets), WIDTH, 1))
        direct = np.concatenate([points[..., : span.start], factor, shape], axis=-1)
        found = self._evaluate(sets, direct, nodes, dealt, units=1, pull=True)
        by_direct, gradients = found.gradients.mT, np.zeros_like(points)
        gradients[..., : span.start] = by_direct[..., : span.start]
        gradients[..., span] = self.random.pull_back(points, by_direct[..., span.start : -1])
        return found.values[:, 0], gradients

    def _evaluate(
        self, sets: Ints, points: Floats, nodes: int, dealt: bool, units: int, pull: bool
    ) -> Query:
        outer_nodes, inner = THIN_OUTER.get(nodes, nodes) if self.thin else nodes, self.random.inner
        rule = nodes_for(nodes, inner, outer_nodes, self.random.size - inner, dealt)
        gradients = aligned_zeros(len(sets) * pull, points.shape[-1], WIDTH)
        query = Query(sets, points.mT.copy(), np.zeros((len(sets), units, WIDTH)), gradients)
        evaluate(self.form, self.model, rule, self.work, query)
        return query
