"""Any covariance matrix: `un`. Its correlations are those of levels 12, 13, ..., 23, ..."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.structure import (
    SMALLEST_START_VARIANCE,
    USUAL_RHO,
    Form,
    Name,
    Structure,
    start_rho,
)
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import semidefinite_factors


class Unstructured(Structure):
    pattern = "free"

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("cor", Kind.CORRELATION, pair) for pair in combinations(levels, 2)]

    def places(self, size: int) -> Ints:
        places = np.tri(size, k=-1, dtype=np.int64).T
        places *= places.cumsum().reshape(size, size)
        return places + places.T

    def pattern_values(self, matrix: Floats) -> list[Floats]:
        sd = np.sqrt(matrix.diagonal(0, -2, -1))
        rows = range(sd.shape[-1] - 1)
        return [matrix[..., i, i + 1 :] / (sd[..., i, None] * sd[..., i + 1 :]) for i in rows]

    def residual_form(self, order: int) -> Form:
        return CholeskyForm(self, order)


class CholeskyForm(Form):
    """The lower triangle of the Cholesky factor, row by row."""

    def __init__(self, structure: Structure, order: int) -> None:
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
        sd = np.sqrt(np.maximum(matrices.diagonal(0, 1, 2), SMALLEST_START_VARIANCE))
        identity = np.eye(self.order)
        correlations = start_rho(matrices / (sd[:, :, None] * sd[:, None, :]))
        factor = semidefinite_factors(np.where(identity, 1.0, correlations))
        factor += identity * (factor == 0) * USUAL_RHO
        factor *= (sd / np.sqrt((factor**2).sum(-1)))[:, :, None]
        return factor[:, self.rows, self.columns]
