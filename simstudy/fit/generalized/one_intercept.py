"""The log-likelihood of a model with one random intercept or none, by `intercept_kernel`.

It has the methods of `AnyEffects`, but an exact Hessian, and eight clusters in its lanes.
"""

from functools import cached_property

import numpy as np

from simstudy.fit.generalized.any_effects import AnyEffects, Modes
from simstudy.fit.generalized.densities import DENSITIES
from simstudy.fit.generalized.intercept_kernel import (
    COLUMNS,
    GRADIENT,
    TILT,
    Packs,
    Query,
    Work,
    evaluate,
)
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.packing import pack, scatter
from simstudy.model.design import Grouping
from simstudy.model.families.family import Rows
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.quadrature import gauss_hermite


class OneIntercept:
    def __init__(self, rows: Rows, group: Grouping) -> None:
        self.rows, self.group = rows, group
        packing = self.packing = pack(group, rows.bounds)
        size = len(rows.columns) + 1
        data = aligned_zeros(COLUMNS + size - 1, packing.levels[-1] * WIDTH)
        for place, values in enumerate([rows.outcome, rows.trials, rows.offset]):
            scatter(packing, values[None], data[place : place + 1])
        scatter(packing, rows.columns, data[COLUMNS:])
        modes = aligned_zeros(2, packing.blocks[-1], WIDTH)
        data = data.reshape(len(data), packing.levels[-1], WIDTH)
        self.packs = Packs(packing.blocks, packing.levels, data, modes)
        self.work = Work(
            rows=aligned_zeros(TILT + 1, np.diff(packing.levels).max(initial=0), WIDTH),
            nodes=aligned_zeros(2, 0, WIDTH),
            vectors=aligned_zeros(GRADIENT + 1, size, WIDTH),
            hessian=aligned_zeros(size, size, WIDTH),
        )

    def derivatives(self, sets: Ints, points: Floats, nodes: int) -> Derivatives:
        found = self._evaluate(sets, points, nodes, packs=1, pull=True)
        return Derivatives(found.values.sum(axis=(1, 2)), found.gradients, found.hessians)

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        found = self._evaluate(sets, points[:, :-1].copy(), nodes, -(-units // WIDTH), pull=False)
        values = found.values.reshape(len(sets), -1)
        return values.sum(axis=1, keepdims=True) if units == 1 else values[:, :units]

    def modes(self, sets: Ints, points: Floats) -> Modes:
        self._evaluate(sets, points, 1, packs=1, pull=False)
        mode, tau = self.packs.modes.reshape(2, -1)[:, self.packing.seats]
        cells = batch_codes(self.group, self.rows.bounds)
        return Modes(cells, mode[:, None], tau[:, None, None] ** 2)

    def unit_of_row(self) -> Ints:
        seats = self.packing.seats[batch_codes(self.group, self.rows.bounds)]
        return seats - WIDTH * self.packing.blocks[block_of_row(self.rows.bounds)]

    def _evaluate(self, sets: Ints, points: Floats, nodes: int, packs: int, pull: bool) -> Query:
        size, values = points.shape[1], np.zeros((len(sets), packs, WIDTH))
        gradients = np.empty((len(sets) * pull, size))
        query = Query(sets, points, values, gradients, np.empty((*gradients.shape, size)))
        work = self.work._replace(nodes=aligned_zeros(2, nodes, WIDTH))
        density = Fixed(DENSITIES.index(self.rows.density))
        evaluate(density, self.packs, gauss_hermite(nodes), work, query)
        return query


class NoEffects(OneIntercept):
    """The rows are dealt to eight clusters whose intercepts have no variance."""

    def __init__(self, rows: Rows, random: RandomPart) -> None:
        sizes = np.diff(rows.bounds)
        lanes = (np.arange(rows.bounds[-1]) - np.repeat(rows.bounds[:-1], sizes)) % WIDTH
        super().__init__(rows, Grouping("", lanes, np.minimum(sizes, WIDTH)))
        self.random = random

    @cached_property
    def by_row(self) -> AnyEffects:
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
