"""The rows of eight subjects, summed under one set of coefficients.

A subject's rows enter the likelihood only through M = sum(u u' / variance) and sum(log variance).
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.arrays import Columns, Nodes, Shape
from simstudy.fit.location_scale.given_v import Given
from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import exp
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray, Lanes, splat
from simstudy.numeric.unrolled import Memory, Number, unrolled


class Block(NamedTuple):
    # (columns, depth)
    rows: LaneArray
    # (depth, width + 1 + scale): each row's u, its precision at v = 0, and its a.
    terms: LaneArray
    # M, at v = 0 unless `by_row`; and sum(a).
    sums: LaneArray
    loadings: LaneArray
    # (K, 0; A, L)
    factor: LaneArray


@inline
def sum_rows(
    shape: Shape, block: Block, columns: Columns, coefficients: Floats, unit: float
) -> Lanes:
    """Fill the block's terms, sums and loadings, and return sum(log variance) at v = 0."""
    log_variances = splat(0.0)
    for row in range(len(block.terms)):
        own, term = block.rows[:, row], block.terms[row]
        log_variance = _combine(own, coefficients, columns.tau, columns.gamma)
        log_variances += own[columns.stands_for] * log_variance
        for effect in range(shape.location):
            term[effect] = own[columns.loadings + effect]
        term[shape.location] = own[columns.outcome] - _combine(own, coefficients, 0, columns.tau)
        term[shape.width] = unit * exp(-log_variance)
        if shape.predictors == 3:
            term[0] *= exp(0.5 * _combine(own, coefficients, columns.gamma, columns.delta))
        for effect in range(shape.scale):
            loading = own[columns.scale_loadings + effect if shape.by_row else columns.stands_for]
            if shape.by_row and effect == 0:
                predictors = own[columns.scale_between - columns.delta :]
                between = _combine(predictors, coefficients, columns.delta, columns.scale_factor)
                loading *= exp(0.5 * between)
            term[shape.width + 1 + effect] = loading
            block.loadings[effect] += loading
        _add_row(shape, term, term[shape.width], block.sums)
    return log_variances


@inline
def _combine(values: LaneArray, weights: Floats, start: int, stop: int) -> Lanes:
    combined = splat(0.0)
    # Unsigned, so that no time goes on the test for a negative index.
    for index in range(np.uint64(start), np.uint64(stop)):
        combined += values[index] * weights[index]
    return combined


@unrolled
def _add_row(shape: Shape, term: Memory, precision: Number, sums: Memory) -> None:
    u = term.read(shape.width)
    sums.add(np.outer(precision * u, u)[np.tril_indices(shape.width)])


@inline
def scale_shift(shape: Shape, factor: Floats, loadings: LaneArray, v: LaneArray) -> Lanes:
    """a'K v."""
    shift = splat(0.0)
    for effect in range(shape.scale):
        for source in range(effect + 1):
            shift += loadings[effect] * factor[effect, source] * v[source]
    return shift


@inline
def row_precision(shape: Shape, block: Block, row: int, v: LaneArray) -> Lanes:
    """At v where nodes sum the rows afresh, else at 0."""
    term = block.terms[row]
    if not shape.by_row:
        return term[shape.width]
    return term[shape.width] * exp(-scale_shift(shape, block.factor, term[shape.width + 1 :], v))


@inline
def given(shape: Shape, block: Block, nodes: Nodes, index: int) -> Given:
    v, sums = nodes.v[index], block.sums
    if shape.by_row:
        for entry in range(shape.sums):
            sums[entry] = splat(0.0)
        for row in range(len(block.terms)):
            _add_row(shape, block.terms[row], row_precision(shape, block, row, v), sums)
    return Given(block.factor, sums, nodes.roots[index], v)
