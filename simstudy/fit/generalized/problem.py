"""A batch of rows as an objective to climb. Its points are the working ones of `any_effects`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.generalized.any_effects import AnyEffects
from simstudy.fit.generalized.one_intercept import OneIntercept
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.result import Predicted
from simstudy.model.families.family import Rows
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums, block_transform
from simstudy.numeric.linalg import lower_inverses
from simstudy.numeric.optimizer import Derivatives, Optimum, maximize

# How far a value may depend on where the search for the modes began.
NOISE = 1e-7


class Stage(NamedTuple):
    """A climb ends when Newton's step, which is then taken, would gain less than `tolerance`."""

    tolerance: float
    max_passes: int = 300
    first_radius: float = 1.0
    rough: bool = False


# A finer rule's maximum is so near the last that one step lands on it.
EXACT, FINER = Stage(1e-9), Stage(1e-6)
# Those of `approach`. With an exact Hessian, coarse rules save so little that one step is enough.
# Laplace's method gets few passes, as it runs away where the variances are huge.
ONE_STEP, BY_LAPLACE, BY_NODES = (
    Stage(100, 8),
    Stage(0.5, 6, 0.3, True),
    Stage(1e-5, 10, 0.1, True),
)


class Problem:
    def __init__(self, rows: Rows, random: RandomPart) -> None:
        columns, self.basis = orthonormal(np.array(rows.columns, order="C"), rows.bounds)
        self.rows, self.random = replace(rows, columns=columns), random
        self._integrals: dict[tuple[bool, bool], AnyEffects | OneIntercept] = {}
        self.located = rows.located
        self.kinds = "f" * self.located + random.effects.kinds + "s" * rows.shaped
        self.inverse_basis = lower_inverses(self.basis)
        self.constant = np.zeros(len(self.basis))
        if rows.constant is not None:
            self.constant = block_sums(rows.constant, rows.bounds)
        if rows.gaps is not None:
            self.gap_counts = block_sums(rows.gaps, rows.bounds)
            self.gap_columns = np.diff(self.inverse_basis.mT[:, -len(rows.gaps) - 1 :], axis=1)

    def integral(self, by_rule: bool = False, by_unit: bool = False) -> AnyEffects | OneIntercept:
        """The quickest that can do quadrature, and give each unit's share, if need be."""
        rows, random, made = self.rows, self.random, self._integrals
        plain = rows.width == 1 and not rows.shaped and rows.slopes is None
        exact = plain and random.flat and (random.size == 1 or not (random.size or by_unit))
        packed = random.levels == 1 or by_rule
        if (key := (exact, packed)) not in made:
            made[key] = OneIntercept(rows, random) if exact else AnyEffects(rows, random, packed)
        return made[key]

    def approach(self, sets: Ints, start: Floats, nodes: int) -> Floats:
        """Points near the maximum under so many nodes, found by cheaper passes."""
        if isinstance(self.integral(by_rule=True), OneIntercept):
            return self.climb(sets, start, min(nodes, 3), ONE_STEP).point
        points = self.climb(sets, start, 1, BY_LAPLACE).point
        if not self.rows.shaped:
            points = self.climb(sets, points, nodes, BY_NODES).point
        return self.random.unmirrored(points)

    def climb(self, sets: Ints, start: Floats, nodes: int, stage: Stage = EXACT) -> Optimum:
        """The values leave out `constant`."""
        settings = stage._asdict()
        rough = settings.pop("rough")

        def objective(sets: Ints, points: Floats) -> Derivatives:
            found = self.integral(nodes > 1 or rough).derivatives(sets, points, nodes, rough)
            if self.rows.gaps is not None:
                self._add_gaps(found, sets, points[:, : self.located])
            return found

        best = maximize(objective, start, sets, noise=NOISE, **settings)
        step = np.where(best.converged[:, None], best.step, 0)
        best.point[:] += step
        best.value[:] += (best.gradient * step).sum(axis=1) / 2
        return best

    def _add_gaps(self, found: Derivatives, sets: Ints, coefficients: Floats) -> None:
        columns, counts = self.gap_columns[sets], self.gap_counts[sets]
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
        modes, factor = self.integral().modes(sets, points[sets]), random.factor_at(points)
        factor[np.setdiff1d(np.arange(len(factor)), sets)] = np.nan
        for term, span, back in zip(
            random.terms, random.spans, random.effects.inverse_bases, strict=True
        ):
            group = random.groups[span.start]
            rows = first_rows(batch_codes(group, random.bounds), group.counts.sum())
            loading = np.repeat(back.mT @ factor[:, span], group.counts, axis=0)
            cells = modes.cell_of_row[rows]
            estimate = (loading * modes.mode[cells, None]).sum(axis=-1)
            se = np.sqrt((loading @ modes.covariance[cells] * loading).sum(axis=-1))
            found.append(Predicted(group.name, term.effects.names, estimate, se))
        return tuple(found)
