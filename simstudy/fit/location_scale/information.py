"""The gradient and Hessian of eight subjects at a time, by the identities of Fisher and Louis.

The gradient is the posterior mean of the score given v, and the Hessian the mean of its Hessian
plus the score's variance. Both are taken for a few statistics first, and only then spread over
the coefficients.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.arrays import Columns, Nodes, Shape
from simstudy.fit.location_scale.block import Block, given, row_precision
from simstudy.fit.location_scale.given_v import add_moments, write_information
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, aligned_zeros, as_lanes, local, splat
from simstudy.numeric.linalg import dot
from simstudy.numeric.unrolled import Memory, Number, Numbers, mirrored, slopes, unrolled

# A coefficient moves one of three predictors of a row.
MEAN, LOG_VARIANCE, LOG_BETWEEN = 0, 1, 2


class Work(NamedTuple):
    """Scratch, whose last axis is lanes."""

    # The predictor that each coefficient moves.
    predictors: Ints
    # For each row and predictor: how it moves the sums and the log-likelihood, and then the
    # log-likelihood's second derivatives by each predictor, with the sums held linear.
    slopes: Floats
    # (coefficients, sums + depth): how each moves the sums, and then its column.
    jacobian: Floats
    # (predictors, sums + depth): the second derivatives by one coefficient and each of those.
    bends: Floats
    # A node's score, and the nodes' mean one.
    scores: Floats
    # The running Hessian, with the gradient as its last row.
    totals: Floats


def work_for(shape: Shape, columns: Columns, depth: int) -> Work:
    ends = 0, columns.tau, columns.gamma, columns.delta, columns.loadings
    size = columns.loadings + shape.statistics - shape.sums
    return Work(
        np.repeat([MEAN, LOG_VARIANCE, LOG_BETWEEN, LOG_VARIANCE], np.diff(ends)),
        aligned_zeros(depth, shape.predictors, shape.moves + shape.predictors, WIDTH),
        aligned_zeros(columns.loadings, shape.sums + depth, WIDTH),
        aligned_zeros(shape.predictors, shape.sums + depth, WIDTH),
        aligned_zeros(2, size, WIDTH),
        aligned_zeros(size + 1, size, WIDTH),
    )


@inline
def add_derivatives(shape: Shape, block: Block, columns: Columns, nodes: Nodes, work: Work) -> None:
    """Add the block's share to `work.totals`, after `integrate`."""
    totals, count, size = as_lanes(work.totals), len(nodes.points), shape.statistics
    score, mean_score = as_lanes(work.scores)[0], as_lanes(work.scores)[1]
    # The nodes of a group share the rows' sums.
    group = 1 if shape.by_row else count
    for start in range(0, count, group):
        weight, v = nodes.shares[start] if shape.by_row else splat(1.0), nodes.v[start]
        moments = local(splat(0.0), size), local(splat(0.0), size, size)
        for index in range(np.uint64(start), np.uint64(start + group)):
            share = splat(1.0) if shape.by_row else nodes.shares[index]
            add_moments(shape, given(shape, block, nodes, index), block.loadings, share, moments)
        mean, hessian = local(splat(0.0), size), local(splat(0.0), size, size)
        write_information(shape, moments, weight, (mean, hessian))
        for row in range(len(block.terms)):
            precision, rows = row_precision(shape, block, row, v), block.rows[columns.stands_for]
            out = as_lanes(work.slopes)[row]
            _differentiate_row(shape, block.terms[row], precision, rows[row], mean, weight, out)
        if shape.by_row:
            _add_scale_columns(shape, block, columns, v, weight, work)
        _spread(shape, block, mean, hessian, work)
        for a in range(len(score)):
            totals[-1, a] += weight * score[a]
            if shape.by_row:
                mean_score[a] += weight * score[a]
                for b in range(a + 1):
                    totals[a, b] += weight * score[a] * score[b]
    for a in range(len(score) - 1, -1, -1) if shape.by_row else range(0):
        for b in range(a + 1):
            totals[a, b] -= mean_score[a] * mean_score[b]
        mean_score[a] = splat(0.0)


@unrolled
def _differentiate_row(
    shape: Shape,
    term: Memory,
    precision: Number,
    count: Number,
    mean: Memory,
    weight: Number,
    out: Memory,
) -> None:
    """Write the row's `Work.slopes`, with the second derivatives weighted."""
    u = term.read(shape.width)

    def by_predictors(numbers: Numbers) -> Numbers:
        found = slopes(numbers, [u[-1], precision, u[0]]) * [-1, -precision, 0.5 * u[0]]
        return found[:, : shape.predictors]

    moves = by_predictors(np.outer(precision * u, u)[np.tril_indices(shape.width)]).T
    own = moves @ mean.read(shape.sums)
    bends = mirrored(weight * by_predictors(own))
    own[LOG_VARIANCE] -= 0.5 * count
    out.write(np.column_stack([moves, own, bends]))


@inline
def _add_scale_columns(
    shape: Shape, block: Block, columns: Columns, v: LaneArray, weight: Lanes, work: Work
) -> None:
    """At a node, delta and K are further coefficients of the log variance: fill their columns.

    It is itself curved in delta, and in delta with K's first entry: add that to the Hessian.
    """
    for row in range(len(block.terms)):
        own, column = block.rows[:, row], columns.scale_factor
        for effect in range(shape.scale):
            for source in range(effect + 1):
                own[column] = block.terms[row, shape.width + 1 + effect] * v[source]
                column += 1
        slope = weight * as_lanes(work.slopes)[row, LOG_VARIANCE, shape.sums]
        for b in range(columns.scale_factor - 1, columns.delta - 1, -1):
            half = 0.5 * own[columns.scale_between + b - columns.delta]
            own[b] = half * block.factor[0, 0] * own[columns.scale_factor]
            for a in range(b, columns.scale_factor + 1):
                as_lanes(work.totals)[a, b] += slope * half * own[a]


@inline
def _spread(shape: Shape, block: Block, mean: LaneArray, hessian: LaneArray, work: Work) -> None:
    """The chain rule, from the statistics to the coefficients. Fills the score."""
    score, totals = as_lanes(work.scores)[0], as_lanes(work.totals)
    jacobian, bends, depth = as_lanes(work.jacobian), as_lanes(work.bends), len(block.terms)
    direct = len(jacobian) - shape.sums
    for a in range(len(jacobian)):
        moves = local(splat(0.0), shape.moves)
        for row in range(depth):
            value, own = block.rows[a, row], as_lanes(work.slopes)[row, work.predictors[a]]
            for index in range(shape.moves):
                moves[index] += value * own[index]
            jacobian[a, shape.sums + row] = value
            for other in range(shape.predictors):
                bends[other, shape.sums + row] = value * own[shape.moves + other]
        score[a] = moves[shape.sums]
        for index in range(shape.sums):
            jacobian[a, index] = moves[index]
            for other in range(shape.predictors):
                bends[other, index] = dot(moves, hessian[index], shape.sums)
        for b in range(a + 1):
            totals[a, b] += dot(bends[work.predictors[b]], jacobian[b], shape.sums + depth)
        for b in range(shape.sums, shape.statistics):
            totals[direct + b, a] += dot(moves, hessian[b], shape.sums)
    for a in range(shape.sums, shape.statistics):
        score[direct + a] = mean[a]
        for b in range(shape.sums, a + 1):
            totals[direct + a, direct + b] += hessian[a, b]
