"""A design in the kernels' layout and units, and the way from those units to the user's."""

import math
from dataclasses import dataclass

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.location_scale.arrays import Columns, Shape, Subjects, shape_of, triangle
from simstudy.fit.location_scale.compress import compress
from simstudy.fit.packing import Packing, pack, scatter
from simstudy.fit.result import Ending
from simstudy.model.design import Design, Grouping, Matrix, RandomTerm
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import lower_inverses

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Units:
    """Each data set's linear maps from the kernels' beta, tau, gamma and delta, and effects.

    The user's coefficients are `origin + lift @ coefficients`. The predictors of an effect's
    variance are centred, so the user's standard deviation has a factor exp(centring @ them).
    """

    origin: Floats
    lift: Floats
    effects: Floats
    centring: Floats


@dataclass(frozen=True)
class Problem:
    design: Design
    group: Grouping
    shape: Shape
    packing: Packing
    subjects: Subjects
    units: Units
    # The effects' names, those of the scale first, and how many each term has.
    effects: tuple[str, ...]
    orders: tuple[int, ...]
    # CONVERGED where nothing yet stands in the way.
    ending: Ints

    def constants(self, bounds: Ints) -> Floats:
        """The log-likelihood's constant for each run of rows."""
        weights = self.design.weights
        logs = 0 if weights is None else block_sums(np.log(weights), bounds)
        return (logs - np.diff(bounds) * math.log(2 * math.pi)) / 2


def standardise(design: Design) -> Problem:
    scale_terms, location_terms = map(_intercept_first, (design.scale_random, design.random))
    effects = [f"scale.{name}" for term in scale_terms for name in term.effects.names]
    by_row = effects not in ([], [f"scale.{INTERCEPT}"]) or design.scale_between is not None
    location = sum(len(term.effects.names) for term in location_terms)
    shape = shape_of(location, len(effects), by_row, design.between is not None)
    effects += [name for term in location_terms for name in term.effects.names]
    terms = (*scale_terms, *location_terms)
    group = terms[0].group

    layout = _Layout(design, shape, pack(group, design.bounds))
    with np.errstate(all="ignore"):
        spread = layout.put_location(location_terms)
        layout.put_scale(scale_terms)
        layout.put_between()
    subjects = layout.subjects(spread**2)
    if not by_row and design.between is None:
        compress(subjects)

    orders = tuple(len(term.effects.names) for term in terms)
    ending = _obstacles(design, group.counts, shape, spread, layout.units)
    return Problem(
        design, group, shape, layout.packing, subjects, layout.units, tuple(effects), orders, ending
    )


def _intercept_first(terms: tuple[RandomTerm, ...]) -> list[RandomTerm]:
    return sorted(terms, key=lambda term: term.effects.names[0] != INTERCEPT)


class _Layout:
    """Puts orthonormal columns among the packed rows, and their way back in `units`."""

    def __init__(self, design: Design, shape: Shape, packing: Packing) -> None:
        self.design, self.shape, self.packing = design, shape, packing
        self.columns = columns = _columns(design, shape)
        self.bounds = packing.levels[packing.blocks] * WIDTH
        self.rows = aligned_zeros(columns.stands_for + 1, self.bounds[-1])
        scatter(packing, np.ones((1, len(design.outcome))), self.rows[columns.stands_for :])
        leading, latent = columns.scale_factor, shape.latent
        sizes = (leading,), (leading, leading), (latent, latent), (latent, leading)
        self.units = Units(*(np.zeros((len(design), *size)) for size in sizes))

    def subjects(self, unit: Floats) -> Subjects:
        rows, packing = self.rows.reshape(len(self.rows), -1, WIDTH), self.packing
        depths = np.diff(packing.levels)
        return Subjects(rows, self.columns, packing.blocks, packing.levels, depths, unit)

    def put_location(self, terms: list[RandomTerm]) -> Floats:
        """Returns the spread of the outcome about its least-squares fit, by which it is divided."""
        design, columns, scale = self.design, self.columns, self.shape.scale
        # The outcome is made orthogonal to x in the first column of tau, and then moves.
        self._put(0, design.location, weighted=True)
        scatter(
            self.packing,
            self._weighted(design.outcome_less_offset()[None]),
            self.rows[columns.tau :],
        )
        factor = orthonormal(self.rows[: columns.tau + 1], self.bounds).factor
        self.rows[columns.outcome], self.rows[columns.tau] = self.rows[columns.tau], 0
        back, spread = lower_inverses(factor[:, :-1, :-1]).mT, factor[:, -1, -1]
        self.units.origin[:, : columns.tau] = (back * factor[:, -1:, :-1]).sum(axis=2)
        self.units.lift[:, : columns.tau, : columns.tau] = back * spread[:, None, None]
        effects = self.units.effects[:, scale:, scale:]
        self._put_terms(columns.loadings, terms, effects, design.between, weighted=True)
        effects *= spread[:, None, None]
        return spread

    def put_scale(self, terms: list[RandomTerm]) -> None:
        design, columns, scale = self.design, self.columns, self.shape.scale
        self._put(columns.tau, design.scale)
        own = slice(columns.tau, columns.gamma)
        self.units.lift[:, own, own] = self._back(self.rows[own])
        effects = self.units.effects[:, :scale, :scale]
        if self.shape.by_row:
            self._put_terms(columns.scale_loadings, terms, effects, design.scale_between)
        else:
            effects[:] = 1

    def put_between(self) -> None:
        """The predictors of the two intercepts' variances, which a column of ones centres."""
        design, columns = self.design, self.columns
        for matrix, first, coefficient, effect in (
            (design.between, columns.gamma, columns.gamma, self.shape.scale),
            (design.scale_between, columns.scale_between, columns.delta, 0),
        ):
            if matrix:
                count = len(matrix.names)
                self._put(first, matrix)
                centred = self.rows[[columns.stands_for, *range(first, first + count)]]
                back, own = self._back(centred), slice(coefficient, coefficient + count)
                self.rows[first : first + count] = centred[1:]
                self.units.centring[:, effect, own] = back[:, 0, 1:] / 2
                self.units.lift[:, own, own] = back[:, 1:, 1:]

    def _put_terms(
        self,
        first: int,
        terms: list[RandomTerm],
        back: Floats,
        between: Matrix | None,
        weighted: bool = False,
    ) -> None:
        """An intercept whose variance is modelled must keep its meaning, so is not centred on."""
        start = 0
        for term in terms:
            self._put(first + start, term.effects, weighted)
            count = len(term.effects.names)
            for size in [1] * count if between else [count]:
                own = slice(start, start + size)
                back[:, own, own], start = self._back(self.rows[first:][own]), own.stop

    def _put(self, first: int, matrix: Matrix | None, weighted: bool = False) -> None:
        """No matrix stands for an intercept alone, whose column is that of `stands_for`."""
        if weighted and self.design.weights is not None and matrix:
            scatter(self.packing, self._weighted(matrix.values), self.rows[first:])
            return
        ready = int(matrix is None or matrix.names[:1] == (INTERCEPT,))
        self.rows[first : first + ready] = self.rows[self.columns.stands_for]
        if matrix:
            scatter(self.packing, matrix.values[ready:], self.rows[first + ready :])

    def _weighted(self, values: Floats) -> Floats:
        return values if self.design.weights is None else values * np.sqrt(self.design.weights)

    def _back(self, columns: Floats) -> Floats:
        """Make the columns orthonormal, and map their coefficients to those of the old ones."""
        return lower_inverses(orthonormal(columns, self.bounds).factor).mT


def _columns(design: Design, shape: Shape) -> Columns:
    def count(matrix: Matrix | None) -> int:
        return len(matrix.names) if matrix else 0

    sizes = [count(design.location), count(design.scale) or 1]
    sizes += [count(design.between), count(design.scale_between)]
    sizes += [shape.by_row * triangle(shape.scale), shape.location, shape.by_row * shape.scale]
    return Columns(*np.cumsum([*sizes, count(design.scale_between), 1]).tolist())


def _obstacles(design: Design, subjects: Ints, shape: Shape, spread: Floats, units: Units) -> Ints:
    rows = np.diff(design.bounds)
    too_few = (
        (rows <= len(design.parameters)) | (subjects < 2) | (rows <= subjects * shape.location)
    )
    finite = np.isfinite(units.lift).all(axis=(1, 2)) & np.isfinite(units.effects).all(axis=(1, 2))
    return np.select(
        [too_few, np.isnan(spread), ~finite, spread == 0],
        [Ending.TOO_FEW_ROWS, Ending.NOT_FINITE, Ending.RANK_DEFICIENT, Ending.PERFECT_FIT],
        Ending.CONVERGED,
    )
