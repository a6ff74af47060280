"""Structures under which all contrasts have one variance."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.structure import Form, Name, Structure
from simstudy.numeric.arrays import Floats


class HuynhFeldt(Structure):
    """A covariance that is the mean of two variances less lambda: `hf`."""

    pattern, least_levels = "huynh_feldt", 2

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("lambda", Kind.POSITIVE, (whole,))]

    def matrix(self, values: Floats, size: int) -> Floats:
        variances, shortfall = self.split(values, size)
        means = (variances[..., :, None] + variances[..., None, :]) / 2
        return means - shortfall[..., None] * (1 - np.eye(size))

    def correlations(self, values: Floats, size: int) -> Floats:
        sd = np.sqrt(self.split(values, size)[0])
        return self.matrix(values, size) / (sd[..., :, None] * sd[..., None, :])

    def pattern_values(self, matrix: Floats) -> list[Floats]:
        return [(matrix[..., 0, :1] + matrix[..., 1, 1:2]) / 2 - matrix[..., 0, 1:2]]

    def residual_form(self, order: int) -> Form:
        return SphericalForm(self, order, "ss" + "f" * (order - 1))


class SphericalForm(Form):
    """F = s (I - u u') + u c', where u is the unit vector of equal entries.

    The points are s, then c along u and along contrasts. Where s is the only one, c is s u.
    """

    def __init__(self, structure: Structure, order: int, kinds: str) -> None:
        super().__init__(structure, order, kinds)
        axes = np.linalg.qr(np.ones((order, 1)), "complete")[0]
        axes[:, 0] = np.abs(axes[:, 0])
        along = axes[:, :1] * axes.T[: self.size - 1, None, :]
        self.basis = np.concatenate([[np.eye(order) - along[:1].sum(0)], along])

    def factor(self, points: Floats) -> Floats:
        return (points[..., None, None] * self.basis).sum(-3)
