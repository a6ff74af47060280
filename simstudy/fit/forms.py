"""Working parameters for each covariance structure.

Any real point gives a valid matrix, and each boundary (a variance of 0, a correlation at its
limit) lies at a finite point, the `edge`, where it is an ordinary maximum. Points have shape
(..., size) and may be complex, so that a complex step differentiates every map here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from simstudy.fit.boundary import COMPLEX_STEP
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Floats
from simstudy.numeric.linalg import semidefinite_factors

# At 0, a correlation that enters only through its square would look unidentified.
USUAL_RHO, LARGEST_START_RHO, SMALLEST_START_VARIANCE = 0.3, 0.9, 0.01


def slopes(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """The derivative by each working parameter, on a new first axis."""
    size = points.shape[-1]
    moves = np.eye(size).reshape(size, *(1,) * (points.ndim - 1), size)
    return function(points + 1j * COMPLEX_STEP * moves).imag / COMPLEX_STEP


class Form(ABC):
    """A structure over `order` levels.

    `kinds` has a letter for each working parameter: `s` has its edge at 0, `a` is an angle whose
    sine has edges at 1 and -1, and `f` is free.
    """

    def __init__(self, structure: str, order: int, kinds: str) -> None:
        self.structure, self.order, self.kinds = STRUCTURES[structure], order, kinds
        self.size = len(kinds)
        self.lags = np.abs(np.subtract.outer(np.arange(order), np.arange(order)))

    @abstractmethod
    def near(self, matrices: Floats) -> Floats:
        """Points whose matrices are close to these (sets, order, order), which may be invalid."""

    def factor(self, points: Floats) -> Floats:
        """F, where the matrix is F F'."""
        raise NotImplementedError

    def matrix(self, points: Floats) -> Floats:
        factor = self.factor(points)
        return factor * factor if self.order == 1 else factor @ factor.mT

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        """A function's gradient by the points, from its symmetric gradient by the matrix."""
        by_factor = 2 * gradient @ self.factor(points)
        return np.moveaxis((slopes(self.factor, points) * by_factor).sum((-2, -1)), 0, -1)

    @cached_property
    def usual(self) -> Floats:
        """A point well inside the range, with variances of 1."""
        return self.near(np.eye(self.order)[None])[0] + USUAL_RHO * self.has("a")

    def has(self, kinds: str) -> np.ndarray:
        return np.array([kind in kinds for kind in self.kinds], np.bool_)

    def values(self, matrix: Floats) -> Floats:
        """The named parameters: the reverse of `Structure.matrix`."""
        variances = matrix.diagonal(0, -2, -1)
        kept = variances if self.structure.heterogeneous else variances[..., :1]
        match self.structure.pattern:
            case "none":
                return kept
            case "huynh_feldt":
                rest = (variances[..., :1] + variances[..., 1:2]) / 2 - matrix[..., 0, 1:2]
            case "free":
                rows, columns = _pairs(self.order)
                sd = np.sqrt(variances)
                rest = matrix[..., rows, columns] / (sd[..., rows] * sd[..., columns])
            case pattern:
                # Pool over the pairs, as some of the variances may be 0.
                sd = np.sqrt(variances)
                products = sd[..., :, None] * sd[..., None, :]
                if pattern == "exchangeable":
                    pools = [self.lags > 0]
                else:
                    longest = self.order if pattern == "toeplitz" else 2
                    pools = [self.lags == lag for lag in range(1, longest)]
                rest = variances[..., :0]
                for pool in pools:
                    rho = (matrix * pool).sum((-2, -1)) / (products * pool).sum((-2, -1))
                    rest = np.concatenate([rest, rho[..., None]], -1)
        return np.concatenate([kept, rest], -1)


@cache
def _pairs(order: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(order, 1)


class Free(Form):
    """Unstructured: the lower triangle of the Cholesky factor, row by row."""

    def __init__(self, structure: str, order: int) -> None:
        self.rows, self.columns = np.tril_indices(order)
        super().__init__(structure, order, "".join("f" * row + "s" for row in range(order)))

    def factor(self, points: Floats) -> Floats:
        factor = np.zeros((*points.shape[:-1], self.order, self.order), points.dtype)
        factor[..., self.rows, self.columns] = points
        return factor

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        return 2 * (gradient @ self.factor(points))[..., self.rows, self.columns]

    def near(self, matrices: Floats) -> Floats:
        if self.order == 1:
            return np.sqrt(np.maximum(matrices[:, 0], 0))
        variances = np.diagonal(matrices, axis1=1, axis2=2)
        sd = np.sqrt(np.maximum(variances, SMALLEST_START_VARIANCE))
        correlations = matrices / (sd[:, :, None] * sd[:, None, :])
        correlations = np.clip(correlations, -LARGEST_START_RHO, LARGEST_START_RHO)
        factor = semidefinite_factors(np.where(self.lags == 0, 1.0, correlations))
        factor += np.eye(self.order) * (factor == 0) * USUAL_RHO
        factor *= (sd / np.sqrt((factor**2).sum(-1)))[:, :, None]
        return factor[:, self.rows, self.columns]


class Spherical(Form):
    """iid, cs and hf, under which all contrasts have one variance.

    F = s (I - u u') + u c', where u is the unit vector of equal entries. For cs, c is a multiple
    of u, and for iid it is s u.
    """

    def __init__(self, structure: str, order: int) -> None:
        axes = np.linalg.qr(np.ones((order, 1)), "complete")[0]
        axes[:, 0] = np.abs(axes[:, 0])
        along = axes[:, :1] * axes.T[:, None, :]
        self.basis = np.concatenate([[np.eye(order) - along[0]], along])
        if structure != "hf":
            self.basis = self.basis[:2] if structure == "cs" else np.eye(order)[None]
        super().__init__(structure, order, ("ss" + "f" * order)[: len(self.basis)])

    def factor(self, points: Floats) -> Floats:
        return (points[..., None, None] * self.basis).sum(-3)

    def near(self, matrices: Floats) -> Floats:
        shares = (matrices[:, None] * self.basis).sum((-2, -1)) / (self.basis**2).sum((-2, -1))
        return np.sqrt(np.maximum(shares, SMALLEST_START_VARIANCE)) * self.has("s")


class Autoregressive(Form):
    """ar1 random effects: a standard deviation, and the angle whose sine is rho."""

    def __init__(self, structure: str, order: int) -> None:
        super().__init__(structure, order, "sa")

    def factor(self, points: Floats) -> Floats:
        sd, angle = points[..., :1, None], points[..., 1:, None]
        powers = (np.sin(angle[..., 0]) ** np.arange(self.order))[..., self.lags]
        innovations = np.where(np.arange(self.order) == 0, 1, np.cos(angle))
        return sd * powers * innovations * np.tri(self.order)

    def near(self, matrices: Floats) -> Floats:
        variance = np.maximum(matrices[:, 0, 0], SMALLEST_START_VARIANCE)
        return np.stack([np.sqrt(variance), _angle(matrices[:, 0, 1] / variance)], -1)


class Lagged(Form):
    """Residuals whose correlation depends on the lag alone: vc, cs, csh, ar1, arh1 and toep.

    A common variance is left at 1, as the fitter profiles it out. Correlations are sines, and
    those of toep are partial autocorrelations.
    """

    def __init__(self, structure: str, order: int) -> None:
        known = STRUCTURES[structure]
        self.n_variances = order if known.heterogeneous else 0
        angles = {"none": 0, "toeplitz": order - 1}.get(known.pattern, 1)
        super().__init__(structure, order, "s" * self.n_variances + "a" * angles)
        self.by_lag = np.argsort(self.lags, None, kind="stable")
        self.lag_starts = np.searchsorted(self.lags.ravel()[self.by_lag], np.arange(order))
        # A standard deviation must not change its correlations' sign.
        self.power = 2 if angles else 1

    def matrix(self, points: Floats) -> Floats:
        if not self.size:
            return np.eye(self.order)
        sd = self._sd(points)
        correlations = self._correlations(points[..., self.n_variances :])[..., self.lags]
        return correlations * sd[..., :, None] * sd[..., None, :]

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        roots, angles, sd = *np.split(points, [self.n_variances], -1), self._sd(points)
        weighted = gradient * sd[..., None, :]
        by_sd = 2 * (weighted * self._correlations(angles)[..., self.lags]).sum(-1)
        flat = (weighted * sd[..., :, None]).reshape(*sd.shape[:-1], self.order**2)
        by_lag = np.add.reduceat(flat.take(self.by_lag, -1), self.lag_starts, -1)
        by_angle = (slopes(self._correlations, angles) * by_lag).sum(-1)
        by_root = by_sd[..., : self.n_variances] * self.power * roots ** (self.power - 1)
        return np.concatenate([by_root, np.moveaxis(by_angle, 0, -1)], -1)

    def near(self, matrices: Floats) -> Floats:
        variances = np.maximum(np.diagonal(matrices, axis1=1, axis2=2), SMALLEST_START_VARIANCE)
        angles = np.zeros((len(matrices), self.size - self.n_variances))
        if angles.size:
            rho = self.values(np.where(self.lags == 0, variances[:, None], matrices))
            rho = rho[:, max(self.n_variances, 1)]
            if self.structure.pattern == "exchangeable":
                rho = (2 * (self.order - 1) * rho + 2 - self.order) / self.order
            angles[:, 0] = _angle(rho)
        return np.concatenate([variances[:, : self.n_variances] ** (0.5 / self.power), angles], -1)

    def _sd(self, points: Floats) -> Floats:
        if self.n_variances:
            return points[..., : self.order] ** self.power
        return np.ones((*points.shape[:-1], self.order))

    def _correlations(self, angles: Floats) -> Floats:
        """At lags 0, 1, 2 and so on."""
        sines, found = np.sin(angles), np.zeros((*angles.shape[:-1], self.order), angles.dtype)
        found[..., 0] = 1
        match self.structure.pattern:
            case "exchangeable":
                found[..., 1:] = (self.order * sines + self.order - 2) / (2 * (self.order - 1))
            case "ar1":
                found[..., 1:] = sines
                np.cumprod(found, -1, out=found)
            case "toeplitz":
                # Durbin and Levinson's recursion.
                weights, left = sines[..., :0], 1.0
                for lag in range(1, self.order):
                    partial = sines[..., lag - 1 : lag]
                    predicted = (weights * found[..., lag - 1 : 0 : -1]).sum(-1, keepdims=True)
                    found[..., lag : lag + 1] = predicted + partial * left
                    weights = np.concatenate([weights - partial * weights[..., ::-1], partial], -1)
                    left = left * (1 - partial**2)
        return found


def _angle(rho: Floats) -> Floats:
    return np.arcsin(np.clip(rho, -LARGEST_START_RHO, LARGEST_START_RHO))


@cache
def form_of(structure: str, order: int, residual: bool = False) -> Form:
    if structure == "un":
        return Free(structure, order)
    if residual and structure != "hf":
        return Lagged(structure, order)
    return (Autoregressive if structure == "ar1" else Spherical)(structure, order)
