"""A design in the kernels' layout and units, and the way from those units to the user's."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.location_scale.arrays import Columns, Shape, Subjects
from simstudy.fit.location_scale.compress import compress
from simstudy.fit.packing import pack, scatter
from simstudy.fit.result import Ending
from simstudy.model.design import Design, Matrix
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import lower_inverses


class Units(NamedTuple):
    """Each data set's linear maps from the kernels' beta, tau, gamma and delta, and effects.

    The user's coefficients are `origin + lift @ coefficients`. The predictors of an effect's
    variance are centred, so the user's standard deviation has a factor exp(centring @ them).
    """

    origin: Floats
    lift: Floats
    effects: Floats
    centring: Floats


class Problem:
    """Columns are made orthonormal among the packed rows, and `units` gets their way back."""

    def __init__(self, design: Design) -> None:
        scale, location = (
            sorted((term.effects for term in terms), key=lambda own: own.names[0] != "Intercept")
            for terms in (design.scale_random, design.random)
        )
        # The effects' names, those of the scale first, and how many each term has.
        self.effects = [f"scale.{name}" for term in scale for name in term.names]
        by_row = self.effects not in ([], ["scale.Intercept"]) or bool(design.scale_between)
        self.effects += [name for term in location for name in term.names]
        self.orders = tuple(len(term.names) for term in (*scale, *location))
        self.shape = Shape(_count(*location), _count(*scale), by_row, bool(design.between))
        self.design, self.columns = design, _columns(design, self.shape)
        self.group = design.groupings[0]
        self.packing = pack(self.group, design.bounds)
        self.bounds = self.packing.levels[self.packing.blocks] * WIDTH
        self._rows = aligned_zeros(self.columns.stands_for + 1, self.bounds[-1])
        leading, latent = self.columns.scale_factor, self.shape.latent
        sizes = (leading,), (leading, leading), (latent, latent), (latent, leading)
        self.units = Units(*(np.zeros((len(design), *size)) for size in sizes))
        scatter(self.packing, np.ones((1, len(design.outcome))), self._rows[-1:])
        spread = self._put_location(location)
        self._put_scale(scale)
        self.subjects = self._subjects(spread**2)
        # CONVERGED where nothing yet stands in the way.
        self.ending = self._obstacles(spread)

    def _subjects(self, unit: Floats) -> Subjects:
        (blocks, levels, places, _, sizes), weights = self.packing, self.design.weights
        rows = self._rows.reshape(len(self._rows), -1, WIDTH)
        counts = sizes.reshape(-1, WIDTH).astype(np.float64)
        constants = -counts * math.log(2 * math.pi) / 2
        if weights is not None:
            logs = np.bincount(places, np.log(weights) / 2, self.bounds[-1])
            constants += np.add.reduceat(logs.reshape(-1, WIDTH), levels[:-1])
        deepest = int(sizes.max(initial=0))
        subjects = Subjects(rows, self.columns, blocks, levels, counts, constants, unit, deepest)
        return subjects if self.shape.by_row or self.design.between else compress(subjects)

    def _put_location(self, terms: list[Matrix]) -> Floats:
        """Returns the spread of the outcome about its least-squares fit, by which it is divided."""
        design, columns, rows, scale = self.design, self.columns, self._rows, self.shape.scale
        # The outcome is made orthogonal to x in the first column of tau, and then moves.
        self._put(0, design.location, design.weights)
        outcome = _weighted(design.outcome_less_offset()[None], design.weights)
        scatter(self.packing, outcome, rows[columns.tau :])
        factor = orthonormal(rows[: columns.tau + 1], self.bounds).factor
        rows[columns.outcome] = rows[columns.tau]
        back, spread = lower_inverses(factor[:, :-1, :-1]).mT, factor[:, -1, -1]
        self.units.origin[:, : columns.tau] = (back * factor[:, -1:, :-1]).sum(axis=2)
        self.units.lift[:, : columns.tau, : columns.tau] = back * spread[:, None, None]
        self._put_terms(columns.loadings, terms, scale, design.between, design.weights)
        self.units.effects[:, scale:] *= spread[:, None, None]
        self._put_between(columns.gamma, design.between, columns.gamma, scale)
        return spread

    def _put_scale(self, terms: list[Matrix]) -> None:
        design, columns = self.design, self.columns
        own = slice(columns.tau, columns.gamma)
        self._put(columns.tau, design.scale)
        self.units.lift[:, own, own] = self._back(self._rows[own])
        if self.shape.by_row:
            self._put_terms(columns.scale_loadings, terms, 0, design.scale_between, None)
            self._put_between(columns.scale_between, design.scale_between, columns.delta, 0)
        elif terms:
            self.units.effects[:, 0, 0] = 1

    def _put_between(self, first: int, matrix: Matrix | None, at: int, effect: int) -> None:
        """The predictors of an intercept's variance, which a column of ones centres."""
        if matrix:
            count = self._put(first, matrix)
            centred = self._rows[[self.columns.stands_for, *range(first, first + count)]]
            back, own = self._back(centred), slice(at, at + count)
            self._rows[first : first + count] = centred[1:]
            self.units.centring[:, effect, own] = back[:, 0, 1:] / 2
            self.units.lift[:, own, own] = back[:, 1:, 1:]

    def _put_terms(
        self,
        first: int,
        terms: list[Matrix],
        at: int,
        between: Matrix | None,
        weights: Floats | None,
    ) -> None:
        """An intercept whose variance is modelled must keep its meaning, so is not centred on."""
        for term in terms:
            count = self._put(first, term, weights)
            for size in [1] * count if between else [count]:
                own = slice(at, at + size)
                self.units.effects[:, own, own] = self._back(self._rows[first : first + size])
                first, at = first + size, at + size

    def _put(self, first: int, matrix: Matrix | None, weights: Floats | None = None) -> int:
        """No matrix stands for an intercept alone. Returns the number of columns."""
        ready = int(weights is None and (matrix is None or matrix.names[:1] == ("Intercept",)))
        self._rows[first : first + ready] = self._rows[self.columns.stands_for]
        if matrix:
            scatter(
                self.packing, _weighted(matrix.values[ready:], weights), self._rows[first + ready :]
            )
        return _count(matrix)

    def _back(self, columns: Floats) -> Floats:
        """Make the columns orthonormal, and map their coefficients to those of the old ones."""
        return lower_inverses(orthonormal(columns, self.bounds).factor).mT

    def _obstacles(self, spread: Floats) -> Ints:
        rows, subjects = np.diff(self.design.bounds), self.group.counts
        most = np.maximum(len(self.design.parameters), subjects * self.shape.location)
        finite = np.isfinite(self.units.lift.sum(axis=(1, 2)) + self.units.effects.sum(axis=(1, 2)))
        return np.select(
            [(rows <= most) | (subjects < 2), np.isnan(spread), ~finite, spread == 0],
            [Ending.TOO_FEW_ROWS, Ending.NOT_FINITE, Ending.RANK_DEFICIENT, Ending.PERFECT_FIT],
            Ending.CONVERGED,
        )


def _weighted(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else values * np.sqrt(weights)


def _count(*matrices: Matrix | None) -> int:
    return sum(len(matrix.names) for matrix in matrices if matrix)


def _columns(design: Design, shape: Shape) -> Columns:
    by_row = shape.by_row * shape.scale
    sizes = [_count(design.location), _count(design.scale) or 1]
    sizes += [_count(design.between), _count(design.scale_between)]
    sizes += [math.comb(by_row + 1, 2), shape.location, by_row]
    return Columns(*np.cumsum([*sizes, _count(design.scale_between), 1]).tolist())
