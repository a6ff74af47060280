"""Between the fitter's parameters and those that users see."""

import numpy as np

from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.working import Working
from simstudy.fit.random_effects import exact_limits
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_transform
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# How far below 0 an eigenvalue of a correlation matrix may be from rounding alone.
ROUNDING = 1e-9


class Natural:
    """The coefficients come first, in the same order; each later parameter has two effects."""

    def __init__(self, problem: Problem) -> None:
        self.units, self.leading = problem.units, problem.subjects.columns.scale_factor
        parameters, place = problem.design.parameters, problem.effects.index
        later = [(place(p.effects[0]), place(p.effects[-1])) for p in parameters[self.leading :]]
        self.first, self.second = np.array(later).T
        self.is_variance = self.first == self.second
        # Without a `scale`, tau is the log of `var(residual)`.
        self.logged = [
            i for i, p in enumerate(parameters[: self.leading]) if p.kind == Kind.VARIANCE
        ]
        self.lower = lower_inverses(self.units.lift.mT).mT
        self.to_standard = lower_inverses(self.units.effects.mT).mT

    def to_user(self, leading: Floats) -> Floats:
        """The matrices that give the effects in the user's units, at zero of their predictors."""
        return self.units.effects * np.exp(self.units.centring @ leading[..., None])

    def estimates(
        self, working: Working, points: Floats, covariance: Floats, on_edge: Bools
    ) -> tuple[Floats, Floats]:
        """The user's parameters and, by the delta method, their covariance."""
        units, count, own = self.units, self.leading, points[:, : self.leading]
        leading, lift = units.origin + (units.lift @ own[..., None])[..., 0], units.lift.copy()
        leading[:, self.logged] = np.exp(leading[:, self.logged])
        lift[:, self.logged] *= leading[:, self.logged, None]
        named = working.named(points, self.to_user(own))[:, self.first, self.second]
        # A correlation is undefined where a variance is 0.
        later, undefined = named[..., 0], np.isnan(named[..., 0])
        named[undefined, 1:] = 0
        variances = np.where(self.is_variance, later, 0)
        jacobian = np.zeros(covariance.shape)
        jacobian[:, :count, :count], jacobian[:, count:, count:] = lift, named[..., 1:]
        jacobian[:, count:, :count] = 2 * variances[..., None] * units.centring[:, self.first]
        covariance = jacobian @ covariance @ jacobian.mT
        sets, columns = np.nonzero(undefined)
        covariance[sets, count + columns, count + columns] = np.nan
        later = np.where(self.is_variance, later, exact_limits(later, on_edge[:, None]))
        return np.concatenate([leading, later], axis=1), covariance

    def coefficients(self, sets: Ints, values: Floats) -> Floats:
        """The kernels' coefficients for the user's; NaN where no covariance matrix has them."""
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
        impossible = np.isnan(inverses(correlation + ROUNDING * np.eye(latent))[:, 0, 0])
        factor[impossible] = np.nan
        return np.ascontiguousarray(np.hstack([leading.T, factor[:, *np.tril_indices(latent)]]))
