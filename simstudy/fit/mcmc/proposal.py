"""The proposal: standard normal draws pushed through layers that bend them toward the posterior.

A layer turns z into mean + root @ y. With h = sqrt(z^2 + 4), g = h - E h and t = 2 z / h,

    y[k] = (z[k] + bend[k, k] g[k]) exp(sum stretch[k, j] t[j]) + sum bend[k, j] g[j]

over the first few, steering, coordinates j < k. This skews each coordinate, and lets its centre
and spread follow the variances. Each new layer goes in front of the others and is near the
identity, so its coefficients are one scoring step on weighted draws.
"""

import math
from typing import NamedTuple

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    as_lanes,
    load,
    splat,
    sqrt,
    store,
    total,
)
from simstudy.numeric.linalg import cholesky, invert_lower

ROOT, BEND, STRETCH = range(3)
MEAN_OF_G = 2.2201
# z = e + TAILS e^3 for a normal e: tails that are heavier than any exponential one.
TAILS = 0.008
LARGEST_SKEW, LARGEST_STRETCH = 0.6, 0.5


class Proposal(NamedTuple):
    # (sets, layers, k) and (sets, layers, 3, k, k); layer 0 is applied last.
    means: Floats
    layers: Floats
    # How many layers each data set has.
    depths: Ints
    steering: int


@inline
def _heavy_tailed(normal: Lanes) -> Lanes:
    return normal + TAILS * normal * normal * normal


@lean_kernel
def propose(
    proposal: Proposal,
    sets: Ints,
    normals: Floats,
    widths: Floats,
    points: Floats,
    log_density: Floats,
    scratch: Floats,
) -> None:
    """Fill `points` (sets, k, draws), like `normals`, and their log density but for a constant.

    `widths` stretches each z.
    """
    size, work = normals.shape[1], as_lanes(scratch)
    z = work[0]
    for row in range(len(sets)):
        index = sets[row]
        for start in range(0, normals.shape[2], WIDTH):
            exponent, slope = splat(0.0), splat(1.0)
            for k in range(size):
                normal = load(normals[row, k], start)
                z[k] = widths[k] * _heavy_tailed(normal)
                exponent += 0.5 * normal * normal
                slope *= 1.0 + 3 * TAILS * normal * normal
            for layer in range(proposal.depths[index] - 1, -1, -1):
                own = proposal.layers[index, layer]
                if layer:
                    exponent += _bend(own, proposal.steering, work)
                for k in range(size - 1, -1, -1):
                    moved = splat(proposal.means[index, layer, k])
                    for j in range(k + 1):
                        moved += own[ROOT, k, j] * z[j]
                    z[k] = moved
            for k in range(size):
                store(points[row, k], start, z[k])
            store(log_density[row], start, -exponent - log(slope))


@routine
def _bend(layer: Floats, steering: int, work: LaneArray) -> Lanes:
    """Turn z, the first row of `work`, into y. Returns the log of the Jacobian."""
    z, g, t = work[0], work[1], work[2]
    exponent, slope = splat(0.0), splat(1.0)
    for k in range(len(z)):
        length = sqrt(z[k] * z[k] + 4.0)
        g[k], t[k] = length - MEAN_OF_G, 2.0 * z[k] / length
        stretch, shift = splat(0.0), splat(0.0)
        for j in range(min(k, steering)):
            stretch += layer[STRETCH, k, j] * t[j]
            shift += layer[BEND, k, j] * g[j]
        z[k] = (z[k] + layer[BEND, k, k] * g[k]) * exp(stretch) + shift
        exponent += stretch
        slope *= 1.0 + 0.5 * layer[BEND, k, k] * t[k]
    return exponent + log(slope)


@lean_kernel
def add_layer(
    proposal: Proposal,
    sets: Ints,
    normals: Floats,
    weights: Floats,
    features: Floats,
    plain: Floats,
) -> None:
    """Fit a layer to the weights, of mean 1, that the draws from `normals` were found to have.

    Each estimate is a weighted mean less the plain mean, so equal weights give the identity.
    `features` (4, k, draws / WIDTH, WIDTH) and `plain` (k, k) are scratch.
    """
    size, draws, found = normals.shape[1], normals.shape[2], as_lanes(features)
    z, g, t, score = found[0], found[1], found[2], found[3, 0]
    for row in range(len(sets)):
        index, weight = sets[row], weights[row]
        mean, layer = (
            proposal.means[index, proposal.depths[index]],
            proposal.layers[index, proposal.depths[index]],
        )
        for k in range(size):
            summed = splat(0.0)
            for at in range(z.shape[1]):
                own = z[k, at] = _heavy_tailed(load(normals[row, k], at * WIDTH))
                length = sqrt(own * own + 4.0)
                g[k, at], t[k, at] = length - MEAN_OF_G, 2.0 * own / length
                summed += (load(weight, at * WIDTH) - 1.0) * own
            mean[k] = total(summed) / draws
            for j in range(k + 1):
                both, unweighted = splat(0.0), splat(0.0)
                for at in range(z.shape[1]):
                    both += load(weight, at * WIDTH) * (z[k, at] - mean[k]) * (z[j, at] - mean[j])
                    unweighted += z[k, at] * z[j, at]
                layer[ROOT, k, j], plain[k, j] = total(both), total(unweighted)
            for at in range(z.shape[1]):
                score[at] = z[k, at] * g[k, at] - 0.5 * t[k, at]
            layer[BEND, k, k] = _scoring_step(weight, score, LARGEST_SKEW)
            for j in range(min(k, proposal.steering)):
                for at in range(z.shape[1]):
                    score[at] = z[k, at] * g[j, at]
                layer[BEND, k, j] = _scoring_step(weight, score, 1.0)
                for at in range(z.shape[1]):
                    score[at] = (z[k, at] * z[k, at] - 1.0) * t[j, at]
                layer[STRETCH, k, j] = _scoring_step(weight, score, LARGEST_STRETCH)
        if cholesky(layer[ROOT], size) > 0 and cholesky(plain, size) > 0:
            invert_lower(plain, size)
            for k in range(size):
                for j in range(k + 1):
                    entry = 0.0
                    for between in range(j, k + 1):
                        entry += layer[ROOT, k, between] * plain[between, j]
                    layer[ROOT, k, j] = entry
            proposal.depths[index] += 1


@routine
def _scoring_step(weights: Floats, score: LaneArray, limit: float) -> float:
    """The step for a coefficient with this score, shrunk by the share of it that is noise."""
    summed, noise, information = splat(0.0), splat(0.0), splat(0.0)
    for at in range(len(score)):
        term = (load(weights, at * WIDTH) - 1.0) * score[at]
        summed += term
        noise += term * term
        information += score[at] * score[at]
    signal = total(summed)
    if not signal**2 > total(noise):
        return 0.0
    step = (signal - total(noise) / signal) / total(information)
    return math.copysign(min(abs(step), limit), step)
