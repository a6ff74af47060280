"""What a covariance structure provides: named parameters for users, working ones for fitters.

Arrays may have leading axes and may be complex, so that a complex step differentiates every map.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simstudy.model.parameters import Kind, Parameter
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.complex_step import slopes

RESIDUAL = "residual"
# At 0, a correlation that enters only through its square would look unidentified.
USUAL_RHO, LARGEST_START_RHO, SMALLEST_START_VARIANCE = 0.3, 0.9, 0.01

# A parameter's head, its kind, and what stands in its brackets.
Name = tuple[str, Kind, tuple[str, ...]]


@dataclass(frozen=True)
class Structure(ABC):
    """Its values are one variance, or one for each level, and then those of its pattern.

    Unless a subclass says otherwise, the pattern is one correlation for all pairs.
    """

    heterogeneous: bool
    # Whether adding a random intercept to it gives the same structure again.
    holds_intercept: bool = False
    # Structures that differ only in `heterogeneous` share a pattern of correlations.
    pattern: ClassVar[str]
    # Whether the order of the levels matters.
    ordered: ClassVar[bool] = False
    # With fewer levels, a parameter of the pattern has no meaning.
    least_levels: ClassVar[int] = 1

    @property
    def open_ended(self) -> bool:
        """Whether its parameters are the same for any number of levels."""
        return not self.heterogeneous

    def parameters(self, group: str, whole: str, levels: Sequence[str]) -> list[Parameter]:
        """`whole` is what the levels are called together; `group` may be `residual`."""
        owners = levels if self.heterogeneous else [whole]
        variances: list[Name] = [("var", Kind.VARIANCE, (owner,)) for owner in owners]
        suffix = "" if group == RESIDUAL else f"|{group}"
        return [
            Parameter(f"{head}({','.join(effects)}{suffix})", kind, group, effects)
            for head, kind, effects in variances + self.pattern_names(whole, levels)
        ]

    def pattern_names(self, whole: str, levels: Sequence[str]) -> list[Name]:
        return [("rho", Kind.CORRELATION, (whole,))]

    def places(self, size: int) -> Ints:
        """Which of the pattern's values, counted from 1, is each two levels' correlation."""
        return np.minimum(lags(size), 1)

    def split(self, values: Floats, size: int) -> tuple[Floats, Floats]:
        """The variance of each level, and the pattern's values."""
        count = size if self.heterogeneous else 1
        return values[..., :count] * np.ones(size), values[..., count:]

    def correlations(self, values: Floats, size: int) -> Floats:
        return after_one(self.split(values, size)[1])[..., self.places(size)]

    def matrix(self, values: Floats, size: int) -> Floats:
        """The covariance (..., size, size) of these values (..., parameters)."""
        sd = np.sqrt(self.split(values, size)[0])
        return self.correlations(values, size) * sd[..., :, None] * sd[..., None, :]

    def values(self, matrix: Floats) -> Floats:
        """The reverse of `matrix`. A correlation with no variance to rest on is NaN."""
        variances = matrix.diagonal(0, -2, -1)[..., : None if self.heterogeneous else 1]
        if matrix.shape[-1] == 1:
            return variances
        return np.concatenate([variances, *self.pattern_values(matrix)], -1)

    @abstractmethod
    def pattern_values(self, matrix: Floats) -> list[Floats]: ...

    @abstractmethod
    def residual_form(self, order: int) -> "Form":
        """Its working parameters over `order` occasions."""

    def random_form(self, order: int) -> "Form":
        """Its working parameters for `order` random effects. This form must have a `factor`."""
        return self.residual_form(order)


class Form:
    """The working parameters, or points (..., size), of a structure over `order` levels.

    Any real point gives a valid matrix, and each boundary (a variance of 0, a correlation at its
    limit) lies at a finite point, the edge, where it is an ordinary maximum. `kinds` has a letter
    for each working parameter: `s` is a spread with its edge at 0, `a` is an angle whose sine has
    edges at 1 and -1, and `f` is free.
    """

    def __init__(self, structure: Structure, order: int, kinds: str) -> None:
        self.structure, self.order, self.kinds, self.size = structure, order, kinds, len(kinds)
        # A point well inside the range, with variances of 1.
        self.usual = of_kind(kinds, "s") + USUAL_RHO * of_kind(kinds, "a")

    def near(self, matrices: Floats) -> Floats:
        """Points whose matrices are close to these (sets, order, order), which may be invalid.

        A matrix is taken to be linear in the spreads' squares, the sines and the free parameters.
        """
        lines = slopes(self.matrix, self.usual).reshape(self.size, -1)
        changes = (matrices - self.matrix(self.usual)).reshape(len(matrices), 1, self.order**2)
        steps = (changes * np.linalg.pinv(lines).T).sum(-1)
        spreads = np.sqrt(np.maximum(1 + 2 * steps, SMALLEST_START_VARIANCE))
        angles = np.arcsin(start_rho(np.sin(self.usual) + np.cos(self.usual) * steps))
        return np.select([of_kind(self.kinds, kind) for kind in "sa"], [spreads, angles], steps)

    def factor(self, points: Floats) -> Floats:
        """F, where the matrix is F F'. A form without one defines `matrix` and `pull_back`."""
        raise NotImplementedError

    def matrix(self, points: Floats) -> Floats:
        factor = self.factor(points)
        return factor * factor if self.order == 1 else factor @ factor.mT

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        """A function's gradient by the points, from its symmetric gradient by the matrix."""
        by_factor = 2 * gradient @ self.factor(points)
        return np.moveaxis((slopes(self.factor, points) * by_factor).sum((-2, -1)), 0, -1)


def of_kind(kinds: str, wanted: str) -> Bools:
    """Which working parameters have one of the wanted letters."""
    return np.array([kind in wanted for kind in kinds], np.bool_)


def lags(size: int) -> Ints:
    """How far apart each two levels are."""
    return np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def after_one(values: Floats) -> Floats:
    """These correlations, after that of a level with itself."""
    return np.concatenate([np.ones((*values.shape[:-1], 1), values.dtype), values], -1)


def start_rho(rho: Floats) -> Floats:
    return np.clip(rho, -LARGEST_START_RHO, LARGEST_START_RHO)
