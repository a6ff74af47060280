"""One correlation for all pairs, from -1 / (levels - 1) to 1: `cs` and `csh`."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.lagged import Lagged
from simstudy.model.structures.spherical import SphericalForm
from simstudy.model.structures.structure import Form, Name, after_one, lags
from simstudy.numeric.arrays import Bools, Floats


class Exchangeable(Lagged):
    pattern, least_levels = "exchangeable", 2

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("rho", Kind.CORRELATION, (whole,))]

    def correlations(self, values: Floats, size: int) -> Floats:
        return after_one(values[..., -1:])[..., np.minimum(lags(size), 1)]

    def pairs(self, size: int) -> list[Bools]:
        return [lags(size) > 0]

    def by_lag(self, sines: Floats, size: int) -> Floats:
        rho = (size * sines + size - 2) / (2 * (size - 1))
        return after_one(rho.repeat(size - 1, -1))

    def first_sine(self, rho: Floats, size: int) -> Floats:
        return (2 * (size - 1) * rho + 2 - size) / size

    def random_form(self, order: int) -> Form:
        return SphericalForm(self, order, n_contrasts=0)
