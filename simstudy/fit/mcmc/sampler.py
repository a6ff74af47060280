"""Fit the proposal to each posterior, and run independence Metropolis-Hastings chains from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.fit.mcmc.proposal import ROOT, Proposal, add_layer, propose
from simstudy.fit.mcmc.target import Point, Target
from simstudy.generate.random import Stream
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.differences import from_values
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import inverses, semidefinite_factors
from simstudy.numeric.optimizer import maximize

WARM_UP = 40
MOST_LAYERS = 32
# The chains' proposal is wider than the fitted one, as a chain sticks where it is too thin.
WIDER, BOUNDED_WIDER = 1.12, 1.2
# Weights are flattened until the effective share of the draws is at least this.
LEAST_SHARE = 0.25


class Chains(NamedTuple):
    """(sets, chains, draws, k) and (sets, chains, draws)."""

    values: Floats
    loglik: Floats


def at_modes(target: Target, centre: Floats, root: Floats, sets: Ints) -> Proposal:
    """The normal distributions that match each posterior at its mode."""
    count, size = centre.shape

    def height(rows: Ints, steps: Floats) -> Floats:
        own = np.unique(rows)
        steps = steps.reshape(len(own), -1, size).mT
        return target(own, centre[own, :, None] + root[own] @ steps).log_posterior.ravel()

    # Wide differences see the shape of the whole posterior, not of its tip.
    objective, start = from_values(height, step=0.5), np.zeros((len(sets), size))
    mode = maximize(
        objective, start, sets, tolerance=0.05, noise=0.02, first_radius=3, max_passes=40
    )
    curved = semidefinite_factors(inverses(-mode.hessian))
    sound = mode.converged & np.isfinite(curved).all(axis=(1, 2))
    steps = mode.point + mode.step * sound[:, None]
    means = np.zeros((count, MOST_LAYERS, size))
    means[sets, 0] = centre[sets] + (root[sets] @ steps[..., None])[..., 0]
    layers = np.zeros((count, MOST_LAYERS, 3, size, size))
    layers[sets, 0, ROOT] = root[sets] @ np.where(sound[:, None, None], curved, np.eye(size))
    return Proposal(means, layers, np.ones(count, np.int64), target.steering)


@dataclass(frozen=True)
class Sampler:
    target: Target
    proposal: Proposal
    seeds: Ints

    def adapt(self, sets: Ints, purpose: str, draws: int) -> Floats:
        """Add a layer. Returns the effective share of the draws from before it."""
        normals, _, log_weights = self._draw(sets, purpose, draws, np.ones(len(self.target.order)))
        weights = np.nan_to_num(np.exp(log_weights - log_weights.max(axis=1, keepdims=True)))
        share = _effective_share(weights)
        weights = np.minimum(weights, weights.mean(axis=1, keepdims=True) * np.sqrt(draws) / 2)
        for _ in range(12):
            if not (uneven := _effective_share(weights) < LEAST_SHARE).any():
                break
            weights[uneven] **= 0.7
        size = normals.shape[1]
        features = aligned_zeros(4, size, draws // WIDTH, WIDTH)
        weights /= weights.mean(axis=1, keepdims=True)
        add_layer(self.proposal, sets, normals, weights, features, np.empty((size, size)))
        return share

    def run(self, sets: Ints, chains: int, draws: int, thin: int) -> Chains:
        """Each chain starts at a proposal, and keeps every `thin`th step after warm-up."""
        size, steps = len(self.target.order), -(-(WARM_UP + draws) // WIDTH) * WIDTH
        kept = Chains(
            np.empty((len(sets), chains, steps, size)), np.empty((len(sets), chains, steps))
        )
        # Each chain's parameters, then its log-likelihood and log weight.
        state = np.full((len(sets), chains, size + 2), -np.inf)
        # With many coordinates, each may be only a little wider.
        widths = np.where(np.arange(size) < self.target.bounded, BOUNDED_WIDER, WIDER)
        widths **= min(np.sqrt(8 / size), 1)
        for part in range(thin):
            purpose = f"chains {thin} {part}"
            _, point, log_weights = self._draw(sets, purpose, chains * steps, widths)
            stream = self._stream(sets, purpose).child("accept")
            chances = stream.uniform(self._bounds(sets, chains * steps))
            hurdles = log_weights - np.log(chances).reshape(log_weights.shape)
            _walk(point, log_weights, hurdles, state, kept, part * steps, thin)
        return Chains(kept.values[:, :, -draws:], kept.loglik[:, :, -draws:])

    def _draw(
        self, sets: Ints, purpose: str, draws: int, widths: Floats
    ) -> tuple[Floats, Point, Floats]:
        size = len(self.target.order)
        normals = self._stream(sets, purpose).normal(self._bounds(sets, size * draws))
        normals = normals.reshape(len(sets), size, draws)
        coordinates, log_density = np.empty_like(normals), np.empty((len(sets), draws))
        scratch = aligned_zeros(3, size, WIDTH)
        propose(self.proposal, sets, normals, widths, coordinates, log_density, scratch)
        point = self.target(sets, coordinates)
        return normals, point, point.log_posterior - log_density

    def _stream(self, sets: Ints, purpose: str) -> Stream:
        return Stream("mcmc", self.seeds[sets]).child(purpose)

    @staticmethod
    def _bounds(sets: Ints, each: int) -> Ints:
        return np.arange(len(sets) + 1) * each


def _effective_share(weights: Floats) -> Floats:
    return np.nan_to_num(weights.mean(axis=1) ** 2 / (weights**2).mean(axis=1))


@lean_kernel
def _walk(
    proposed: Point,
    log_weights: Floats,
    hurdles: Floats,
    state: Floats,
    kept: Chains,
    done: int,
    thin: int,
) -> None:
    """A proposal is accepted if its log weight less a log uniform tops the chain's log weight."""
    _, chains, steps, size = kept.values.shape
    for row in range(len(state)):
        for chain in range(chains):
            own = state[row, chain]
            for step in range(steps):
                at = chain * steps + step
                if hurdles[row, at] > own[size + 1]:
                    own[size], own[size + 1] = proposed.loglik[row, at], log_weights[row, at]
                    for k in range(size):
                        own[k] = proposed.values[row, at, k]
                place = (done + step) // thin
                kept.loglik[row, chain, place] = own[size]
                for k in range(size):
                    kept.values[row, chain, place, k] = own[k]
