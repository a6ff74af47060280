"""From a design to posterior draws, with as much work as each data set needs to mix."""

from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.fit.estimators import fit_design
from simstudy.fit.mcmc.mixing import LEAST_EFFECTIVE, mixing_of
from simstudy.fit.mcmc.priors import Prior, default_priors, priors_of
from simstudy.fit.mcmc.sampler import Chains, Sampler, at_modes
from simstudy.fit.mcmc.target import BOUNDED, Target
from simstudy.fit.result import Ending, Fits
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints

CHAINS, DRAWS = 4, 1000
# Chains that have not mixed run again from a better proposal, keeping every so many steps.
THINNINGS = (1, 2, 5, 16, 48)
# Layers are added, up to this many a try, until this share of a pilot's draws is effective.
PILOTS, GOOD_SHARE, PILOT_DRAWS = 5, 0.4, 80
LARGEST_START_THETA = 50.0
# No prior makes up for these.
HOPELESS = (
    Ending.RANK_DEFICIENT,
    Ending.TOO_FEW_ROWS,
    Ending.PERFECT_FIT,
    Ending.NOT_FINITE,
    Ending.EMPTY_CATEGORY,
)
# Data sets are sampled in groups of about this many draws, which stay in the cache.
GROUP_DRAWS = 24_000


def fit(design: Design, spec: ModelSpec, seeds: Ints) -> Fits:
    """The estimates are posterior means, and the log-likelihood is the one at those means."""
    by_likelihood = replace(spec, method="ml", priors=(), chains=None, draws=None)
    rough = fit_design(design, by_likelihood)
    count, size = rough.estimate.shape
    shape = count, spec.chains or CHAINS, spec.draws or DRAWS
    chains = Chains(np.full((*shape, size), np.nan), np.full(shape, np.nan))
    ending = np.where(np.isin(rough.ending, HOPELESS), rough.ending, Ending.NOT_MIXED)
    sets, loglik = np.flatnonzero(ending == Ending.NOT_MIXED), np.full(count, np.nan)
    with np.errstate(all="ignore"):
        priors = priors_of(spec, design)
        estimate, se, correlation = _rough_estimates(rough, priors, default_priors(spec, design))
        target = Target(
            design.parameters, rough.quickest_likelihood(estimate), priors, estimate, se
        )
        proposal = at_modes(target, *target.start(correlation), sets)
        modes = np.full_like(estimate, np.nan)
        modes[sets] = target(sets, proposal.means[sets, 0, :, None]).values[:, 0]
        likelihood = rough.quickest_likelihood(modes)
        sampler = Sampler(replace(target, likelihood=likelihood), proposal, seeds)
        group = max(GROUP_DRAWS // (shape[1] * shape[2]), 1)
        for start in range(0, len(sets), group):
            _sample(sampler, sets[start : start + group], chains, ending)
        pooled = chains.values.reshape(count, -1, size)
        mean = np.ascontiguousarray(pooled.mT).mean(axis=2)
        centred = pooled - mean[:, None]
        covariance = centred.mT @ centred / (pooled.shape[1] - 1)
        loglik[sets] = likelihood(sets, mean[sets])
    return Fits(
        design.parameters,
        mean,
        covariance,
        loglik,
        ending,
        draws=chains.values,
        draw_loglik=chains.loglik,
        likelihood=lambda: likelihood,
    )


def _sample(sampler: Sampler, sets: Ints, chains: Chains, ending: Ints) -> None:
    _, count, draws, size = chains.values.shape
    # Thinning cannot make more effective draws than are kept.
    hopeful = count * draws > 1.2 * LEAST_EFFECTIVE
    for thin in THINNINGS if hopeful else THINNINGS[:1]:
        poor = sets
        for pilot in range(PILOTS):
            share = sampler.adapt(poor, f"pilot {thin} {pilot}", PILOT_DRAWS * size * min(thin, 16))
            if not len(poor := poor[share < GOOD_SHARE]):
                break
        found = sampler.run(sets, count, draws, thin)
        chains.values[sets], chains.loglik[sets] = found
        mixed = mixing_of(found.values).mixed
        ending[sets[mixed]] = Ending.CONVERGED
        if not len(sets := sets[~mixed]):
            break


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
    return estimate, se, np.where(np.eye(len(priors), dtype=np.bool_), 1, correlation)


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
