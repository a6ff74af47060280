"""The log-likelihood of a model with one random intercept or none, by `intercept_kernel`."""

import numpy as np

from simstudy.fit.generalized.any_effects import Modes
from simstudy.fit.generalized.densities import DENSITIES
from simstudy.fit.generalized.intercept_kernel import Packs, evaluate, work_for
from simstudy.fit.generalized.layout import COLUMNS, Query, by_unit, packed
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.model.design import Grouping
from simstudy.model.families.family import Rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.quadrature import gauss_hermite


class OneIntercept:
    """It has the methods of `AnyEffects`, but an exact Hessian: its lower triangle."""

    def __init__(self, rows: Rows, random: RandomPart) -> None:
        group = random.groups[0] if random.size else _dealt(rows.bounds)
        self.density, self.size = Fixed(DENSITIES.index(rows.density)), rows.located + random.size
        self.layout, self.located = packed(group, rows.bounds), rows.located
        zeros = np.zeros((2 - rows.located % 2, len(rows.outcome)))
        data = self.layout.data(rows, rows.columns, zeros)
        modes = aligned_zeros(2, len(self.layout.cells) - 1, WIDTH)
        self.packs = Packs(self.layout.packing, data, modes)

    def derivatives(self, sets: Ints, points: Floats, nodes: int, rough: bool) -> Derivatives:
        _, _, values, found = self._evaluate(sets, points, nodes, packs=1, pull=True)
        size = self.size
        return Derivatives(values.sum(axis=(1, 2)), found[:, -1, :size], found[:, :size, :size])

    def values(self, sets: Ints, points: Floats, nodes: int, units: int) -> Floats:
        found = self._evaluate(sets, points, nodes, -(-units // WIDTH), pull=False)
        return by_unit(found.values, units)

    def modes(self, sets: Ints, points: Floats) -> Modes:
        self._evaluate(sets, points, 1, packs=1, pull=False)
        mode, tau = self.packs.modes.reshape(2, -1, 1)
        return Modes(self.layout.seats(self.layout.rows), mode, tau[..., None] ** 2)

    def _evaluate(self, sets: Ints, points: Floats, nodes: int, packs: int, pull: bool) -> Query:
        depth = np.diff(self.layout.rows).max(initial=0)
        work = work_for(len(self.packs.data) - COLUMNS, depth, nodes)
        own = np.zeros((len(sets), self.located + 1))
        own[:, : self.size] = points[:, : self.size]
        found = np.empty((len(sets) * pull, len(work.found), own.shape[1]))
        query = Query(sets, own, np.zeros((len(sets), packs, WIDTH)), found)
        evaluate(self.density, self.packs, gauss_hermite(nodes), work, query)
        return query


def _dealt(bounds: Ints) -> Grouping:
    """With no random effects, the rows are dealt to eight clusters that have no variance."""
    sizes = np.diff(bounds)
    lanes = (np.arange(bounds[-1]) - np.repeat(bounds[:-1], sizes)) % WIDTH
    return Grouping("", lanes, np.minimum(sizes, WIDTH))
