"""Cholesky's factor inside a traced kernel."""

import numpy as np

from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, sqrt, where
from simstudy.numeric.linalg import NEGLIGIBLE
from simstudy.numeric.traced import call
from simstudy.numeric.unrolled import Numbers


def root_of(matrix: Numbers) -> Numbers:
    """With a column of zeros for each pivot that is not positive."""
    root = np.zeros_like(matrix)
    for a in range(len(matrix)):
        rest = matrix[a:, a] - root[a:] @ root[a]
        root[a:, a] = rest * call(_scaling, rest[0], matrix[a, a])
    return root


@inline
def _scaling(pivot: Lanes, diagonal: Lanes) -> Lanes:
    return where(pivot <= NEGLIGIBLE * abs(diagonal), 0.0, 1.0 / sqrt(pivot))
