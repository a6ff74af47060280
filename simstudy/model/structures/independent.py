"""No correlation: `iid` and `vc`."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.structures.lagged import Lagged
from simstudy.model.structures.structure import SMALLEST_START_VARIANCE, Form, Name, after_one
from simstudy.numeric.arrays import Bools, Floats


class Independent(Lagged):
    pattern = "none"

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return []

    def correlations(self, values: Floats, size: int) -> Floats:
        return np.eye(size)

    def pairs(self, size: int) -> list[Bools]:
        return []

    def by_lag(self, sines: Floats, size: int) -> Floats:
        return after_one(np.zeros((*sines.shape[:-1], size - 1)))

    def random_form(self, order: int) -> Form:
        return _CommonSpread(self, order, "s")


class _CommonSpread(Form):
    def factor(self, points: Floats) -> Floats:
        return points[..., None] * np.eye(self.order)

    def near(self, matrices: Floats) -> Floats:
        variance = matrices.diagonal(0, 1, 2).mean(1, keepdims=True)
        return np.sqrt(np.maximum(variance, SMALLEST_START_VARIANCE))
