"""What the structures share whose correlation depends on the lag alone."""

from abc import abstractmethod

import numpy as np

from simstudy.model.structures.structure import (
    SMALLEST_START_VARIANCE,
    Form,
    Structure,
    lags,
    start_angle,
)
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.complex_step import slopes


class Lagged(Structure):
    @abstractmethod
    def pairs(self, size: int) -> list[Bools]:
        """For each of the pattern's values, the pairs of levels that have it as correlation."""

    @abstractmethod
    def by_lag(self, sines: Floats, size: int) -> Floats:
        """Valid correlations at lags 0, 1, 2 and so on, from any numbers between -1 and 1."""

    def first_sine(self, rho: Floats, size: int) -> Floats:
        """The first of `by_lag`'s sines, where the correlation at lag 1 is rho."""
        return rho

    def pattern_values(self, matrix: Floats) -> Floats:
        sd = np.sqrt(matrix.diagonal(0, -2, -1))
        products, pairs = sd[..., :, None] * sd[..., None, :], self.pairs(sd.shape[-1])
        found = np.empty((*sd.shape[:-1], len(pairs)), matrix.dtype)
        # Pool over the pairs, as some of the variances may be 0.
        for index, pool in enumerate(pairs):
            found[..., index] = (matrix * pool).sum((-2, -1)) / (products * pool).sum((-2, -1))
        return found

    def residual_form(self, order: int) -> Form:
        return LaggedForm(self, order)


class LaggedForm(Form):
    """Roots of the variances, then the angles of `by_lag`'s sines.

    A common variance is left at 1, as the fitter profiles it out.
    """

    structure: Lagged

    def __init__(self, structure: Lagged, order: int) -> None:
        self.n_variances, n_angles = order * structure.heterogeneous, len(structure.pairs(order))
        super().__init__(structure, order, "s" * self.n_variances + "a" * n_angles)
        self.lags = lags(order)
        self.lag_order = np.argsort(self.lags, None, kind="stable")
        self.lag_starts = np.searchsorted(self.lags.ravel()[self.lag_order], np.arange(order))
        # A standard deviation is a square where its sign would change its correlations'.
        self.power = 2 if n_angles else 1

    def matrix(self, points: Floats) -> Floats:
        if not self.size:
            return np.eye(self.order)
        sd = self._sd(points)
        correlations = self._by_lag(points[..., self.n_variances :])[..., self.lags]
        return correlations * sd[..., :, None] * sd[..., None, :]

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        roots, angles = np.split(points, [self.n_variances], -1)
        sd = self._sd(points)
        weighted = gradient * sd[..., None, :]
        by_sd = 2 * (weighted * self._by_lag(angles)[..., self.lags]).sum(-1)
        by_root = by_sd[..., : self.n_variances] * self.power * roots ** (self.power - 1)
        by_pair = (weighted * sd[..., :, None]).reshape(*sd.shape[:-1], self.order**2)
        by_lag = np.add.reduceat(by_pair.take(self.lag_order, -1), self.lag_starts, -1)
        by_angle = (slopes(self._by_lag, angles) * by_lag).sum(-1)
        return np.concatenate([by_root, np.moveaxis(by_angle, 0, -1)], -1)

    def near(self, matrices: Floats) -> Floats:
        variances = np.maximum(matrices.diagonal(0, 1, 2), SMALLEST_START_VARIANCE)
        points = np.zeros((len(matrices), self.size))
        points[:, : self.n_variances] = variances[:, : self.n_variances] ** (0.5 / self.power)
        if "a" in self.kinds:
            raised = np.where(self.lags == 0, variances[:, None], matrices)
            sine = self.structure.first_sine(
                self.structure.pattern_values(raised)[:, 0], self.order
            )
            points[:, self.n_variances] = start_angle(sine)
        return points

    def _sd(self, points: Floats) -> Floats:
        if self.n_variances:
            return points[..., : self.order] ** self.power
        return np.ones((*points.shape[:-1], self.order))

    def _by_lag(self, angles: Floats) -> Floats:
        return self.structure.by_lag(np.sin(angles), self.order)
