"""The proposal: standard normal draws pushed through layers that bend them toward the posterior.

A layer turns z into mean + root @ y. With h = sqrt(z^2 + 4), g = h - E h and t = 2 z / h,

    y[k] = (z[k] + skew[k] g[k]) exp(sum stretch[k, j] t[j]) + sum bend[k, j] g[j]

over the first few, steering, coordinates j < k. This skews each coordinate, and lets its centre
and spread follow the variances. Each new layer goes in front of the others and is near the
identity, so its coefficients are one scoring step on weighted draws. Points are (k, points).
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.mcmc.target import BOUNDED, STEERING
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Floats

MEAN_OF_G = 2.2201
# z = e + TAILS e^3 for a normal e: tails that are heavier than any exponential one.
TAILS = 0.008
LARGEST_SKEW, LARGEST_BEND, LARGEST_STRETCH = 0.6, 1.0, 0.5
# Weights are flattened until the effective share of the draws is at least this.
LEAST_SHARE = 0.25
# The proposal is wider than the fitted distribution, as a chain sticks where it is too thin.
WIDER, BOUNDED_WIDER = 1.12, 1.2


class Layer(NamedTuple):
    mean: Floats
    root: Floats
    skew: Floats
    bend: Floats
    stretch: Floats

    def move(self, z: Floats) -> tuple[Floats, Floats]:
        """Also returns the log of the Jacobian, but for a constant."""
        (g, t), steering = _features(z), self.bend.shape[1]
        stretch = self.stretch @ t[:steering]
        y = (z + self.skew * g) * np.exp(stretch) + self.bend @ g[:steering]
        slope = (1 + self.skew / 2 * t).prod(axis=0)
        return self.mean + self.root @ y, stretch.sum(axis=0) + np.log(slope)


class Proposal:
    def __init__(self, mean: Floats, root: Floats, kinds: list[Kind]) -> None:
        """It starts as a normal distribution, for coordinates of these kinds."""
        # With many coordinates, each may be only a little wider.
        widths = np.where([kind in BOUNDED for kind in kinds], BOUNDED_WIDER, WIDER)
        self.widths = widths ** min(np.sqrt(8 / len(kinds)), 1)
        self.mean, self.root = mean[:, None], root * self.widths
        self.steering = sum(kind in STEERING for kind in kinds)
        self.layers: list[Layer] = []

    def draw(self, normals: Floats) -> tuple[Floats, Floats]:
        """The points, and their log density but for a constant."""
        z, squares = _heavy_tailed(normals), normals**2
        log_density = -squares.sum(axis=0) / 2 - np.log((1 + 3 * TAILS * squares).prod(axis=0))
        for layer in reversed(self.layers):
            z, log_jacobian = layer.move(z)
            log_density -= log_jacobian
        return self.mean + self.root @ z, log_density

    def adapt(self, normals: Floats, weights: Floats) -> None:
        """Fit a layer to the weights that the draws from `normals` were found to have.

        Each estimate is a weighted mean less the plain mean, so equal weights give the identity.
        """
        z, weights = _heavy_tailed(normals), _flattened(weights)
        (g, t), excess = _features(z), weights - 1
        mean = z @ excess[:, None] / len(weights)
        weighted = np.linalg.cholesky((z - mean) * weights @ (z - mean).T)
        root = weighted @ np.linalg.inv(np.linalg.cholesky(z @ z.T))
        root = _shrunk(root, np.tril(_noise(excess, z, z), -1) / len(weights) ** 2) * self.widths
        skew = _scoring_step(excess, z * g - t / 2, np.ones((1, len(weights))), LARGEST_SKEW)
        bend = _scoring_step(excess, z, g[: self.steering], LARGEST_BEND)
        stretch = _scoring_step(excess, z * z - 1, t[: self.steering], LARGEST_STRETCH)
        self.layers.append(Layer(mean, root, skew, np.tril(bend, -1), np.tril(stretch, -1)))


def effective_share(weights: Floats) -> float:
    return weights.sum() ** 2 / (weights @ weights) / len(weights)


def _heavy_tailed(normals: Floats) -> Floats:
    return normals * (1 + TAILS * normals**2)


def _features(z: Floats) -> tuple[Floats, Floats]:
    length = np.sqrt(z * z + 4)
    return length - MEAN_OF_G, 2 * z / length


def _flattened(weights: Floats) -> Floats:
    """Of mean 1, and even enough to estimate from: they lead part of the way."""
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)) / 2)
    for _ in range(40):
        if effective_share(weights) >= LEAST_SHARE:
            break
        weights **= 0.7
    # A floor keeps their covariance of full rank where few points are possible, or none.
    weights += 0.01 * weights.mean() or 1
    return weights / weights.mean()


def _scoring_step(excess: Floats, left: Floats, right: Floats, limit: float) -> Floats:
    """For coefficients with the scores left[k] right[j]."""
    signal = _shrunk(left * excess @ right.T, _noise(excess, left, right))
    return np.clip(signal / (left**2 @ (right**2).T), -limit, limit)


def _noise(excess: Floats, left: Floats, right: Floats) -> Floats:
    return (left * excess) ** 2 @ (right**2).T


def _shrunk(signal: Floats, noise: Floats) -> Floats:
    """By the share of its square that is noise."""
    return np.where(signal**2 > noise, signal - noise / signal, 0)
