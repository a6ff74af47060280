"""The log-likelihood with the random effects integrated out, by one of two kernels.

A working point holds the coefficients of the orthonormal columns, the random terms' parameters,
and the root of the shape if there is one. A direct point holds the coefficients, the factor F by
rows, and the shape. One node means Laplace's method.
"""

from functools import cache, cached_property
from typing import NamedTuple, Protocol

import numpy as np

from simstudy.fit.generalized import block_kernel, intercept_kernel
from simstudy.fit.generalized.cells import WEIGHT, Form, Observed
from simstudy.fit.generalized.densities import DENSITIES
from simstudy.fit.generalized.intercept_kernel import COLUMNS, GRADIENT, TILT
from simstudy.fit.generalized.laplace import MODE, ROOT_BAR
from simstudy.fit.generalized.nodes import Nodes
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.packing import scatter
from simstudy.model.families.family import Rows
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.quadrature import gauss_hermite

# Steps for differences of the gradient, and for those of the value by the shape's root.
STEP, SHAPE_STEP = 1e-6, 1e-3


class Modes(NamedTuple):
    """The mode of each cell's standard normal effects, and their conditional covariance."""

    cell_of_row: Ints
    mode: Floats
    covariance: Floats


class Integral(Protocol):
    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        """At working points."""
        ...

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        """At direct points: (rows, 1), or else for each independent unit, padded to `units`."""
        ...

    def modes(self, sets: Ints, points: Floats) -> Modes:
        """At working points. The cells of other sets hold nothing of use."""
        ...

    def unit_of_row(self) -> Ints:
        """Each row's column in `values`."""
        ...


def integral_of(rows: Rows, random: RandomPart) -> Integral:
    plain = rows.density is not None and not rows.shaped and rows.slopes is None
    if plain and random.one_intercept:
        return OneIntercept(rows, random)
    return NoEffects(rows, random) if plain and not random.size else AnyEffects(rows, random)


class OneIntercept:
    def __init__(self, rows: Rows, random: RandomPart) -> None:
        self.density, self.random = Fixed(DENSITIES.index(rows.density)), random
        packing, size = random.packing, len(rows.columns) + 1
        data = aligned_zeros(COLUMNS + size - 1, packing.levels[-1] * WIDTH)
        for place, values in enumerate([rows.outcome, rows.trials, rows.offset]):
            scatter(packing, values[None], data[place : place + 1])
        scatter(packing, rows.columns, data[COLUMNS:])
        modes = aligned_zeros(2, packing.blocks[-1], WIDTH)
        data = data.reshape(len(data), packing.levels[-1], WIDTH)
        self.packs = intercept_kernel.Packs(packing.blocks, packing.levels, data, modes)
        self.work = intercept_kernel.Work(
            rows=aligned_zeros(TILT + 1, np.diff(packing.levels).max(initial=0), WIDTH),
            nodes=aligned_zeros(2, 0, WIDTH),
            vectors=aligned_zeros(GRADIENT + 1, size, WIDTH),
            hessian=aligned_zeros(size, size, WIDTH),
        )

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        found = self._evaluate(sets, points, nodes, 1, len(sets))
        return Derivatives(found.values.sum(axis=(1, 2)), found.gradients, found.hessians)

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        values = self._evaluate(sets, points[:, :-1].copy(), nodes, -(-units // WIDTH), 0).values
        values = values.reshape(len(sets), -1)
        return values.sum(axis=1, keepdims=True) if units == 1 else values[:, :units]

    def modes(self, sets: Ints, points: Floats) -> Modes:
        self._evaluate(sets, points, 1, 1, 0)
        mode, tau = self.packs.modes.reshape(2, -1)[:, self.random.packing.seats]
        cells = batch_codes(self.random.groups[0], self.random.bounds)
        return Modes(cells, mode[:, None], tau[:, None, None] ** 2)

    def unit_of_row(self) -> Ints:
        packing, bounds = self.random.packing, self.random.bounds
        seats = packing.seats[batch_codes(self.random.groups[0], bounds)]
        return seats - WIDTH * packing.blocks[block_of_row(bounds)]

    def _evaluate(
        self, sets: Ints, points: Floats, nodes: int, packs: int, slopes: int
    ) -> intercept_kernel.Query:
        size, values = points.shape[1], np.zeros((len(sets), packs, WIDTH))
        gradients, hessians = np.empty((slopes, size)), np.empty((slopes, size, size))
        query = intercept_kernel.Query(sets, points, values, gradients, hessians)
        if self.work.nodes.shape[1] < nodes:
            self.work = self.work._replace(nodes=aligned_zeros(2, nodes, WIDTH))
        intercept_kernel.evaluate(self.density, self.packs, _line(nodes), self.work, query)
        return query


class NoEffects(OneIntercept):
    """The rows are dealt to eight clusters whose intercepts have no variance."""

    def __init__(self, rows: Rows, random: RandomPart) -> None:
        super().__init__(rows, random)
        self.rows = rows

    @cached_property
    def by_row(self) -> "AnyEffects":
        return AnyEffects(self.rows, self.random)

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        value, gradient, hessian = super().derivatives(sets, np.pad(points, ((0, 0), (0, 1))), 1)
        return Derivatives(value, gradient[:, :-1], hessian[:, :-1, :-1])

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        if units > 1:
            return self.by_row.values(sets, points, 1, units)
        return super().values(sets, np.pad(points, ((0, 0), (0, 1))), 1, 1)

    def unit_of_row(self) -> Ints:
        return self.by_row.unit_of_row()


@cache
def _line(nodes: int) -> Floats:
    rule = gauss_hermite(nodes)
    return np.stack([rule.nodes[:, 0], rule.log_adaptive])


@cache
def _grid(nodes: int, inner: int, outer: int) -> Nodes:
    inside, outside = gauss_hermite(nodes, inner), gauss_hermite(nodes, outer)
    points = np.empty((len(outside.nodes), len(inside.nodes), inner + outer))
    points[..., :inner], points[..., inner:] = inside.nodes, outside.nodes[:, None]
    return Nodes(points, outside.log_adaptive, inside.log_adaptive, inner)


class AnyEffects:
    """Its Hessian comes from differences of the exact gradient, taken across the lanes."""

    def __init__(self, rows: Rows, random: RandomPart) -> None:
        self.rows, self.random, (self.blocks, self.joins) = rows, random, random.layout
        effects = random.columns if rows.source is None else random.columns[:, rows.source]
        if rows.slopes is not None:
            effects = effects * rows.slopes[random.targets]
        coupled, flat = rows.density is None, random.flat and rows.slopes is None
        density = 0 if coupled else DENSITIES.index(rows.density)
        self.form = Form(*map(Fixed, (density, coupled, rows.width, random.size, flat)))
        outcome, trials, effects, columns, offset = (
            np.array(values, order="C")
            for values in (rows.outcome, rows.trials, effects.T, rows.columns, rows.offset)
        )
        observed = Observed(outcome, trials, effects, random.targets)
        self.model = block_kernel.Model(observed, columns, offset, self.blocks, self.joins)
        most_rows = np.diff(self.blocks.rows[self.blocks.cells]).max(initial=0)
        self.work = block_kernel.Work(
            rows=aligned_zeros(most_rows, WEIGHT + rows.width, rows.width, WIDTH),
            vectors=aligned_zeros(3, self.blocks.effects[-1], WIDTH),
            matrices=aligned_zeros(2, len(self.joins.pattern.rows), WIDTH),
            shares=aligned_zeros(0, 0, WIDTH),
        )
        self.located = rows.width * len(rows.columns)
        self.random_span = slice(self.located, self.located + random.effects.size)
        if rows.shaped:
            # The shape matters once it nears the inverse of the mean, or of the working weight.
            means = block_sums(np.abs(rows.outcome) + rows.trials, rows.bounds)
            self.shape_unit = np.diff(rows.bounds) / np.maximum(means, 1)

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        size = points.shape[1]
        shaped, steps = self.rows.shaped, np.full(points.shape, STEP)
        if shaped:
            steps[:, -1] = SHAPE_STEP * np.sqrt(points[:, -1] ** 2 + self.shape_unit[sets])
        moves, which = _moves(size, shaped)
        moved = points[:, None, None, :] + moves * steps[:, None, None, :]
        values, gradients = self._gradients(sets, moved, nodes)
        value, gradient = values[:, 0, 0], gradients[:, 0, 0].copy()
        with np.errstate(invalid="ignore"):
            hessian = (gradients - gradients[:, :, :1])[:, *which] / steps[:, :, None]
            if shaped:
                behind, ahead, step = values[:, 0, 1], values[:, 0, 2], steps[:, -1]
                cross = (gradients[:, 0, 2] - gradients[:, 0, 1]) / (2 * step[:, None])
                hessian[:, -1], hessian[:, :, -1] = cross, cross
                hessian[:, -1, -1] = (ahead - 2 * value + behind) / step**2
                gradient[:, -1] = (ahead - behind) / (2 * step)
            return Derivatives(value, gradient, (hessian + hessian.mT) / 2)

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        # Each run of points for one set fills lanes of its own, and its first one pads them.
        firsts = np.flatnonzero(np.diff(sets, prepend=-1))
        place = np.arange(len(sets)) - np.repeat(firsts, np.diff(firsts, append=len(sets)))
        lane = place % WIDTH
        query = np.cumsum(lane == 0) - 1
        laid = np.repeat(points[lane == 0, None], WIDTH, axis=1)
        laid[query, lane] = points
        return self._evaluate(sets[lane == 0], laid, nodes, units, 0).values[query, :, lane]

    def modes(self, sets: Ints, points: Floats) -> Modes:
        self._gradients(sets, np.repeat(points[:, None, None], WIDTH, axis=2), 1)
        # Laplace's pass leaves minus the inverse curvature, with its diagonal halved.
        halved = self.work.matrices[ROOT_BAR, :, 0][self.joins.places]
        mode = self.work.vectors[MODE, :, 0][self.joins.effects]
        return Modes(block_of_row(self.blocks.rows), mode, -halved * (1 + np.eye(self.random.size)))

    def unit_of_row(self) -> Ints:
        blocks = block_of_row(self.blocks.rows[self.blocks.cells])
        return blocks - self.blocks.of_set[block_of_row(self.rows.bounds)]

    def _gradients(self, sets: Ints, points: Floats, nodes: int) -> tuple[Floats, Floats]:
        """At working points (sets, passes, lanes, parameters), leaving 0 for the shape."""
        shape, span, size = points.shape[:-1], self.random_span, self.random.size
        factor = self.random.factor_at(points[..., span]).reshape(*shape, size * size)
        dispersion = points[..., -1:] ** 2 if self.rows.shaped else np.zeros((*shape, 1))
        direct = np.concatenate([points[..., : span.start], factor, dispersion], axis=-1)
        direct = direct.reshape(-1, WIDTH, direct.shape[-1])
        found = self._evaluate(np.repeat(sets, shape[1]), direct, nodes, 1, len(direct))
        by_direct, gradients = found.gradients.mT.reshape(*shape, -1), np.zeros_like(points)
        gradients[..., : span.start] = by_direct[..., : span.start]
        if size:
            by_factor = by_direct[..., span.start : -1].reshape(*shape, size, size)
            with np.errstate(invalid="ignore"):
                chained = (slopes(self.random.factor_at, points[..., span]) * by_factor).sum(
                    (-2, -1)
                )
            gradients[..., span] = np.moveaxis(chained, 0, -1)
        return found.values.reshape(shape), gradients

    def _evaluate(
        self, sets: Ints, points: Floats, nodes: int, units: int, slopes: int
    ) -> block_kernel.Query:
        grid = _grid(nodes, self.random.inner, self.random.size - self.random.inner)
        if nodes > 1 and self.work.shares.shape[1] < len(grid.log_inner):
            most_cells = np.diff(self.blocks.cells).max(initial=0)
            shares = aligned_zeros(most_cells, len(grid.log_inner), WIDTH)
            self.work = self.work._replace(shares=shares)
        values = np.zeros((len(sets), units, WIDTH))
        gradients = aligned_zeros(slopes, points.shape[-1], WIDTH)
        query = block_kernel.Query(sets, np.ascontiguousarray(points.mT), values, gradients)
        block_kernel.evaluate(self.form, self.model, grid, self.work, query)
        return query


@cache
def _moves(size: int, shaped: bool) -> tuple[Floats, tuple[Ints, Ints]]:
    """Unit moves (passes, lanes, parameters), and the pass and lane that move each parameter.

    Each pass has the point itself in its first lane. The shape moves back and forth in the next.
    """
    passes, lanes = np.divmod((np.arange(size) + shaped) % max(size, 1) + shaped, WIDTH - 1)
    moves = np.zeros((passes.max(initial=0) + 1, WIDTH, size))
    moves[passes, lanes + 1, np.arange(size)] = 1
    if shaped:
        moves[0, 1, -1] = -1
    return moves, (passes, lanes + 1)
