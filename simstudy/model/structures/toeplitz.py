"""A correlation for each lag: `toep`."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.parameters import Kind
from simstudy.model.structures.lagged import Lagged
from simstudy.model.structures.structure import Name, Structure, after_one, lags
from simstudy.numeric.arrays import Bools, Floats


class Toeplitz(Lagged):
    pattern, ordered, open_ended = "toeplitz", True, False

    def holds(self, other: Structure) -> bool:
        return isinstance(other, Lagged)

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("rho", Kind.CORRELATION, (f"{whole}[{lag}]",)) for lag in range(1, len(levels))]

    def correlations(self, values: Floats, size: int) -> Floats:
        return after_one(self.split(values, size)[1])[..., lags(size)]

    def pairs(self, size: int) -> list[Bools]:
        return [lags(size) == lag for lag in range(1, size)]

    def by_lag(self, sines: Floats, size: int) -> Floats:
        """The sines are partial autocorrelations, and this is Durbin and Levinson's recursion."""
        found, weights = after_one(sines), sines[..., :0]
        unexplained = np.ones(1)
        for lag in range(1, size):
            partial = sines[..., lag - 1 : lag]
            predicted = (weights * found[..., lag - 1 : 0 : -1]).sum(-1, keepdims=True)
            found[..., lag : lag + 1] = predicted + partial * unexplained
            weights = np.concatenate([weights - partial * weights[..., ::-1], partial], -1)
            unexplained = unexplained * (1 - partial**2)
        return found
