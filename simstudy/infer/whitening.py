"""A linear model's columns and residuals, turned into those of an ordinary regression."""

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.estimators import estimator_of
from simstudy.fit.result import Fits
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_transform


def linear_predictor(design: Design, fits: Fits) -> Floats:
    """The location's fixed part, with any offset."""
    columns = design.location.values
    fixed = block_transform(fits.estimate[:, None, : len(columns)], columns, design.bounds)[0]
    return fixed if design.offset is None else fixed + design.offset


def whitened(spec: ModelSpec, design: Design, fits: Fits) -> tuple[Floats, Floats]:
    """Columns (p, rows) and residuals, times a root of the inverse of the rows' covariance."""
    if estimator_of(spec) != "least_squares":
        from simstudy.fit.linear_mixed.marginal import whiten

        return whiten(design, spec, fits)
    roots = 1.0 if design.weights is None else np.sqrt(design.weights)
    return design.location.values * roots, (design.outcome - linear_predictor(design, fits)) * roots


def unit_basis(columns: Floats, bounds: Ints) -> Floats:
    """Orthonormal columns with the same span in each block: their squares sum to the leverage."""
    counts = np.diff(bounds)
    return orthonormal(np.array(columns, order="C"), bounds).values / np.sqrt(counts).repeat(counts)
