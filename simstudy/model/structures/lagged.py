"""The structures whose correlation depends on the lag alone."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.spherical import SphericalForm
from simstudy.model.structures.structure import Form, Name, Structure, after_one, lags, start_rho
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import unit_rows
from simstudy.numeric.complex_step import slopes


class Lagged(Structure):
    @abstractmethod
    def by_lag(self, sines: Floats, size: int) -> Floats:
        """Valid correlations at lags 1, 2 and so on, from any numbers between -1 and 1."""

    def pattern_values(self, matrix: Floats) -> list[Floats]:
        """Each is pooled over its pairs, as some of the variances may be 0."""
        sd, places = np.sqrt(matrix.diagonal(0, -2, -1)), self.places(matrix.shape[-1])
        both = np.stack([matrix, sd[..., :, None] * sd[..., None, :]])
        pools = [(both * (places == 1 + i)).sum((-2, -1)) for i in range(places.max())]
        return [(covariance / product)[..., None] for covariance, product in pools]

    def residual_form(self, order: int) -> Form:
        return _LaggedForm(self, order)


class Independent(Lagged):
    """No correlation: `iid` and `vc`."""

    pattern = "none"

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return []

    def places(self, size: int) -> Ints:
        return 0 * lags(size)

    def correlations(self, values: Floats, size: int) -> Floats:
        return np.eye(size)

    def by_lag(self, sines: Floats, size: int) -> Floats:
        return np.zeros((*sines.shape[:-1], size - 1))

    def random_form(self, order: int) -> Form:
        return SphericalForm(self, order, "s")


class Exchangeable(Lagged):
    """One correlation for all pairs, from -1 / (levels - 1) to 1: `cs` and `csh`."""

    pattern, least_levels = "exchangeable", 2

    def by_lag(self, sines: Floats, size: int) -> Floats:
        return ((size * sines + size - 2) / (2 * (size - 1))).repeat(size - 1, -1)

    def random_form(self, order: int) -> Form:
        return SphericalForm(self, order, "ss")


class Autoregressive(Lagged):
    """A correlation of rho to the power of the lag: `ar1` and `arh1`."""

    pattern, ordered, least_levels = "ar1", True, 2

    def places(self, size: int) -> Ints:
        return np.where(lags(size) == 1, 1, 0)

    def correlations(self, values: Floats, size: int) -> Floats:
        return values[..., -1:, None] ** lags(size)

    def by_lag(self, sines: Floats, size: int) -> Floats:
        return sines.repeat(size - 1, -1).cumprod(-1)

    def random_form(self, order: int) -> Form:
        return _Innovations(self, order, "sa")


class Toeplitz(Lagged):
    """A correlation for each lag: `toep`."""

    pattern, ordered, open_ended = "toeplitz", True, False

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("rho", Kind.CORRELATION, (f"{whole}[{lag}]",)) for lag in range(1, len(levels))]

    def places(self, size: int) -> Ints:
        return lags(size)

    def by_lag(self, sines: Floats, size: int) -> Floats:
        """The sines are partial autocorrelations, and this is Durbin and Levinson's recursion."""
        found: list[Floats] = []
        weights: list[Floats] = []
        unexplained = np.ones(1)
        for partial in np.ascontiguousarray(np.moveaxis(sines[..., None], -2, 0)):
            found.append(sum(map(np.multiply, weights[::-1], found), partial * unexplained))
            pairs = zip(weights, weights[::-1], strict=True)
            weights = [*(own - partial * mirror for own, mirror in pairs), partial]
            unexplained = unexplained * (1 - partial * partial)
        return np.concatenate([sines[..., :0], *found], -1)


class _Innovations(Form):
    """For random effects: a standard deviation, and the angle whose sine is rho."""

    def factor(self, points: Floats) -> Floats:
        sd, angle = points[..., :1, None], points[..., 1:, None]
        powers = (np.sin(angle[..., 0]) ** np.arange(self.order))[..., lags(self.order)]
        innovations = np.where(np.arange(self.order) == 0, 1, np.cos(angle))
        return sd * powers * innovations * np.tri(self.order)


class _LaggedForm(Form):
    """Roots of the variances, then the angles of `by_lag`'s sines.

    A common variance is left at 1, as the fitter profiles it out.
    """

    structure: Lagged

    def __init__(self, structure: Lagged, order: int) -> None:
        self.n_roots, n_angles = order * structure.heterogeneous, structure.places(order).max()
        super().__init__(structure, order, "s" * self.n_roots + "a" * n_angles)
        # A standard deviation is a square where its sign would change its correlations'.
        self.lags, self.power = lags(order), 2 if n_angles else 1
        if isinstance(structure, Exchangeable) and n_angles:
            # Its correlation is 0 at this angle.
            self.usual[-1] += np.arcsin(start_rho(np.array(2 / order - 1)))

    def matrix(self, points: Floats) -> Floats:
        if not self.size:
            return np.eye(self.order)
        sd, by_lag = self._sd(points), self._by_lag(points[..., self.n_roots :])
        return by_lag[..., self.lags] * sd[..., :, None] * sd[..., None, :]

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        (roots, angles), sd = np.split(points, [self.n_roots], -1), self._sd(points)
        weighted = gradient * sd[..., None, :]
        by_sd = 2 * (weighted * self._by_lag(angles)[..., self.lags]).sum(-1)
        by_root = by_sd[..., : self.n_roots] * self.power * roots ** (self.power - 1)
        by_pair = (weighted * sd[..., :, None]).reshape(*sd.shape[:-1], self.order**2)
        order, firsts = unit_rows(self.lags.ravel())
        by_lag = np.add.reduceat(by_pair.take(order, -1), firsts[:-1], -1)
        by_sine = slopes(lambda sines: self.structure.by_lag(sines, self.order), np.sin(angles))
        by_angle = np.moveaxis((by_sine * by_lag[..., 1:]).sum(-1), 0, -1) * np.cos(angles)
        return np.concatenate([by_root, by_angle], -1)

    def _sd(self, points: Floats) -> Floats:
        if self.n_roots:
            return points[..., : self.order] ** self.power
        return np.ones((*points.shape[:-1], self.order))

    def _by_lag(self, angles: Floats) -> Floats:
        return after_one(self.structure.by_lag(np.sin(angles), self.order))
