"""The log-likelihood of any model and its exact gradient, at eight points at once."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized import densities, laplace
from simstudy.fit.generalized.cells import EXP_FIXED, FIXED, FIXED_BAR, Cell, Form, Observed
from simstudy.fit.generalized.laplace import Block
from simstudy.fit.generalized.layout import Blocks, Joins
from simstudy.fit.generalized.nodes import Nodes, integrate
from simstudy.model.families.family import Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, local, splat, total


class Model(NamedTuple):
    observed: Observed
    columns: Floats
    offset: Floats
    blocks: Blocks
    joins: Joins


class Work(NamedTuple):
    """Arrays of lanes: see `Cell` and `Block`."""

    rows: Floats
    vectors: Floats
    matrices: Floats


class Query(NamedTuple):
    """`points` is (queries, parameters, lanes): the coefficients, F by rows, and the shape.

    The kernel adds to `values`, which has one column or one for each block, and to `gradients`
    unless that is empty. It takes no derivative by the shape.
    """

    sets: Ints
    points: Floats
    values: Floats
    gradients: Floats


@lean_kernel
def evaluate(form: Form, model: Model, nodes: Nodes, work: Work, query: Query) -> None:
    blocks, size, values = model.blocks, form.size, as_lanes(query.values)
    vectors, matrices, pull = as_lanes(work.vectors), as_lanes(work.matrices), len(query.gradients)
    located = form.width * len(model.columns)
    for index in range(len(query.sets)):
        point, gradient = as_lanes(query.points)[index], as_lanes(query.gradients)[index]
        factor, first = local(splat(0.0), size, size), blocks.of_set[query.sets[index]]
        for k in range(size):
            for j in range(size):
                factor[k, j] = point[located + k * size + j]
        for b in range(first, blocks.of_set[query.sets[index] + 1]):
            cells = _span(blocks.cells, b)
            start, stop = blocks.rows[cells[0]], blocks.rows[cells[1]]
            y, n, z, targets = model.observed
            observed = Observed(y[start:stop], n[start:stop], z[start:stop], targets)
            shape = point[located + size * size]
            whole = Cell(
                form,
                observed,
                as_lanes(work.rows),
                factor,
                shape,
                np.uint64(0),
                np.uint64(stop - start),
            )
            effects = _span(blocks.effects, b)
            block = Block(whole, model.joins, blocks.rows, vectors, matrices, cells, effects)
            factor_bar = local(splat(0.0), size, size)
            value = _start_rows(whole, model.columns, model.offset, start, point)
            part, scale = _integrate(block, nodes, pull > 0, factor_bar)
            values[index, min(b - first, values.shape[1] - 1)] += value + part
            if pull:
                _pull_rows(whole, model.columns, start, scale, gradient)
                for k in range(size):
                    for j in range(size):
                        gradient[located + k * size + j] += scale * factor_bar[k, j]


@inline
def _span(bounds: Ints, index: int) -> tuple[int, int]:
    return np.uint64(bounds[index]), np.uint64(bounds[index + 1])


@inline
def _start_rows(
    whole: Cell, columns: Floats, offset: Floats, first: int, point: LaneArray
) -> Lanes:
    """Set the rows' fixed parts, and sum their normalisers."""
    form, work, y, n = whole.form, whole.work, whole.observed.outcome, whole.observed.trials
    normalisers = splat(0.0)
    for row in range(whole.stop):
        normalisers += densities.normaliser(form.density, y[row], n[row], whole.shape)
        for a in range(form.width):
            fixed = splat(offset[first + row])
            for column in range(len(columns)):
                fixed += columns[column, first + row] * point[a * len(columns) + column]
            work[FIXED, row, a], work[FIXED_BAR, row, a] = fixed, splat(0.0)
            if form.flat:
                work[EXP_FIXED, row, a] = exp(fixed)
    return normalisers


@inline
def _pull_rows(whole: Cell, columns: Floats, first: int, scale: Lanes, gradient: LaneArray) -> None:
    for a in range(whole.form.width):
        for column in range(len(columns)):
            slope = splat(0.0)
            for row in range(whole.stop):
                slope += columns[column, first + row] * whole.work[FIXED_BAR, row, a]
            gradient[a * len(columns) + column] += scale * slope


@inline
def _integrate(block: Block, nodes: Nodes, pull: bool, factor_bar: LaneArray) -> Pair:
    """The block's log-likelihood, and the number by which its bars must be multiplied."""
    peak, mass = laplace.find_mode(block), splat(1.0)
    laplace.clear_bars(block)
    if nodes.count > 1:
        mass = integrate(block, nodes, peak, pull, factor_bar)
    if pull:
        laplace.pull_curvature(block, mass, 1.0 if nodes.count == 1 else 0.0, factor_bar)
        laplace.pull_mode(block, factor_bar)
    if nodes.dealt:
        mass = splat(total(mass))
    return peak - laplace.log_determinant(block) + log(mass), 1.0 / mass
