"""The log-likelihood of any model, with its exact gradient, and its Hessian if it is packed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from simstudy.fit.generalized import laplace
from simstudy.fit.generalized.block import Block, Form
from simstudy.fit.generalized.hessian import Hessian
from simstudy.fit.generalized.nodes import Quadrature
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.lanes import total
from simstudy.numeric.traced import call, lanes, loop, scratch, when


class Query(NamedTuple):
    """The kernel adds to `values`, (queries, 1 or blocks, lanes), and fills `found` if it has room.

    That holds the gradient, and then the Hessian's lower triangle. The shape gets neither.
    """

    # The queries to answer.
    chosen: Ints
    sets: Ints
    points: Floats
    values: Floats
    found: Floats


def evaluate(form: Form, model: Any, nodes: Any, query: Any) -> Iterator[None]:
    """To be `traced`, for a `Model`, `Nodes` and a `Query`."""
    block, blocks = Block(form, model), model.layout.packing.blocks
    steps = scratch(*block.mode.extents), scratch(*block.mode.extents)
    if form.packed:
        hessian = Hessian(rule := Quadrature(block, nodes))
    yield
    points, found = (own if form.packed else lanes(own) for own in (query.points, query.found))
    values, pull = lanes(query.values), found.extents[0] > 0
    for index in (query.chosen[k] for k in loop(*query.chosen.extents)):
        first, end = blocks[query.sets[index]], blocks[query.sets[index] + 1]
        with when(pull):
            block.found.clear()
        for own in loop(first, end):
            value = block.start(own, points[index])
            peak = laplace.find_mode(block, *steps)
            value += rule.integrate(peak) if form.packed else peak
            value -= laplace.log_determinant(block)
            values[index, (own - first).at_most(values.extents[1] - 1)] += value
            with when(pull):
                laplace.invert(block)
                hessian.add() if form.packed else laplace.add_gradient(block)
        with when(pull):
            for i in loop(block.found.extents[0]):
                for j in loop(block.count):
                    entry = block.found[i, j]
                    found[index, i, j] = call(total, entry) if form.packed else entry
