"""A linear model's columns and residuals, turned into those of an ordinary regression."""

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.estimators import estimator_of
from simstudy.fit.result import Fits
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_transform

# Nearer than this to 1, a leverage is 1: the model fits that direction exactly.
EXACT = 1e-10


def whitened(spec: ModelSpec, design: Design, fits: Fits) -> tuple[Floats, Floats]:
    """Columns (p, rows) and residuals, times a root of the inverse of the rows' covariance."""
    if estimator_of(spec) != "least_squares":
        from simstudy.fit.linear_mixed.marginal import whiten

        return whiten(design, spec, fits)
    columns = design.location.values
    roots = 1 if design.weights is None else np.sqrt(design.weights)
    fixed = block_transform(fits.estimate[:, None, : len(columns)], columns, design.bounds)[0]
    return columns * roots, (design.outcome_less_offset() - fixed) * roots


def unit_basis(columns: Floats, bounds: Ints) -> Floats:
    """Orthonormal columns with the same span in each block: their squares sum to the leverage."""
    counts = np.diff(bounds)
    return orthonormal(np.array(columns, order="C"), bounds).values / np.sqrt(counts).repeat(counts)
