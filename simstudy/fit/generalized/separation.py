"""Whether the likelihood rises for ever along some direction of the coefficients.

Each row gives vectors a such that its likelihood does not fall along any v with all a'v >= 0. The
data are separated, completely or not, if such a v makes some a'v positive. By Stiemke's lemma
that is so just where no combination of the a with weights of at least 1 is zero. Non-negative
least squares finds the shortest such combination.
"""

import numpy as np

from simstudy.model.families.family import Family, Rows
from simstudy.numeric.arrays import Bools, Floats

# A combination of unit vectors that is shorter than this is zero.
ZERO = 1e-7


def separated(family: Family, rows: Rows, suspect: Bools) -> Bools:
    """Only the suspect data sets are tested."""
    found = np.zeros_like(suspect)
    for index in np.flatnonzero(suspect) if rows.located else ():
        own = slice(*rows.bounds[index : index + 2])
        signs = family.recession(rows.outcome[own], rows.trials[own], rows.width)
        vectors = signs[..., None] * rows.columns[:, own].T[:, None, None]
        found[index] = have_a_side(vectors.reshape(-1, rows.located))
    return found


def have_a_side(vectors: Floats) -> bool:
    """Whether some v has all a'v >= 0, and not all 0."""
    # It is slow to import, and most studies never get here.
    from scipy.optimize import nnls

    lengths = np.linalg.norm(vectors, axis=1)
    units = vectors.T / np.where(lengths > ZERO**2, lengths, np.inf)
    return nnls(units, -units.sum(axis=1))[1] > ZERO
