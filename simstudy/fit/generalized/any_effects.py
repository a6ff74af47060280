"""The log-likelihood of any model, with its random effects integrated out by `block_kernel`.

A working point holds the coefficients of the orthonormal columns, the random terms' parameters,
and the root of the shape if there is one. A direct point holds the coefficients, the factor F by
rows, and the shape. One node means Laplace's method.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized.block import MODE, ROOT_BAR, Form
from simstudy.fit.generalized.block_kernel import Model, evaluate
from simstudy.fit.generalized.densities import DENSITIES
from simstudy.fit.generalized.layout import Query, by_unit, join, one_by_one, side_by_side
from simstudy.fit.generalized.nodes import Nodes, Sums, nodes_for
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.model.families.family import Rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import inverses
from simstudy.numeric.optimizer import Derivatives

# Steps for differences of the gradient, and for those of the value by the shape's root.
STEP, SHAPE_STEP = 1e-6, 1e-3
# An outer unit has more rows than an inner one, so a thin rule gives it fewer nodes.
THIN_OUTER = {5: 4, 7: 5, 11: 7, 17: 9}
# Room for the weights of so many nodes.
MOST_WEIGHTS = 200_000
# Rough passes take the Hessian by Laplace's method, and carry it far. The default rules, which
# agree only so closely anyway, carry their own a short way, divided by its condition number.
FAR, NEAR = 0.3, 0.01


class Modes(NamedTuple):
    """The mode of each cell's standard normal effects, and their conditional covariance."""

    cell_of_row: Ints
    mode: Floats
    covariance: Floats


class AnyEffects:
    """The lanes hold eight blocks if `packed`, and else eight points, by Laplace's method only."""

    def __init__(self, rows: Rows, random: RandomPart, packed: bool) -> None:
        layout, units = side_by_side(random) if packed else one_by_one(random)
        self.rows, self.random, self.layout = rows, random, layout
        effects = random.columns if rows.source is None else random.columns[:, rows.source]
        if rows.slopes is not None:
            effects = effects * rows.slopes[random.targets]
        density = DENSITIES.index(rows.density)
        self.form = Form(*map(Fixed, (density, rows.width, random.size, packed)))
        data, joins = layout.data(rows, effects, rows.columns), join(layout, units)
        kept = aligned_zeros(np.diff(layout.packing.levels).max(initial=0), 3, rows.width, WIDTH)
        vectors = aligned_zeros(3, joins.bounds[-1], WIDTH)
        matrices = aligned_zeros(2, len(joins.pattern.rows), WIDTH)
        self.model = Model(data, random.targets, layout, joins, kept, vectors, matrices)
        # Each set's last Hessian, where it was taken, and how far from there it holds.
        count, size = len(rows.bounds) - 1, random.span.stop + rows.shaped
        self.hessians, self.taken_at = np.empty((count, size, size)), np.full((count, size), np.nan)
        self.reach = np.zeros(count)
        # The last point and gradient of each set, for each number of nodes.
        self.last: dict[int, Floats] = defaultdict(lambda: np.full((2, count, size), np.nan))
        if rows.shaped:
            # The shape matters once it nears the inverse of the mean, or of the working weight.
            means = block_sums(np.abs(rows.outcome) + rows.trials, rows.bounds)
            self.shape_unit = np.diff(rows.bounds) / np.maximum(means, 1)

    def derivatives(self, sets: Ints, points: Floats, nodes: int, rough: bool) -> Derivatives:
        """At working points, which are mirrored if `rough`. A Hessian is dear, so it is reused."""
        if self.rows.shaped:
            return self._by_differences(sets, points, nodes, rough)
        move = _largest(points - self.taken_at[sets])
        fresh = ~(move < (FAR if rough else self.reach[sets]))
        count = 1 if rough else nodes
        value, gradient = np.empty(len(sets)), np.empty_like(points)
        if fresh.any():
            found, own = self._by_differences(sets[fresh], points[fresh], count, rough), sets[fresh]
            value[fresh], gradient[fresh], self.hessians[own] = found
            kept = self.random.default_rule and nodes > 1 and not rough
            condition = _largest(found.hessian) * _largest(inverses(-found.hessian))
            self.taken_at[own], self.reach[own] = points[fresh], kept * NEAR / condition
        if (rest := ~fresh | (count < nodes)).any():
            value[rest], gradient[rest] = self._gradients(sets[rest], points[rest], nodes, rough)
        if rough:
            now = np.stack([points, gradient])
            self._correct(sets[~fresh], *(now - self.last[nodes][:, sets])[:, ~fresh])
            self.last[nodes][:, sets] = now
        return Derivatives(value, gradient, self.hessians[sets])

    def _correct(self, sets: Ints, step: Floats, change: Floats) -> None:
        """Make the Hessians agree with the gradients' change: the symmetric rank-one update."""
        miss = change - (self.hessians[sets] * step[:, None]).sum(axis=2)
        along = (miss * step).sum(axis=1)[:, None, None]
        sound = np.abs(along).ravel() > 0.03 * _largest(miss) * _largest(step)
        self.hessians[sets[sound]] += (miss[:, :, None] * miss[:, None] / along)[sound]

    def _by_differences(self, sets: Ints, points: Floats, nodes: int, rough: bool) -> Derivatives:
        (count, size), shaped = points.shape, self.rows.shaped
        moves, steps = np.eye(1 + size + shaped, size, -1), np.full(points.shape, STEP)
        if shaped:
            # The kernel gives no slope by the shape, so that steps back as well.
            moves[-1, -1] = -1
            steps[:, -1] = SHAPE_STEP * np.sqrt(points[:, -1] ** 2 + self.shape_unit[sets])
        moved = (points[:, None] + moves * steps[:, None]).reshape(count * len(moves), size)
        values, gradients = self._gradients(np.repeat(sets, len(moves)), moved, nodes, rough)
        values, gradients = values.reshape(count, -1), gradients.reshape(count, len(moves), size)
        gradient = gradients[:, 0]
        hessian = (gradients[:, 1 : size + 1] - gradient[:, None]) / steps[:, :, None]
        if shaped:
            ahead, behind, step = *(values[:, -2:] - values[:, :1]).T, steps[:, -1]
            cross = (gradients[:, -2] - gradients[:, -1]) / (2 * step[:, None])
            hessian[:, -1], hessian[:, :, -1] = cross, cross
            hessian[:, -1, -1] = (ahead + behind) / step**2
            gradient[:, -1] = (ahead - behind) / (2 * step)
        return Derivatives(values[:, 0], gradient, (hessian + hessian.mT) / 2)

    def _gradients(
        self, sets: Ints, points: Floats, nodes: int, rough: bool
    ) -> tuple[Floats, Floats]:
        """And values, at working points. The shape's slope is left 0."""
        span, entries = self.random.span, (len(sets), self.random.size**2)
        factor = self.random.factor_of(points[:, span], rough).reshape(entries)
        shape = points[:, -1:] ** 2 if self.rows.shaped else np.zeros((len(sets), 1))
        direct = np.hstack([points[:, : span.start], factor, shape])
        values, by_direct = self._evaluate(sets, direct, nodes, units=1, pull=True)
        turns = slopes(lambda own: self.random.factor_of(own, rough), points[:, span])
        by_own = (turns.reshape(len(turns), *entries) * by_direct[:, span.start : -1]).sum(axis=2)
        gradients = np.hstack([by_direct[:, : span.start], by_own.T, 0 * points[:, span.stop :]])
        return values[:, 0], gradients

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        """At direct points: (points, 1), or else for each independent unit, padded to `units`."""
        return self._evaluate(sets, points, nodes, units, pull=False)[0]

    def modes(self, sets: Ints, points: Floats) -> Modes:
        """At working points. The cells of other sets hold nothing of use."""
        self._gradients(sets, points, 1, rough=False)
        joins, lanes, size = self.model.joins, self.layout.lanes, self.random.size
        mode = np.moveaxis(self.model.vectors[MODE, :, :lanes][joins.effects], -1, 1)
        # Laplace's pass leaves minus the inverse curvature, with its diagonal halved.
        halved = np.moveaxis(self.model.matrices[ROOT_BAR, :, :lanes][joins.places], -1, 1)
        covariance = -halved.reshape(-1, size, size) * (1 + np.eye(size))
        return Modes(self.layout.seats(self.layout.rows), mode.reshape(-1, size), covariance)

    def _evaluate(
        self, sets: Ints, points: Floats, nodes: int, units: int, pull: bool
    ) -> tuple[Floats, Floats]:
        # Each run of points for one set fills lanes of its own, and its first one pads them.
        firsts, lanes = np.flatnonzero(np.diff(sets, prepend=-1)), self.layout.lanes
        place = np.arange(len(sets)) - np.repeat(firsts, np.diff(firsts, append=len(sets)))
        lane = place % (WIDTH // lanes)
        own, laid = np.cumsum(lane == 0) - 1, np.repeat(points[lane == 0, :, None], WIDTH, axis=2)
        laid[own, :, lane] = points
        values = np.zeros((len(laid), -(-units // lanes), WIDTH))
        gradients = aligned_zeros(len(laid) * pull, *laid.shape[1:])
        query = Query(sets[lane == 0], laid, values, gradients)
        evaluate(self.form, self.model, *self._rule(nodes), query)
        if lanes == 1:
            return values[own, :, lane], gradients[own, :, lane] if pull else gradients
        return by_unit(values, units), gradients.sum(axis=2)

    def _rule(self, count: int) -> tuple[Nodes, Sums]:
        random, flat = self.random, self.random.flat and self.rows.slopes is None
        outer_count = THIN_OUTER.get(count, count) if random.default_rule else count
        nodes = nodes_for(count, random.inner, outer_count, random.size - random.inner, flat)
        room = np.clip(MOST_WEIGHTS // len(nodes.z), 1, np.diff(self.layout.cells).max(initial=1))
        shapes = (room, len(nodes.z)), (3, len(nodes.z)), (self.rows.width, 2 * len(nodes.sizes))
        return nodes, Sums(*(aligned_zeros(*shape, WIDTH) for shape in shapes))


def _largest(arrays: Floats) -> Floats:
    """The size of each one's largest entry."""
    return np.abs(arrays).max(axis=tuple(range(1, arrays.ndim)), initial=0)
