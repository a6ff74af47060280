"""Chains for one data set, which stay at each proposed point for as long as its weight.

The weight is the posterior density over the proposal's, so the time that such a process spends
anywhere is the posterior probability. It is read at even intervals, and cut into the chains.
"""

import numpy as np

from simstudy.fit.mcmc.mixing import LEAST_EFFECTIVE, mixing_of
from simstudy.fit.mcmc.proposal import Proposal, effective_share
from simstudy.fit.mcmc.target import Target
from simstudy.generate.random import Stream
from simstudy.numeric.arrays import Floats

# A pilot has this many points for each parameter. Pilots end once a share of their points is
# effective that starts at GOOD_SHARE, and falls to 0 by the last.
PILOT_POINTS, PILOTS, GOOD_SHARE = 80, 14, 0.4
# Chains that have not mixed run again from a better proposal, through more points.
POINTS = (4_000, 8_000, 16_000, 32_000, 64_000, 128_000)


def sample(
    target: Target, own: int, proposal: Proposal, stream: Stream, draws: Floats, loglik: Floats
) -> bool:
    """Fill `draws` (chains, draws, k) and `loglik`, and return whether the chains have mixed."""
    size, kept = draws.shape[2], loglik.size
    # Long chains reach further into the tails, so their pilots must too.
    pilot_points = max(PILOT_POINTS * size, kept // 8)
    for pilot in range(PILOTS):
        normals = _normals(stream.child(f"pilot {pilot}"), size, pilot_points)
        weights = _propose(target, own, proposal, normals)[2]
        proposal.adapt(normals, weights)
        if effective_share(weights) > GOOD_SHARE * (1 - pilot / PILOTS):
            break
    for points in POINTS:
        normals = _normals(stream.child(f"chains {points}"), size, max(points, kept))
        values, heights, weights = _propose(target, own, proposal, normals)
        if not weights.any():
            break
        clock, times = weights.cumsum(), (np.arange(kept).reshape(loglik.shape) + 0.5) / kept
        visited = clock.searchsorted(times * clock[-1])
        draws[:], loglik[:] = values[visited], heights[visited]
        if mixing_of(draws[None]).mixed[0]:
            return True
        # More points cannot make more effective draws than are kept.
        if kept <= 1.2 * LEAST_EFFECTIVE:
            break
        proposal.adapt(normals, weights)
    return False


def _normals(stream: Stream, size: int, points: int) -> Floats:
    return stream.normal(np.array([0, size * points])).reshape(size, points)


def _propose(
    target: Target, own: int, proposal: Proposal, normals: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each point's parameters, log-likelihood and weight. Going in parts bounds the memory."""
    parts = []
    for start in range(0, normals.shape[1], POINTS[0]):
        coordinates, log_density = proposal.draw(normals[:, start : start + POINTS[0]])
        point = target(np.full(len(log_density), own), coordinates)
        parts.append((point.values, point.loglik, point.log_posterior - log_density))
    values, loglik, log_weights = map(np.concatenate, zip(*parts, strict=True))
    return values, loglik, np.nan_to_num(np.exp(log_weights - log_weights.max()))
