"""From a design to posterior draws: rough estimates, the mode, and then each data set's chains."""

from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.fit.estimators import fit_design
from simstudy.fit.mcmc.priors import Prior, default_priors, priors_of
from simstudy.fit.mcmc.proposal import Proposal
from simstudy.fit.mcmc.sampler import sample
from simstudy.fit.mcmc.target import BOUNDED, Target
from simstudy.fit.result import Ending, Fits
from simstudy.generate.random import Stream
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.differences import from_values
from simstudy.numeric.linalg import inverses, semidefinite_factors
from simstudy.numeric.optimizer import maximize

CHAINS, DRAWS = 4, 1000
LARGEST_START_THETA = 50.0
# No prior makes up for these.
HOPELESS = (
    Ending.RANK_DEFICIENT,
    Ending.TOO_FEW_ROWS,
    Ending.PERFECT_FIT,
    Ending.NOT_FINITE,
    Ending.EMPTY_CATEGORY,
)


@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec, seeds: Ints) -> Fits:
    """The estimates are posterior means, and the log-likelihood is the one at those means."""
    rough = fit_design(design, replace(spec, method="ml", priors=(), chains=None, draws=None))
    ending = np.where(np.isin(rough.ending, HOPELESS), rough.ending, Ending.NOT_MIXED)
    sets, priors = np.flatnonzero(ending == Ending.NOT_MIXED), priors_of(spec, design)
    estimate, se, correlation = _rough_estimates(rough, priors, default_priors(spec, design))
    target = Target(design.parameters, rough.quickest_likelihood(estimate), priors, estimate, se)
    modes, roots = _at_modes(target, correlation, sets)
    near = np.full_like(estimate, np.nan)
    near[sets] = target(sets, modes.T).values
    likelihood = target.likelihood = rough.quickest_likelihood(near)

    count, size = estimate.shape
    heights = np.full((count, spec.chains or CHAINS, spec.draws or DRAWS), np.nan)
    draws, kinds = np.full((*heights.shape, size), np.nan), [target.kinds[i] for i in target.order]
    for own, mode, root in zip(sets.tolist(), modes, roots, strict=True):
        proposal, stream = Proposal(mode, root, kinds), Stream("mcmc", seeds[[own]])
        if sample(target, own, proposal, stream, draws[own], heights[own]):
            ending[own] = Ending.CONVERGED

    pooled = draws.reshape(count, -1, size).mT.copy()
    mean, loglik = pooled.mean(axis=2), np.full(count, np.nan)
    pooled -= mean[..., None]
    loglik[sets] = likelihood(sets, mean[sets])
    return Fits(
        design.parameters,
        mean,
        pooled @ pooled.mT / (pooled.shape[2] - 1),
        loglik,
        ending,
        draws=draws,
        draw_loglik=heights,
        likelihood=lambda: likelihood,
    )


def _at_modes(target: Target, correlation: Floats, sets: Ints) -> tuple[Floats, Floats]:
    """The mean, and a root of the covariance, of the normal that matches each posterior's mode."""
    (centre, spread), size = target.start(), len(target.order)
    root = spread[..., None] * semidefinite_factors(correlation[:, target.order][..., target.order])

    def height(rows: Ints, steps: Floats) -> Floats:
        own = np.unique(rows)
        points = centre[own, None] + steps.reshape(len(own), -1, size) @ root[own].mT
        return target(rows, points.reshape(-1, size).T).log_posterior

    # Wide differences see the shape of the whole posterior, not of its tip.
    objective, start = from_values(height, step=1.0), np.zeros((len(sets), size))
    top = maximize(
        objective, start, sets, tolerance=0.05, noise=0.02, first_radius=3, max_passes=40
    )
    curved = semidefinite_factors(inverses(-top.hessian))
    sound = top.converged & np.isfinite(curved).all(axis=(1, 2))
    curved[~sound], top.step[~sound] = np.eye(size), 0
    steps = (top.point + top.step)[..., None]
    return centre[sets] + (root[sets] @ steps)[..., 0], root[sets] @ curved


def _rough_estimates(
    rough: Fits, priors: list[Prior], defaults: list[Prior]
) -> tuple[Floats, Floats, Floats]:
    """Estimates, errors and their correlations to start from, even where ML has found none."""
    se = np.sqrt(rough.covariance.diagonal(axis1=1, axis2=2))
    correlation = rough.covariance / (se[:, :, None] * se[:, None, :])
    estimate, kinds = rough.estimate.copy(), [own.kind for own in rough.parameters]
    for column, (value, error, prior) in enumerate(zip(estimate.T, se.T, priors, strict=True)):
        found = np.isfinite(value) & (error > 0) & np.isfinite(error)
        guess, doubt = _guess(kinds[column], column, defaults[column])
        value[:], error[:] = np.where(found, value, guess), np.where(found, error, doubt)
        if prior.distribution == "uniform":
            low, high = np.maximum(prior.arguments, 0) ** 2 if prior.on_root else prior.arguments
            error[:] = np.minimum(error, (high - low) / 4)
            value[:] = np.clip(value, low + error, high - error)
    # A boundary ties the estimates of variances and correlations together, but not their draws.
    loose = (rough.ending == Ending.BOUNDARY)[:, None] & [kind in BOUNDED for kind in kinds]
    correlation[~np.isfinite(correlation) | loose[:, None] | loose[..., None]] = 0
    correlation[:, range(len(kinds)), range(len(kinds))] = 1
    # A singular one would keep the draws in a subspace.
    correlation[np.isnan(inverses(correlation)[:, -1, -1])] = np.eye(len(kinds))
    return estimate, se, correlation


def _guess(kind: Kind, column: int, default: Prior) -> tuple[Any, Any]:
    """A value and its error, from the default prior alone."""
    if default.distribution == "half_t":
        return (default.arguments[1] / 4) ** 2, (default.arguments[1] / 4) ** 2
    if kind == Kind.CORRELATION:
        return 0.0, 0.5
    if kind == Kind.POSITIVE:
        return LARGEST_START_THETA, LARGEST_START_THETA
    # Thresholds must start in order.
    return default.arguments[0] + (kind == Kind.THRESHOLD) * column / 4, default.arguments[1] / 30
