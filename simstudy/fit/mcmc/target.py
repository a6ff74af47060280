"""The posterior in coordinates where it has no boundary and is close to normal.

A standard deviation is s (exp(h(x) / 2) - 1), with h the integral of the normal distribution
function. Far from 0 that is a log scale; where the posterior reaches 0, x still has a normal
tail, which a log would not. A partial correlation is 2 Phi(x) - 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.fit.mcmc.priors import Prior
from simstudy.fit.result import Likelihood
from simstudy.model.parameters import Kind, Parameter
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import semidefinite_factors

BOUNDED = (Kind.VARIANCE, Kind.POSITIVE, Kind.CORRELATION)
# The spread of the other parameters depends on these.
STEERING = (*BOUNDED, Kind.SCALE)


class Point(NamedTuple):
    """The parameters (sets, draws, k), and two log densities (sets, draws)."""

    values: Floats
    loglik: Floats
    log_posterior: Floats


@dataclass(frozen=True)
class Target:
    """Coordinates have shape (sets, k, draws), with the bounded parameters first."""

    parameters: tuple[Parameter, ...]
    likelihood: Likelihood
    priors: list[Prior]
    # Each data set's rough estimates and their standard errors.
    estimate: Floats
    se: Floats

    @cached_property
    def order(self) -> list[int]:
        """The parameter of each coordinate. The spread of a later one depends on the earlier."""
        ranks = [(*STEERING, own.kind).index(own.kind) for own in self.parameters]
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    @property
    def bounded(self) -> int:
        return sum(parameter.kind in BOUNDED for parameter in self.parameters)

    @property
    def steering(self) -> int:
        return sum(parameter.kind in STEERING for parameter in self.parameters)

    @cached_property
    def vine(self) -> dict[int, list[tuple[int, int]]]:
        """For each correlation, those of its two effects with each effect before them both."""
        columns, effects = {}, []
        for column, own in enumerate(self.parameters):
            owners = [(own.group, effect) for effect in own.effects]
            if own.kind == Kind.VARIANCE:
                effects += owners
            elif own.name.startswith("cor("):
                columns[frozenset(owners)] = column
        found = {}
        for first, second in combinations(effects, 2):
            if frozenset((first, second)) in columns:
                found[columns[frozenset((first, second))]] = [
                    (
                        columns.get(frozenset((earlier, first)), -1),
                        columns.get(frozenset((earlier, second)), -1),
                    )
                    for earlier in effects[: effects.index(first)]
                ]
        return found

    @cached_property
    def sd_scale(self) -> Floats:
        """Twice the standard error of each square root."""
        return 2 * (np.sqrt(self.estimate + self.se) - np.sqrt(self.estimate))

    def __call__(self, sets: Ints, coordinates: Floats) -> Point:
        count, size, draws = coordinates.shape
        # The last entry stands for a correlation that the model holds at 0.
        values, extra = np.zeros((size + 1, count, draws)), np.zeros((count, draws))
        for x, column in zip(coordinates.swapaxes(0, 1), self.order, strict=True):
            kind = self.parameters[column].kind
            if kind == Kind.VARIANCE:
                below = ndtr(x)
                grown = np.expm1((x * below + np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)) / 2)
                values[column] = (self.sd_scale[sets, column, None] * grown) ** 2
                extra += np.log(grown * (grown + 1) * below)
            elif kind == Kind.CORRELATION:
                values[column] = 2 * ndtr(x) - 1
                extra -= 0.5 * x * x
            elif kind == Kind.POSITIVE:
                values[column] = np.exp(x)
                extra += x
            else:
                values[column] = x
        partial = values.copy() if any(self.vine.values()) else values
        for column, given in self.vine.items():
            for first, second in reversed(given):
                slope = np.sqrt((1 - partial[first] ** 2) * (1 - partial[second] ** 2))
                values[column] = values[column] * slope + partial[first] * partial[second]
                extra += np.log(slope)
        for column, prior in enumerate(self.priors):
            # The LKJ density is a product over the partial correlations.
            extra += prior.log_density(
                sets, (partial if prior.distribution == "lkj" else values)[column]
            )
        values = np.ascontiguousarray(values[:-1].transpose(1, 2, 0))
        loglik = self.likelihood(np.repeat(sets, draws), values.reshape(-1, size)).reshape(
            count, draws
        )
        posterior = loglik + extra
        return Point(values, loglik, np.where(np.isfinite(posterior), posterior, -np.inf))

    def start(self, correlation: Floats) -> tuple[Floats, Floats]:
        """A centre, and a root of the covariance, from the estimates and their correlations."""
        centre, spread = self.estimate.copy(), self.se.copy()
        partial, errors = np.pad(centre, ((0, 0), (0, 1))), self.se.copy()
        for column, given in self.vine.items():
            for first, second in given:
                slope = np.sqrt((1 - partial[:, first] ** 2) * (1 - partial[:, second] ** 2))
                rest = (partial[:, column] - partial[:, first] * partial[:, second]) / slope
                partial[:, column] = np.clip(np.nan_to_num(rest), -0.95, 0.95)
                errors[:, column] = np.nan_to_num(np.minimum(errors[:, column] / slope, 1), nan=1)
        for column, parameter in enumerate(self.parameters):
            value, se = partial[:, column], errors[:, column]
            if parameter.kind == Kind.VARIANCE:
                grown = np.sqrt(value) / self.sd_scale[:, column]
                centre[:, column], spread[:, column] = 2 * np.log1p(grown), 1 / (1 + grown)
            elif parameter.kind == Kind.CORRELATION:
                limit = 1 - np.minimum(se, 0.7)
                centre[:, column] = x = ndtri((np.clip(value, -limit, limit) + 1) / 2)
                spread[:, column] = np.minimum(1.25 * se * np.exp(x * x / 2), 0.7)
            elif parameter.kind == Kind.POSITIVE:
                centre[:, column], spread[:, column] = np.log(value), np.minimum(se / value, 1)
        root = semidefinite_factors(correlation[:, self.order][:, :, self.order])
        return centre[:, self.order], spread[:, self.order, None] * root
