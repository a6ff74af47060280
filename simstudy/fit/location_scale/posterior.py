"""Integrate over v, on nodes that follow its posterior mean and spread (Naylor and Smith 1982).

A frame holds the columns of the nodes' spread, then their centre.
"""

import math

from simstudy.fit.location_scale.arrays import Nodes, Shape
from simstudy.fit.location_scale.block import Block, given, scale_shift
from simstudy.fit.location_scale.given_v import write_density
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import (
    LaneArray,
    Lanes,
    any_lane,
    local,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from simstudy.numeric.linalg import semidefinite_cholesky

MAX_SWEEPS = 40


@inline
def integrate(
    shape: Shape, block: Block, start: LaneArray, better: LaneArray, nodes: Nodes, tolerance: float
) -> Lanes:
    """The subjects' log-likelihoods, but for constants and sum(log variance) at v = 0.

    Nodes move from the frame `start` until the posterior, in their frame, is within `tolerance`
    of standard. It is left in `nodes`, and `better` gets the frame for next time.
    """
    frame = local(splat(0.0), 3, shape.scale)
    copy_frame(shape, start, frame, True)
    for _ in range(MAX_SWEEPS):
        value = _sweep(shape, block, frame, nodes)
        unsettled = _improve(shape, frame, better, nodes) > tolerance
        if not any_lane(unsettled):
            break
        # A subject that has settled stays put, so that its neighbours cannot alter its result.
        copy_frame(shape, better, frame, unsettled)
    return value


@inline
def copy_frame(shape: Shape, source: LaneArray, target: LaneArray, chosen: Lanes) -> None:
    for axis in range(shape.scale + 1):
        for effect in range(shape.scale):
            target[axis, effect] = where(chosen, source[axis, effect], target[axis, effect])


@inline
def _sweep(shape: Shape, block: Block, frame: LaneArray, nodes: Nodes) -> Lanes:
    """Fill the posterior. Short loops let the processor work on several nodes at once."""
    points, shares, exponents, roots, v = nodes
    count = len(points)
    for index in range(count):
        _place(shape, frame, points[index], 1.0, v[index])
        if shape.scale and not shape.by_row:
            roots[index] = exp(-0.5 * block.factor[0, 0] * v[index, 0])
    highest, mass, density = splat(-math.inf), splat(0.0), local(splat(0.0), 2)
    for index in range(count):
        write_density(shape, given(shape, block, nodes, index), density)
        deviance = density[0] + scale_shift(shape, block.factor, block.loadings, v[index])
        exponents[index], shares[index] = points[index, -1] - 0.5 * deviance, density[1]
        highest = maximum(highest, exponents[index])
    for index in range(count):
        shares[index] = sqrt(shares[index]) * exp(exponents[index] - highest)
        mass += shares[index]
    reciprocal = 1.0 / mass
    for index in range(count):
        shares[index] *= reciprocal
    for axis in range(shape.scale):
        mass *= frame[axis, axis]
    return highest + log(mass)


@inline
def _place(shape: Shape, frame: LaneArray, point: LaneArray, origin: float, v: LaneArray) -> None:
    """`origin` is 1 for a point and 0 for a direction."""
    for source in range(shape.scale):
        v[source] = origin * frame[shape.scale, source]
        for axis in range(shape.scale):
            v[source] += frame[axis, source] * point[axis]


@inline
def _improve(shape: Shape, frame: LaneArray, better: LaneArray, nodes: Nodes) -> Lanes:
    """Fill `better`, and return how far the posterior is from standard in the present frame."""
    scale, points, shares = shape.scale, nodes.points, nodes.shares
    mean, spread, mismatch = local(splat(0.0), scale), local(splat(0.0), scale, scale), splat(0.0)
    for index in range(len(points)):
        for a in range(scale):
            mean[a] += shares[index] * points[index, a]
            for b in range(scale):
                spread[a, b] += shares[index] * (points[index, a] * points[index, b])
    for a in range(scale):
        for b in range(scale):
            spread[a, b] -= mean[a] * mean[b]
            mismatch = maximum(mismatch, abs(spread[a, b] - (a == b) * 1.0))
        mismatch = maximum(mismatch, 0.7 * abs(mean[a]))
        # Where one node holds all the mass, shrink by steps, and not at all if it is an outer one.
        narrow, far = maximum(1.0 - spread[a, a], 0.0), mean[a] * mean[a]
        spread[a, a] += 0.1 * narrow * narrow * narrow + minimum(0.015 * far * far, 2.0)
    semidefinite_cholesky(spread, scale)
    _place(shape, frame, mean, 1.0, better[scale])
    for axis in range(scale):
        _place(shape, frame, spread[:, axis], 0.0, better[axis])
    return mismatch
