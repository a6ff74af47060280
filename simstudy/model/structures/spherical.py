"""Working parameters for the structures under which all contrasts have one variance."""

import numpy as np

from simstudy.model.structures.structure import SMALLEST_START_VARIANCE, Form, Structure, of_kind
from simstudy.numeric.arrays import Floats


class SphericalForm(Form):
    """F = s (I - u u') + u c', where u is the unit vector of equal entries.

    The points are s, then c along u and along each of `n_contrasts` contrasts.
    """

    def __init__(self, structure: Structure, order: int, n_contrasts: int) -> None:
        axes = np.linalg.qr(np.ones((order, 1)), "complete")[0]
        axes[:, 0] = np.abs(axes[:, 0])
        along = axes[:, :1] * axes.T[: 1 + n_contrasts, None, :]
        self.basis = np.concatenate([[np.eye(order) - along[0]], along])
        super().__init__(structure, order, "ss" + "f" * n_contrasts)

    def factor(self, points: Floats) -> Floats:
        return (points[..., None, None] * self.basis).sum(-3)

    def near(self, matrices: Floats) -> Floats:
        shares = (matrices[:, None] * self.basis).sum((-2, -1)) / (self.basis**2).sum((-2, -1))
        return np.sqrt(np.maximum(shares, SMALLEST_START_VARIANCE)) * of_kind(self.kinds, "s")
