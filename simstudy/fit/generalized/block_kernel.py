"""The log-likelihood of any model and its exact gradient."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized import laplace
from simstudy.fit.generalized.block import Block, Form, Row, start_row
from simstudy.fit.generalized.layout import Joins, Layout, Query, span
from simstudy.fit.generalized.nodes import Nodes, Sums, integrate
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel, switch
from simstudy.numeric.lanes import Lanes, as_lanes, local, splat

# Only packed blocks take quadrature, so no time goes on compiling it for others.
_by_rule = switch(inline(lambda block, nodes, sums, peak, pull: peak), integrate)


class Model(NamedTuple):
    """See `Block`."""

    data: Floats
    targets: Ints
    layout: Layout
    joins: Joins
    kept: Floats
    vectors: Floats
    matrices: Floats


@lean_kernel
def evaluate(form: Form, model: Model, nodes: Nodes, arrays: Sums, query: Query) -> None:
    """`points` and `gradients` are (queries, parameters, lanes). The shape gets no derivative."""
    size, width, layout, zero = form.size, form.width, model.layout, splat(0.0)
    work = as_lanes(model.kept), as_lanes(model.vectors), as_lanes(model.matrices)
    sums = Sums(as_lanes(arrays.weights), as_lanes(arrays.lines), as_lanes(arrays.table))
    shared = form, model.data, model.targets, layout.rows, model.joins
    values = as_lanes(query.values)
    for index in range(len(query.sets)):
        point, gradient = as_lanes(query.points)[index], as_lanes(query.gradients)[index]
        first, end = span(layout.packing.blocks, query.sets[index])
        factor = local(zero, size, size)
        for k in range(size * size):
            factor[k // size, k % size] = point[len(point) - 1 - size * size + k]
        for b in range(first, end):
            vectors = local(zero, width), local(zero, width), local(zero, width), local(zero, width)
            row = Row(local(zero, width, size), *vectors, local(zero, width, width))
            start, stop = span(layout.packing.levels, b)
            place = span(layout.cells, b), span(model.joins.bounds, b), start
            block = Block(*shared, *place, factor, point[-1], gradient, row, *work)
            value = zero
            for own in range(start, stop):
                value += start_row(block, own, point)
            value += _integrate(block, nodes, sums, len(query.gradients) > 0)
            values[index, min(np.int64(b - first), values.shape[1] - 1)] += value


@inline
def _integrate(block: Block, nodes: Nodes, sums: Sums, pull: bool) -> Lanes:
    value, determinant = laplace.find_mode(block), laplace.log_determinant(block)
    if len(nodes.z) > 1:
        value = _by_rule(block.form.packed, block, nodes, sums, value, pull)
    if pull:
        laplace.pull_curvature(block)
        laplace.pull_mode(block, 1.0 if len(nodes.z) == 1 else 0.0)
    return value - determinant
