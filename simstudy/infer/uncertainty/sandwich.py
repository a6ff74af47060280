"""Robust covariances of the location coefficients: HC0 to HC4, CR0 and CR2.

All are one sandwich on whitened rows. Each cluster's residuals are multiplied by a negative
power of I - H, its own block of the residual maker; for HC each row is a cluster.
"""

import numpy as np

from simstudy.fit.result import Fits
from simstudy.infer.whitening import EXACT, unit_basis, whitened
from simstudy.model.design import Design
from simstudy.model.grouping import batch_codes
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import (
    block_products,
    block_sums,
    block_transform,
    bounds_of,
    unit_rows,
)
from simstudy.numeric.linalg import inverses, lower_inverses


class Sandwich:
    def __init__(self, spec: ModelSpec, design: Design, fits: Fits) -> None:
        columns, residuals = whitened(spec, design, fits)
        self.bounds = design.bounds
        # Each cluster's rows, and each data set's clusters.
        self.clusters, self.sets = np.arange(len(residuals) + 1), design.bounds
        if spec.se.startswith("cr"):
            assert design.cluster is not None
            order, self.clusters = unit_rows(batch_codes(design.cluster, design.bounds))
            columns, residuals = columns[:, order], residuals[order]
            self.sets = bounds_of(design.cluster.counts)
        self.basis = unit_basis(columns, self.bounds)
        inverse = lower_inverses(block_products(columns, self.basis, self.bounds))
        # How far each row's residual moves each coefficient: (p, rows).
        self.influence = block_transform(inverse.mT, self._adjusted(spec.se), self.bounds)
        scores = block_sums(self.influence * residuals, self.clusters).T
        self.covariance = block_products(scores, scores, self.sets)
        self.covariance[np.diff(self.sets) < 2] = np.nan

    def _adjusted(self, se: str) -> Floats:
        if se in ("hc0", "cr0"):
            return self.basis
        if se == "cr2":
            # Q'(I - Q Q')^-1/2 is (I - Q'Q)^-1/2 Q', which needs only p by p matrices.
            shares = np.nan_to_num(block_products(self.basis, self.basis, self.clusters))
            leverage, axes = np.linalg.eigh(shares)
            stretch = np.where(leverage < 1 - EXACT, 1 - leverage, np.inf) ** -0.5
            return block_transform(axes * stretch[:, None] @ axes.mT, self.basis, self.clusters)
        counts = np.diff(self.bounds)
        mean_leverage = len(self.basis) / counts.repeat(counts)
        if se == "hc1":
            return self.basis / np.sqrt(1 - mean_leverage)
        leverage = sum(self.basis**2, np.zeros(self.bounds[-1]))
        power = np.minimum(leverage / mean_leverage, 4) if se == "hc4" else int(se[-1]) - 1
        return self.basis / np.where(leverage < 1 - EXACT, 1 - leverage, np.nan) ** (power / 2)

    def hotelling(self, rows: Floats) -> tuple[Floats, Floats]:
        """The denominator df of F, and the factor on it, from a Wishart with the right variance.

        The variance is that of the rows' estimated covariance if the model's own is right. For
        one row these are Bell and McCaffrey's df.
        """
        size, sets = len(rows), len(self.sets) - 1
        weights = block_transform(np.tile(rows, (sets, 1, 1)), self.influence, self.bounds)
        own, fitted = self._moments(weights)
        mean = block_sums(np.moveaxis(own - fitted @ fitted.mT, 0, -1), self.sets)
        # With its mean as the unit, the df do not depend on how the rows are combined.
        usable = np.isfinite(inverses(mean)[:, -1, -1])
        root = np.linalg.cholesky(np.where(usable[:, None, None], mean, np.eye(size)))
        own, fitted = self._moments(block_transform(lower_inverses(root), weights, self.bounds))
        shared = fitted @ fitted.mT
        own_trace, shared_trace = np.linalg.trace(own), np.linalg.trace(shared)
        within = (own * (own - 2 * shared)).sum(axis=(1, 2))
        within += own_trace * (own_trace - 2 * shared_trace)
        flat = fitted.reshape(len(fitted), size * len(self.basis)).T
        across = block_products(flat, flat, self.sets).reshape(sets, *2 * fitted.shape[1:])
        across = (across * (across + across.swapaxes(2, 4))).reshape(sets, -1).sum(axis=1)
        wishart_df = size * (size + 1) / (block_sums(within, self.sets) + across)
        den_df = np.where(usable & (wishart_df > size - 1), wishart_df - size + 1, np.nan)
        return den_df, den_df / wishart_df

    def _moments(self, weights: Floats) -> tuple[Floats, Floats]:
        own = block_products(weights, weights, self.clusters)
        return own, block_products(weights, self.basis, self.clusters)
