"""A covariance that is the mean of two variances less lambda: `hf`."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.spherical import SphericalForm
from simstudy.model.structures.structure import Form, Name, Structure
from simstudy.numeric.arrays import Floats


class HuynhFeldt(Structure):
    pattern, least_levels = "huynh_feldt", 2

    def holds(self, other: Structure) -> bool:
        if other.heterogeneous:
            return other == self
        return other.pattern in ("none", "exchangeable")

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("lambda", Kind.POSITIVE, (whole,))]

    def matrix(self, values: Floats, size: int) -> Floats:
        variances, shortfall = self.split(values, size)
        means = (variances[..., :, None] + variances[..., None, :]) / 2
        return means - shortfall[..., None] * (1 - np.eye(size))

    def correlations(self, values: Floats, size: int) -> Floats:
        sd = np.sqrt(self.split(values, size)[0])
        with np.errstate(all="ignore"):
            return self.matrix(values, size) / (sd[..., :, None] * sd[..., None, :])

    def pattern_values(self, matrix: Floats) -> Floats:
        return (matrix[..., 0, :1] + matrix[..., 1, 1:2]) / 2 - matrix[..., 0, 1:2]

    def residual_form(self, order: int) -> Form:
        return SphericalForm(self, order, n_contrasts=order - 1)
