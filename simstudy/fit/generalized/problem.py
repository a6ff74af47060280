"""A batch of rows as an objective to climb. Its points are the working ones of `integral`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.generalized.integral import Integral
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.result import Predicted
from simstudy.model.families.family import Rows
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums, block_transform
from simstudy.numeric.linalg import lower_inverses
from simstudy.numeric.optimizer import Derivatives, Optimum, maximize

# How far a value may depend on where the search for the modes began.
NOISE = 1e-7
# A climb ends when Newton's step, which is then taken, would gain less than this.
EXACT = 1e-9
# With one grouping and up to so many effects, Laplace's method too is quickest packed.
MOST_PACKED = 3
LARGEST_SD = 15.0


class Problem:
    def __init__(self, rows: Rows, random: RandomPart) -> None:
        columns, self.basis = orthonormal(np.array(rows.columns, order="C"), rows.bounds)
        self.rows, self.random = replace(rows, columns=columns), random
        self._integrals: dict[bool, Integral] = {}
        self.located = rows.located
        self.kinds = "f" * self.located + random.effects.kinds + "s" * rows.shaped
        self.inverse_basis = lower_inverses(self.basis)
        self.tallies = block_sums(rows.tallies, rows.bounds)

    def integral(self, by_rule: bool = False, by_unit: bool = False) -> Integral:
        """The quickest that can do quadrature, and give each unit's share, if need be."""
        random = self.random
        few = random.levels == 1 and random.size <= MOST_PACKED
        packed = by_rule or few or not (random.size or by_unit)
        if packed not in self._integrals:
            self._integrals[packed] = Integral(self.rows, random, packed)
        return self._integrals[packed]

    def climb(
        self, sets: Ints, start: Floats, nodes: int, tolerance: float = EXACT, **options: Any
    ) -> Optimum:
        """The options are the optimiser's."""

        def objective(sets: Ints, points: Floats) -> Derivatives:
            found = self.integral(nodes > 1).derivatives(sets, points, nodes)
            found.value[:] += self.tallies[sets, 0]
            if len(self.rows.tallies) > 1:
                self._add_gaps(found, sets, points[:, : self.located])
            return found

        rounding = self.rows.rounding[sets]
        climb = partial(
            maximize, max_passes=300, noise=NOISE + 100 * rounding, tolerance=tolerance + rounding
        )
        return climb(objective, start, sets, **options).stepped()

    def _add_gaps(self, found: Derivatives, sets: Ints, coefficients: Floats) -> None:
        counts = self.tallies[sets, 1:]
        columns = np.diff(self.inverse_basis[sets].mT[:, -counts.shape[1] - 1 :], axis=1)
        gaps = (columns @ coefficients[..., None])[..., 0]
        slope, span = 1 / np.expm1(gaps), slice(self.located)
        found.value[:] += (counts * np.log(-np.expm1(-gaps))).sum(axis=1)
        found.gradient[:, span] += ((counts * slope)[:, None] @ columns)[:, 0]
        bend = counts * slope * (1 + slope)
        found.hessian[:, span, span] -= (columns.mT * bend[:, None]) @ columns

    def _turn(self, coefficients: Floats, matrices: Floats) -> Floats:
        *leading, _ = coefficients.shape
        each = coefficients.reshape(*leading, self.rows.width, len(self.rows.columns))
        return (each @ matrices).reshape(coefficients.shape)

    def coefficients(self, points: Floats) -> Floats:
        """Of the design's own columns, for points (..., all sets, size)."""
        return self._turn(points[..., : self.located], self.inverse_basis)

    def working(self, sets: Ints | slice, coefficients: Floats) -> Floats:
        """The reverse of `coefficients`."""
        return self._turn(coefficients, self.basis[sets])

    def fixed(self, points: Floats) -> Floats:
        """The rows' predictors without their random parts: (width, rows)."""
        rows = self.rows
        coefficients = points[:, : self.located].reshape(len(points), rows.width, len(rows.columns))
        return block_transform(coefficients, rows.columns, rows.bounds) + rows.offset

    def too_wide(self, points: Floats) -> Bools:
        """Whether a random effect has so large a spread that outcomes are all but certain."""
        return (np.square(self.random.factor_at(points)).sum(axis=2) > LARGEST_SD**2).any(axis=1)

    def natural(self, points: Floats) -> Floats:
        """The parameters that users see, for points (..., all sets, size)."""
        named = self.random.effects.natural(points[..., self.random.span])
        theta = points[..., self.random.span.stop :] ** -2
        return np.concatenate([self.coefficients(points), named, theta], axis=-1)

    def predict_effects(self, sets: Ints, points: Floats) -> tuple[Predicted, ...]:
        """Conditional modes and their conditional standard deviations; NaN outside `sets`."""
        random, found = self.random, []
        if not random.size:
            return ()
        cell_of_row, mode, covariance = self.integral().modes(sets, points[sets])
        factor = random.factor_at(points)
        factor[np.setdiff1d(np.arange(len(factor)), sets)] = np.nan
        parts = zip(random.terms, random.spans, random.effects.inverse_bases, strict=True)
        for term, span, back in parts:
            group = random.groups[span.start]
            rows = first_rows(batch_codes(group, random.bounds), group.counts.sum())
            loading = np.repeat(back.mT @ factor[:, span], group.counts, axis=0)
            cells = cell_of_row[rows]
            estimate = (loading * mode[cells, None]).sum(axis=-1)
            se = np.sqrt((loading @ covariance[cells] * loading).sum(axis=-1))
            found.append(Predicted(group.name, term.effects.names, estimate, se))
        return tuple(found)
