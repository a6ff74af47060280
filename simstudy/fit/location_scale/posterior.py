"""Integrate over v, on nodes that follow its posterior mean and spread (Naylor and Smith 1982).

A frame holds the columns of the nodes' spread, then their centre.
"""

import math
import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from simstudy.fit.location_scale.block import Block
from simstudy.fit.location_scale.given_v import Given, condition
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.lanes import any_lane, maximum, minimum, where
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import (
    Array,
    Value,
    attempts,
    call,
    each,
    loop,
    root_of,
    scratch,
    summed,
    variable,
    when,
)

MAX_SWEEPS = 40


class Posterior:
    """Of the block in hand, on a rule of up to `most` nodes."""

    def __init__(self, block: Block, most: Value) -> None:
        self.block, self.shape = block, block.shape
        self._shares, self._exponents, self._roots = (scratch(most) for _ in range(3))
        self._v = scratch(most, shape=(block.shape.scale,))

    def integrate(
        self, points: Array, count: Value, start: Numbers, tolerance: Number
    ) -> tuple[Number, Numbers]:
        """The log-likelihoods but for constants and sum(log variance), and the next frame.

        Nodes move from the frame `start` until the posterior, in their frame, is within
        `tolerance` of standard. Each of the `points` ends with its log weight.
        """
        self._points, self._count = points, count
        value, frame, better = variable(0), variable(start), variable(start)
        for stop in attempts(MAX_SWEEPS):
            value[()] = self._sweep(frame[()])
            mismatch, better[()] = self._improve(frame[()])
            unsettled = call(operator.gt, mismatch, tolerance)
            with when(call(operator.not_, call(any_lane, unsettled))):
                stop()
            # A subject that has settled stays put, so that its neighbours cannot alter its result.
            frame[()] = each(where, unsettled, better[()], frame[()])
        return value[()], better[()]

    def nodes(self) -> Iterator[tuple[Given, Number]]:
        """Each with its share of the posterior."""
        for index in loop(self._count):
            yield self._given(index), self._shares[index]

    def _given(self, index: Value) -> Given:
        v, scaled = self._v[index], self.shape.scale and not self.shape.by_row
        return Given(self.block.factor, self.block.sums(v), self._roots[index] if scaled else 1, v)

    def _sweep(self, frame: Numbers) -> Number:
        """Fill the posterior. Short loops let the processor work on several nodes at once."""
        block, shares, exponents, count = self.block, self._shares, self._exponents, self._count
        for index in loop(count):
            v = self._v[index] = self._points[index][:-1] @ frame[:-1] + frame[-1]
            if len(v) and not self.shape.by_row:
                self._roots[index] = call(exp, -0.5 * block.factor[0, 0] * v[0])
        highest, mass = variable(-math.inf), variable(0)
        for index in loop(count):
            v, given = self._v[index], condition(self.shape, self._given(index))
            deviance = given.squares + v @ v + block.loadings @ block.scale_effects(v)
            exponents[index] = self._points[index][-1] - 0.5 * deviance
            shares[index] = given.shrinkage
            highest[()] = call(maximum, highest[()], exponents[index])
        for index in loop(count):
            shares[index] = shares[index].sqrt() * call(exp, exponents[index] - highest[()])
            mass[()] += shares[index]
        reciprocal = 1 / mass[()]
        for index in loop(count):
            shares[index] *= reciprocal
        return highest[()] + call(log, mass[()] * math.prod(frame.diagonal()))

    def _improve(self, frame: Numbers) -> tuple[Number, Numbers]:
        """How far the posterior is from standard in this frame, and the frame that it suggests."""
        scale = self.shape.scale
        points = ((self._points[index][:-1], self._shares[index]) for index in loop(self._count))
        moments = summed((np.outer([*z, 1], z) * share for z, share in points), scale + 1, scale)
        mean = moments[-1]
        spread = moments[:-1] - np.outer(mean, mean)
        errors = [call(abs, own) for own in (*(spread - np.eye(scale)).flat, *(0.7 * mean))]
        # Where one node holds all the mass, shrink by steps, and not at all if it is an outer one.
        for a in range(scale):
            narrow, far = call(maximum, 1 - spread[a, a], 0.0), mean[a] * mean[a]
            spread[a, a] += 0.1 * narrow * narrow * narrow + call(minimum, 0.015 * far * far, 2.0)
        better = np.vstack([root_of(spread).T @ frame[:-1], mean @ frame[:-1] + frame[-1]])
        return reduce(partial(call, maximum), errors, 0.0), better
