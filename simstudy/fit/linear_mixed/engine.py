"""What the fitter asks of the ways to compute a likelihood: `Grouped`, `Links` and `General`.

With A = [X y] and M = A' V^-1 A, each gives minus half of

    log det V + log det X' V^-1 X + df log r,

where r is the residual sum of squares that M implies. The second term is REML's alone, and the
last is r itself where there is no dispersion to profile out.
"""

from typing import NamedTuple, Protocol

from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import lower_inverses, semidefinite_factors
from simstudy.numeric.optimizer import Derivatives


class Scoring(NamedTuple):
    """Derivatives along straight lines in V, which stay informative on a boundary.

    A profiled model's information has one more row and column, for the log dispersion.
    """

    # In entries: (size, sets, entries).
    directions: Floats
    score: Floats
    information: Floats


class Engine(Protocol):
    problem: Problem
    # The relative error of `Scoring.information`.
    precision: float

    def objective(self, sets: Ints, points: Floats) -> Derivatives: ...

    def products(self, sets: Ints) -> Floats:
        """L, where M = L L', then L^-1 dM L'^-1 by each working parameter: (sets, 1 + size, m, m).

        They are those of `objective`'s last points. Only L's lower triangle counts.
        """
        ...

    def scoring(self, sets: Ints, points: Floats) -> Scoring: ...

    def evaluate(self, sets: Ints, entries: Floats) -> tuple[Floats, Floats]:
        """log det V and M for each row. Equal sets should come in runs."""
        ...


def factored(products: Floats) -> Floats:
    """Turn M and its derivatives into what `Engine.products` gives."""
    products[:, 0] = semidefinite_factors(products[:, 0])
    inverse = lower_inverses(products[:, 0])[:, None]
    products[:, 1:] = inverse @ products[:, 1:] @ inverse.mT
    return products
