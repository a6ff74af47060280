"""Between the kernels' coefficients and the parameters that users see."""

from dataclasses import dataclass

import numpy as np

from simstudy.fit.location_scale.standardise import Problem
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# How far below 0 an eigenvalue of a correlation matrix may be from rounding alone.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Natural:
    """The coefficients come first, in the same order; each later parameter has two effects."""

    problem: Problem
    cells: Ints

    @property
    def leading(self) -> int:
        return self.problem.subjects.columns.scale_factor

    @property
    def pairs(self) -> Ints:
        place = self.problem.effects.index
        later = self.problem.design.parameters[self.leading :]
        return np.array([(place(own.effects[0]), place(own.effects[-1])) for own in later]).T

    @property
    def logged(self) -> list[int]:
        """Without a `scale`, tau is the log of `var(residual)`."""
        leading = self.problem.design.parameters[: self.leading]
        return [index for index, own in enumerate(leading) if own.kind == Kind.VARIANCE]

    def factor(self, sets: Ints, coefficients: Floats) -> Floats:
        """The effects in the user's units are this times (v, z)."""
        units, latent = self.problem.units, len(self.problem.effects)
        standard = np.zeros((*coefficients.shape[:-1], latent, latent), coefficients.dtype)
        standard[..., self.cells[:, 0], self.cells[:, 1]] = coefficients[..., self.leading :]
        factor = _product(units.effects[sets], standard)
        return factor * self._centring(sets, coefficients[..., : self.leading])[..., None]

    def _centring(self, sets: Ints, leading: Floats) -> Floats:
        """What takes each effect's standard deviation from the predictors' means to their zero."""
        design, scale = self.problem.design, self.problem.shape.scale
        scaling = np.ones((*leading.shape[:-1], len(self.problem.effects)), leading.dtype)
        for matrix, effect, row in ((design.scale_between, 0, -2), (design.between, scale, -1)):
            if matrix:
                moved = (self.problem.units.lift[sets, row] * leading).sum(axis=-1)
                scaling[..., effect] = np.exp(moved / 2)
        return scaling

    def values(self, sets: Ints, coefficients: Floats) -> Floats:
        """The user's parameters. `coefficients` may be complex, with further axes in front."""
        units, (first, second) = self.problem.units, self.pairs
        lifted = _product(units.lift[sets, :-2], coefficients[..., : self.leading, None])[..., 0]
        leading = units.origin[sets, :-2] + lifted
        leading[..., self.logged] = np.exp(leading[..., self.logged])
        factor = self.factor(sets, coefficients)
        covariance = _product(factor, factor.mT)
        later = covariance[..., first, second]
        apart = first != second
        spreads = np.sqrt(
            covariance[..., first, first][..., apart] * covariance[..., second, second][..., apart]
        )
        later[..., apart] /= np.where(spreads.real > 0, spreads, np.inf)
        return np.concatenate([leading, later], axis=-1)

    def coefficients(self, sets: Ints, values: Floats) -> Floats:
        """The reverse of `values`; NaN where no covariance matrix has them."""
        units, (first, second), latent = self.problem.units, self.pairs, len(self.problem.effects)
        own, rows = np.unique(sets, return_inverse=True)
        leading, later = values[:, : self.leading].copy(), values[:, self.leading :]
        leading[:, self.logged] = np.log(leading[:, self.logged])
        lower = lower_inverses(units.lift[own, :-2].mT).mT[rows]
        leading = _product(lower, (leading - units.origin[sets, :-2])[..., None])[..., 0]
        correlation = np.zeros((len(sets), latent, latent))
        correlation[:, first, second] = correlation[:, second, first] = later
        spreads = np.sqrt(correlation.diagonal(axis1=1, axis2=2)) / self._centring(sets, leading)
        correlation[:, range(latent), range(latent)] = 1
        scaling = lower_inverses(units.effects[own].mT).mT[rows] * spreads[:, None, :]
        factor = semidefinite_factors(_product(_product(scaling, correlation), scaling.mT))
        impossible = np.isnan(inverses(correlation + ROUNDING * np.eye(latent))[:, 0, 0])
        factor[impossible | np.isnan(spreads).any(axis=1)] = np.nan
        return np.concatenate([leading, factor[:, self.cells[:, 0], self.cells[:, 1]]], axis=1)


def _product(left: Floats, right: Floats) -> Floats:
    """Matrix products by whole-array steps, which for tiny matrices is far quicker than `@`."""
    product = left[..., :, :1] * right[..., :1, :]
    for inner in range(1, left.shape[-1]):
        product += left[..., :, inner, None] * right[..., None, inner, :]
    return product
