"""Between the fitter's parameters and those that users see."""

from functools import partial

import numpy as np

from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.working import Working
from simstudy.fit.random_effects import exact_limits
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_transform
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# How far below 0 an eigenvalue of a correlation matrix may be from rounding alone.
ROUNDING = 1e-9


class Natural:
    """The coefficients come first, in the same order; each later parameter has two effects."""

    def __init__(self, problem: Problem, working: Working) -> None:
        self.units, self.working, self.leading = problem.units, working, working.leading
        parameters, place = problem.design.parameters, problem.effects.index
        later = [(place(p.effects[0]), place(p.effects[-1])) for p in parameters[self.leading :]]
        self.first, self.second = np.array(later).T
        self.is_variance = self.first == self.second
        # Without a `scale`, tau is the log of `var(residual)`.
        self.logged = np.flatnonzero([p.kind == Kind.VARIANCE for p in parameters[: self.leading]])
        self.lower = lower_inverses(self.units.lift.mT).mT
        self.to_standard = lower_inverses(self.units.effects.mT).mT

    def to_user(self, coefficients: Floats) -> Floats:
        """The matrices that give the effects in the user's units, at zero of their predictors."""
        shifts = self.units.centring @ coefficients[:, : self.leading, None]
        return self.units.effects * np.exp(shifts)

    def values(self, points: Floats, on_edge: Bools) -> Floats:
        own, free = np.hsplit(points, [self.leading])
        leading = self.units.origin + (self.units.lift @ own[..., None])[..., 0]
        leading[:, self.logged] = np.exp(leading[:, self.logged])
        later = self._named(self.to_user(own), free)
        later = np.where(self.is_variance, later, exact_limits(later, on_edge[:, None]))
        return np.hstack([leading, later])

    def covariance(self, points: Floats, inverse: Floats, values: Floats) -> Floats:
        """By the delta method, at the very points where the information was taken.

        However short a step from there, it would let a flat direction into every error.
        """
        count, named = self.leading, partial(self._named, self.to_user(points))
        variances = np.where(self.is_variance, named(points[:, count:]), 0)
        jacobian = np.zeros(inverse.shape)
        jacobian[:, :count, :count] = self.units.lift
        jacobian[:, self.logged] *= values[:, self.logged, None]
        jacobian[:, count:, :count] = 2 * variances[..., None] * self.units.centring[:, self.first]
        jacobian[:, count:, count:] = slopes(named, points[:, count:]).transpose(1, 2, 0)
        # A correlation is undefined where a variance is 0.
        sets, columns = np.nonzero(np.isnan(values))
        jacobian[sets, columns] = 0
        covariance = jacobian @ inverse @ jacobian.mT
        covariance[sets, columns, columns] = np.nan
        return covariance

    def _named(self, to_user: Floats, free: Floats) -> Floats:
        """The variances and correlations."""
        factor = to_user @ self.working.factors(free)
        first, second = factor[..., self.first, :], factor[..., self.second, :]
        spreads = np.sqrt((first**2).sum(axis=-1) * (second**2).sum(axis=-1))
        return (first * second).sum(axis=-1) / np.where(self.is_variance, 1, spreads)

    @np.errstate(all="ignore")
    def parameters(self, sets: Ints, values: Floats) -> tuple[Floats, Floats]:
        """The kernels' coefficients and factors; NaN where no covariance matrix has the values."""
        latent = self.to_standard.shape[1]
        leading, later = values[:, : self.leading].copy(), values[:, self.leading :]
        leading[:, self.logged] = np.log(leading[:, self.logged])
        runs = np.flatnonzero(np.diff(sets, prepend=-1, append=-1))
        own = sets[runs[:-1]]
        leading = block_transform(self.lower[own], (leading - self.units.origin[sets]).T, runs)
        centring = block_transform(self.units.centring[own], leading, runs).T[:, None]
        correlation = np.zeros((len(sets), latent, latent))
        correlation[:, self.first, self.second] = correlation[:, self.second, self.first] = later
        spreads = np.sqrt(correlation.diagonal(axis1=1, axis2=2))[:, None]
        correlation[:, range(latent), range(latent)] = 1
        scaling = self.to_standard[sets] * spreads / np.exp(centring)
        factor = semidefinite_factors(scaling @ correlation @ scaling.mT)
        factor[np.isnan(inverses(correlation + ROUNDING * np.eye(latent))[:, 0, 0])] = np.nan
        return np.ascontiguousarray(leading.T), factor
