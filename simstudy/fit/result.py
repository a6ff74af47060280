"""What every estimator returns for a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol, Self

import numpy as np

from simstudy.model.parameters import Parameter
from simstudy.numeric.arrays import Floats, Ints

STATUSES = ("converged", "boundary", "not_converged", "failed")


class Ending(IntEnum):
    """How a fit ended: a number that arrays hold, its status, and its words for users."""

    CONVERGED = 0, "converged", ""
    BOUNDARY = 1, "boundary", "a variance, a correlation or theta is at its limit"
    ITERATION_LIMIT = 2, "not_converged", "the optimiser found no maximum"
    NOT_IDENTIFIED = 3, "not_converged", "the data do not identify every parameter"
    NOT_MIXED = 4, "not_converged", "the chains have not mixed"
    QUADRATURE = 5, "not_converged", "more quadrature nodes still change the likelihood"
    RANK_DEFICIENT = 6, "failed", "rank deficient design: a predictor repeats the others"
    TOO_FEW_ROWS = 7, "failed", "too few rows or units for the model"
    PERFECT_FIT = 8, "failed", "the outcome has no residual variation"
    NOT_FINITE = 9, "failed", "the data or their likelihood are not finite"
    SEPARATION = 10, "failed", "separation: a coefficient or variance is all but infinite"
    EMPTY_CATEGORY = 11, "failed", "empty category: a level of the outcome never occurs"

    status: str
    reason: str

    def __new__(cls, number: int, status: str, reason: str) -> Self:
        ending = int.__new__(cls, number)
        ending._value_, ending.status, ending.reason = number, status, reason
        return ending


STATUS_OF_ENDING = np.array([STATUSES.index(ending.status) for ending in Ending], np.int8)


class Likelihood(Protocol):
    """The full (never restricted) log-likelihood, for profiles and for sampling.

    Row `i` of `values` holds all the parameters as users see them, and is evaluated on data
    set `sets[i]`. Equal sets come in runs. Impossible values give minus infinity.
    """

    def __call__(self, sets: Ints, values: Floats) -> Floats: ...

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        """The share of each independent top-level unit, padded with 0: (rows, units)."""
        ...


class Sensitivity(NamedTuple):
    """How the location coefficients' covariance C depends on v covariance parameters."""

    # C before any small-sample adjustment: (sets, p, p).
    covariance: Floats
    # Its derivatives: (sets, v, p, p).
    derivatives: Floats
    # The covariance of those parameters' estimates: (sets, v, v).
    parameter_covariance: Floats


class Predicted(NamedTuple):
    """One group's predicted random effects and their errors: (units of all sets, effects)."""

    group: str
    effects: tuple[str, ...]
    estimate: Floats
    se: Floats


@dataclass(frozen=True)
class Fits:
    """One row for each data set; a fit that is not usable holds NaN where it has no number.

    A variance on the boundary is exactly 0, and its correlations are NaN. A parameter on its
    boundary keeps a standard error, on the diagonal of `covariance`.
    """

    parameters: tuple[Parameter, ...]
    estimate: Floats
    covariance: Floats
    # NaN for an estimator that has none.
    loglik: Floats
    ending: Ints
    # Degrees of freedom that the estimator itself fixes, as in `two_step`: (sets,) or (sets, p).
    df: Floats | None = None
    # Given where the model's `df` is `satterthwaite` or `kenward_roger`.
    sensitivity: Sensitivity | None = None
    # Quadrature nodes a dimension, 1 for Laplace: (sets,).
    nodes: Ints | None = None
    # Posterior draws: (sets, chains, draws, parameters).
    draws: Floats | None = None
    draw_loglik: Floats | None = None
    # Built only when asked for.
    likelihood: Callable[[], Likelihood] | None = None
    # A quicker one that is not smooth, for points near the estimates or near those given.
    rough_likelihood: Callable[[Floats | None], Likelihood] | None = None
    predict_effects: Callable[[], tuple[Predicted, ...]] | None = None

    def quickest_likelihood(self, near: Floats | None = None) -> Likelihood:
        assert self.likelihood is not None
        return self.rough_likelihood(near) if self.rough_likelihood else self.likelihood()
