"""The posterior in coordinates where it has no boundary and is close to normal.

A standard deviation is s (exp(h(x) / 2) - 1), with h the integral of the normal distribution
function. Far from 0 that is a log scale; where the posterior reaches 0, x still has a normal
tail, which a log would not. A partial correlation is 2 Phi(x) - 1.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.fit.mcmc.priors import Prior
from simstudy.fit.partial_correlations import conditioning, from_partial, to_partial
from simstudy.fit.result import Likelihood
from simstudy.model.parameters import Kind, Parameter
from simstudy.numeric.arrays import Floats, Ints

BOUNDED = (Kind.VARIANCE, Kind.POSITIVE, Kind.CORRELATION)
# The spread of the other parameters depends on these.
STEERING = (*BOUNDED, Kind.SCALE)


class Point(NamedTuple):
    """The parameters (points, k), and two log densities (points,)."""

    values: Floats
    loglik: Floats
    log_posterior: Floats


class Target:
    def __init__(
        self,
        parameters: tuple[Parameter, ...],
        likelihood: Likelihood,
        priors: list[Prior],
        estimate: Floats,
        se: Floats,
    ) -> None:
        """`estimate` and `se` are each data set's rough ones."""
        self.likelihood, self.priors, self.estimate, self.se = likelihood, priors, estimate, se
        self.kinds, self.steps = [own.kind for own in parameters], conditioning(parameters)
        # The parameter of each coordinate. The spread of a later one depends on the earlier.
        self.order = np.argsort([(*STEERING, own).index(own) for own in self.kinds], stable=True)
        # Twice the standard error of each square root.
        self.sd_scale = 2 * (np.sqrt(estimate + se) - np.sqrt(estimate))

    def __call__(self, sets: Ints, coordinates: Floats) -> Point:
        """At coordinates (k, points), each for its own data set."""
        values, extra = coordinates[self.order.argsort()], np.zeros(len(sets))
        for column, (x, kind) in enumerate(zip(values, self.kinds, strict=True)):
            if kind == Kind.VARIANCE:
                below = ndtr(x)
                grown = np.expm1((x * below + np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)) / 2)
                extra += np.log(grown * (grown + 1) * below)
                x[:] = (self.sd_scale[sets, column] * grown) ** 2
            elif kind == Kind.CORRELATION:
                extra -= 0.5 * x * x
                x[:] = 2 * ndtr(x) - 1
            elif kind == Kind.POSITIVE:
                extra += x
                x[:] = np.exp(x)
        partial = values.copy()
        extra += np.log(from_partial(values, self.steps))
        for column, prior in enumerate(self.priors):
            # The LKJ density is a product over the partial correlations.
            stated_for = partial if prior.distribution == "lkj" else values
            extra += prior.log_density(sets, stated_for[column])
        values = np.ascontiguousarray(values.T)
        loglik = self.likelihood(sets, values)
        posterior = loglik + extra
        return Point(values, loglik, np.where(np.isfinite(posterior), posterior, -np.inf))

    def start(self) -> tuple[Floats, Floats]:
        """The rough estimates and their errors, in coordinates: (sets, k)."""
        centre, spread = self.estimate.copy(), self.se.copy()
        to_partial(centre.T, self.steps)
        for kind, x, se, unit in zip(self.kinds, centre.T, spread.T, self.sd_scale.T, strict=True):
            if kind == Kind.VARIANCE:
                grown = np.sqrt(x) / unit
                x[:], se[:] = 2 * np.log1p(grown), 1 / (1 + grown)
            elif kind == Kind.CORRELATION:
                limit = 1 - np.minimum(se, 0.7)
                x[:] = ndtri((np.clip(np.nan_to_num(x), -limit, limit) + 1) / 2)
                se[:] = np.minimum(1.25 * se * np.exp(x * x / 2), 0.7)
            elif kind == Kind.POSITIVE:
                x[:], se[:] = np.log(x), np.minimum(se / x, 1)
        return centre[:, self.order], spread[:, self.order]
