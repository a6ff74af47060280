"""A regression for each subject, then a regression of each coefficient on the subjects' traits.

With no subject-level predictors the second step is a t test of each coefficient's mean.
"""

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending, Fits
from simstudy.model.design import Design
from simstudy.model.grouping import batch_codes
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_products, block_sums, block_transform, bounds_of
from simstudy.numeric.linalg import lower_inverses


def fit(design: Design, spec: ModelSpec) -> Fits:
    """A subject whose own regression is not identified is left out."""
    size, (columns, units, sets) = len(design.location.names), _layout(design)
    owners = _owners(columns, units, sets)
    estimate, df = np.empty((2, len(design), size))
    covariance, ending = np.empty((len(design), size, size)), np.empty(len(design), np.int64)
    for pattern in np.unique(owners, axis=0):
        within, owner = np.unique(pattern, return_inverse=True)
        stacked = np.vstack([columns[within], design.location.values, design.outcome])
        coefficients, identified = _regress(stacked, units, len(within))
        kept = bounds_of(block_sums(identified.astype(np.float64), sets).astype(np.int64))
        found = _second_step(coefficients[identified].T, kept, owner[-size:])
        chosen = (owners == pattern).all(axis=1)
        for whole, part in zip((estimate, covariance, df, ending), found, strict=True):
            whole[chosen] = part[chosen]
    failed = ending != Ending.CONVERGED
    estimate[failed] = covariance[failed] = df[failed] = np.nan
    return Fits(design.parameters, estimate, covariance, np.full(len(design), np.nan), ending, df)


def identified_subjects(design: Design) -> Bools:
    """Which subjects the fit of one data set uses."""
    columns, units, sets = _layout(design)
    within = np.unique(_owners(columns, units, sets))
    return _regress(columns[within], units, len(within))[1]


def _layout(design: Design) -> tuple[Floats, Ints, Ints]:
    """The columns that the first step may need, each subject's rows, and each set's subjects."""
    group = design.random[0].group
    columns = np.vstack([*(term.effects.values for term in design.random), design.location.values])
    units = bounds_of(np.bincount(batch_codes(group, design.bounds)))
    return columns, units, bounds_of(group.counts)


def _owners(columns: Floats, units: Ints, sets: Ints) -> Ints:
    """For each column, the first of which it is a multiple in every subject: (sets, columns)."""
    owners = np.tile(np.arange(len(columns)), (len(sets) - 1, 1))
    for later in range(len(columns)):
        for earlier in reversed(range(later)):
            if (is_own := owners[:, earlier] == earlier).any():
                left = orthonormal(columns[[earlier, later]], units).factor[:, 1, 1]
                owners[is_own & (block_sums(left, sets) == 0), later] = earlier
    return owners


def _regress(columns: Floats, bounds: Ints, size: int) -> tuple[Floats, Bools]:
    """The coefficients (blocks, outcomes, size) on the first columns, and where they exist."""
    factor = orthonormal(columns, bounds).factor
    identified = np.linalg.diagonal(factor)[:, :size].min(axis=1) > 0
    with np.errstate(invalid="ignore"):
        return factor[:, size:, :size] @ lower_inverses(factor[:, :size, :size]), identified


def _second_step(first: Floats, sets: Ints, owner: Ints) -> tuple[Floats, Floats, Floats, Ints]:
    """`first[k, j]` is each subject's k-th coefficient of column j; the outcome is the last j."""
    estimate, df = np.empty((2, len(sets) - 1, len(owner)))
    influence, residuals = np.empty((2, len(owner), first.shape[2]))
    ending = np.full(len(sets) - 1, Ending.CONVERGED.value)
    with np.errstate(all="ignore"):
        for k in np.unique(owner):
            own = np.flatnonzero(owner == k)
            basis, factor = orthonormal(np.ascontiguousarray(first[k, [*own, -1]]), sets)
            inverse = lower_inverses(factor[:, :-1, :-1])
            estimate[:, own] = (factor[:, -1:, :-1] @ inverse)[:, 0]
            df[:, own] = np.diff(sets)[:, None] - len(own)
            spread = factor[:, -1:, -1:] / np.sqrt(df[:, own[:1], None])
            residuals[own] = block_transform(spread, basis[-1:], sets)
            influence[own] = block_transform(inverse.mT, basis[:-1], sets)
            ending[factor[:, -1, -1] == 0] = Ending.PERFECT_FIT
        covariance = block_products(residuals, residuals, sets) / np.diff(sets)[:, None, None] ** 2
        covariance *= block_products(influence, influence, sets)
    ending[~np.isfinite(estimate).all(axis=1)] = Ending.RANK_DEFICIENT
    ending[df.min(axis=1) < 1] = Ending.TOO_FEW_ROWS
    return estimate, covariance, df, ending
