"""A correlation of rho to the power of the lag: `ar1` and `arh1`."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.lagged import Lagged
from simstudy.model.structures.structure import (
    SMALLEST_START_VARIANCE,
    Form,
    Name,
    after_one,
    lags,
    start_angle,
)
from simstudy.numeric.arrays import Bools, Floats


class Autoregressive(Lagged):
    pattern, ordered, least_levels = "ar1", True, 2

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("rho", Kind.CORRELATION, (whole,))]

    def correlations(self, values: Floats, size: int) -> Floats:
        return values[..., -1:, None] ** lags(size)

    def pairs(self, size: int) -> list[Bools]:
        return [lags(size) == 1]

    def by_lag(self, sines: Floats, size: int) -> Floats:
        return after_one(sines.repeat(size - 1, -1)).cumprod(-1)

    def random_form(self, order: int) -> Form:
        return _Innovations(self, order, "sa")


class _Innovations(Form):
    """A standard deviation, and the angle whose sine is rho."""

    def factor(self, points: Floats) -> Floats:
        sd, angle = points[..., :1, None], points[..., 1:, None]
        powers = (np.sin(angle[..., 0]) ** np.arange(self.order))[..., lags(self.order)]
        innovations = np.where(np.arange(self.order) == 0, 1, np.cos(angle))
        return sd * powers * innovations * np.tri(self.order)

    def near(self, matrices: Floats) -> Floats:
        variance = np.maximum(matrices[:, 0, 0], SMALLEST_START_VARIANCE)
        return np.stack([np.sqrt(variance), start_angle(matrices[:, 0, 1] / variance)], -1)
