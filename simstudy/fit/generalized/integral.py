"""The log-likelihood of any model, with its random effects integrated out by `kernel`.

A working point holds the coefficients of the orthonormal columns, the random terms' parameters,
and the root of the shape if there is one. A direct point holds the coefficients, the free entries
of F, and the shape. One node means Laplace's method.
"""

from collections.abc import Iterator

import numpy as np

from simstudy.fit.generalized.block import Form, Model
from simstudy.fit.generalized.kernel import Query, evaluate
from simstudy.fit.generalized.layout import join, one_by_one, side_by_side
from simstudy.fit.generalized.nodes import Nodes, nodes_for
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.model.families.family import Rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums, joined_ranges
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.differences import from_values
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.symbols import mirrored
from simstudy.numeric.traced import traced

# Steps for differences of the gradient, and for those of the value by the shape's root.
STEP, SHAPE_STEP = 1e-6, 1e-3
# An outer unit has more rows than an inner one, so a thin rule gives it fewer nodes.
THIN_OUTER = {5: 4, 7: 5, 11: 7, 17: 9}
# An effect whose column of F is so short is all but absent, and a few nodes are exact for it.
IDLE, IDLE_NODES = 1e-4, 3


class Integral:
    """The lanes hold eight blocks if `packed`, and else eight points, by Laplace's method only."""

    def __init__(self, rows: Rows, random: RandomPart, packed: bool) -> None:
        layout, units = side_by_side(random) if packed else one_by_one(random)
        self.rows, self.random, self.layout, self.packed = rows, random, layout, packed
        effects = random.columns if rows.source is None else random.columns[:, rows.source]
        if rows.slopes is not None:
            effects = effects * rows.slopes[list(random.targets)]
        joins = join(layout, units)
        most = (np.diff(bounds).max(initial=1) for bounds in (layout.cells, layout.packing.levels))
        state = (aligned_zeros(n, WIDTH) for n in [joins.bounds[-1], len(joins.pattern.rows)] * 2)
        entries = [(random.size + c, a, 0) for a, c in np.ndindex(rows.width, len(rows.columns))]
        entries += [(k, random.targets[k], 1 + j) for k, j in random.free]
        table = np.array(entries, np.int64).reshape(-1, 3)
        self.model = Model(layout.data(rows, effects), layout, joins, table, *most, *state)
        flat = random.flat and rows.slopes is None and rows.width == 1
        family = rows.density, rows.normaliser, rows.width
        form = Form(*family, random.targets, random.free, random.inner, flat, packed)
        self.kernel = traced(evaluate, form)
        if rows.shaped:
            # The shape matters once it nears the inverse of the mean, or of the working weight.
            means = block_sums(np.abs(rows.outcome) + rows.trials, rows.bounds)
            self.shape_unit = np.diff(rows.bounds) / np.maximum(means, 1)
            # A second difference must outgrow the rounding.
            least = 2 * (rows.rounding / np.diff(rows.bounds)) ** 0.25
            self.shape_step = np.maximum(SHAPE_STEP, least)

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """At working points. What the kernel does not give comes from differences."""
        (count, size), shaped = points.shape, self.rows.shaped
        if self.packed and not shaped:
            return self._exact(sets, points, nodes)
        moves, steps = np.eye(1 + size + shaped, size, -1), np.full(points.shape, STEP)
        if shaped:
            # The kernel gives no slope by the shape, so that steps back as well.
            moves[-1, -1] = -1
            moves = moves[[0, -2, -1]] if self.packed else moves
            reach = np.sqrt(points[:, -1] ** 2 + self.shape_unit[sets])
            steps[:, -1] = self.shape_step[sets] * reach
        moved = (points[:, None] + moves * steps[:, None]).reshape(count * len(moves), size)
        values, gradients, hessian = self._exact(np.repeat(sets, len(moves)), moved, nodes)
        values, gradients = values.reshape(count, -1), gradients.reshape(count, len(moves), size)
        gradient, hessian = gradients[:, 0], hessian[:: len(moves)]
        if not self.packed:
            hessian = (gradients[:, 1 : size + 1] - gradient[:, None]) / steps[:, :, None]
            hessian = (hessian + hessian.mT) / 2
        if shaped:
            ahead, behind, step = *(values[:, -2:] - values[:, :1]).T, steps[:, -1]
            hessian[:, -1] = (gradients[:, -2] - gradients[:, -1]) / (2 * step[:, None])
            hessian[:, -1, -1] = (ahead + behind) / step**2
            gradient[:, -1] = (ahead - behind) / (2 * step)
        return Derivatives(values[:, 0], gradient, hessian)

    def _direct(self, points: Floats) -> Floats:
        span = self.random.span
        shape = points[..., span.stop :] ** 2 if self.rows.shaped else 0 * points.sum(-1)[..., None]
        return np.concatenate(
            [points[..., : span.start], self.random.entries(points[..., span]), shape], -1
        )

    def _exact(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """Those by the shape are 0, and the Hessian has no rows unless it is packed."""
        random, span, size = self.random, self.random.span, points.shape[1]
        values, found = self.evaluate(sets, self._direct(points), nodes, pull=True)
        if random.by_entries:
            return Derivatives(values[:, 0], found[:, 0, :size], found[:, 1 : size + 1, :size])
        turn, own = slopes(self._direct, points).transpose(1, 2, 0), found[:, 0, span.start : -1]
        gradient, hessian = (found[:, :1] @ turn)[:, 0], found[:, 1:]
        if self.packed:
            hessian = turn.mT @ mirrored(hessian) @ turn
            bend = from_values(lambda rows, at: (own[rows] * random.entries(at)).sum(axis=1))
            hessian[:, span, span] += bend(np.arange(len(sets)), points[:, span]).hessian
        return Derivatives(values[:, 0], gradient, hessian)

    def modes(self, sets: Ints, points: Floats) -> tuple[Ints, Floats, Floats]:
        """Each row's cell, and each cell's mode of u and its covariance: of use only in `sets`."""
        self._exact(sets, points, 1)
        model, lanes, size = self.model, self.layout.lanes, self.random.size
        mode = np.moveaxis(model.mode[:, :lanes][model.joins.effects], -1, 1).reshape(-1, size)
        halved = np.moveaxis(model.root_bar[:, :lanes][model.joins.places], -1, 1)
        covariance = -halved.reshape(-1, size, size) * (1 + np.eye(size))
        return self.layout.seats(self.layout.rows), mode, covariance

    def _rules(self, points: Floats, nodes: int) -> Iterator[tuple[Nodes, Ints]]:
        """Each rule that is needed, and the direct points that take it."""
        random = self.random
        outer = THIN_OUTER.get(nodes, nodes) if random.default_rule else nodes
        counts = [nodes] * random.inner + [outer] * (random.size - random.inner)
        entries = np.abs(points[:, random.span.start : -1])
        lengths = entries @ np.eye(random.size)[random.free_columns]
        kinds = (lengths < IDLE) @ 2 ** np.arange(random.size) * (nodes > IDLE_NODES)
        for kind in set(kinds.tolist()):
            own = tuple(IDLE_NODES if kind >> k & 1 else count for k, count in enumerate(counts))
            yield nodes_for(own, random.inner), np.flatnonzero(kinds == kind)

    def evaluate(
        self, sets: Ints, points: Floats, nodes: int, units: int = 1, pull: bool = False
    ) -> tuple[Floats, Floats]:
        """At direct points: values (points, units), where one unit is the whole, and `found`."""
        size = points.shape[1]
        if self.packed:
            values: Floats = np.zeros((len(sets), -(-units // WIDTH), WIDTH))
            found: Floats = np.zeros((len(sets) * pull, size + 1, size))
            for rule, chosen in self._rules(points, nodes):
                self.kernel(self.model, rule, Query(chosen, sets, points, values, found))
            values = values.reshape(len(sets), values.shape[1] * WIDTH)
            return values.sum(axis=1, keepdims=True) if units == 1 else values[:, :units], found
        # Each run of points for one set fills lanes of its own, and its first one pads them.
        firsts = np.flatnonzero(np.diff(sets, prepend=-1))
        lane = joined_ranges(0, np.diff(firsts, append=len(sets))) % WIDTH
        own, laid = np.cumsum(lane == 0) - 1, np.repeat(points[lane == 0, :, None], WIDTH, axis=2)
        laid[own, :, lane] = points
        values = np.zeros((len(laid), units, WIDTH))
        found = np.zeros((len(laid) * pull, 1, size, WIDTH))
        query = Query(np.arange(len(laid)), sets[lane == 0], laid, values, found)
        self.kernel(self.model, nodes_for((), 0), query)
        return values[own, :, lane], found[own, ..., lane] if pull else found
