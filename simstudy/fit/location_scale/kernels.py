"""Passes over the data sets of a batch, each under its own row of coefficients."""

from typing import NamedTuple

from simstudy.fit.location_scale.arrays import Nodes, Shape, Subjects, Work
from simstudy.fit.location_scale.block import Block, fill_sums, sum_rows
from simstudy.fit.location_scale.given_v import add_effects
from simstudy.fit.location_scale.information import add_derivatives
from simstudy.fit.location_scale.posterior import copy_frame, integrate
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LaneArray, as_lanes, local, splat, total


class Request(NamedTuple):
    sets: Ints
    coefficients: Floats
    # (blocks, scale + 1, scale, lanes): where the search for each subject's nodes starts. A pass
    # for derivatives leaves their new places there.
    frames: Floats
    # How near to standard v's posterior must be, in the nodes' frame.
    tolerance: float
    # Scratch for `Block.terms`.
    terms: Floats


class Answer(NamedTuple):
    """Log-likelihoods lack their constants. An empty array is not filled."""

    value: Floats
    # (rows, coefficients + 1, coefficients): the Hessian, then the gradient.
    derivatives: Floats
    # (rows, blocks, lanes)
    by_subject: Floats
    # (blocks, latent + 1, latent, lanes): posterior means of the effects' products, then of each.
    effects: Floats


@lean_kernel
def evaluate(
    shape: Shape, subjects: Subjects, nodes: Nodes, request: Request, work: Work, answer: Answer
) -> None:
    rows, columns, frames = as_lanes(subjects.rows), subjects.columns, as_lanes(request.frames)
    factor = local(0.0, shape.latent, shape.latent)
    for index in range(len(request.sets)):
        own, coefficients, value = request.sets[index], request.coefficients[index], splat(0.0)
        _unpack_factor(shape, coefficients[columns.scale_factor :], factor)
        tolerance = request.tolerance
        if shape.scale and len(answer.derivatives):
            # Near K = 0, the working parameters magnify whatever error the rule leaves.
            tolerance *= min(0.02 + 4 * abs(factor[0, 0]), 1.0)
        for number in range(subjects.blocks[own], subjects.blocks[own + 1]):
            sums, loadings = local(splat(0.0), shape.sums), local(splat(0.0), shape.scale)
            first, depth = subjects.levels[number], subjects.depths[number]
            block = Block(first, depth, as_lanes(request.terms), sums, loadings, factor)
            found = -0.5 * sum_rows(shape, rows, columns, coefficients, subjects.unit[own], block)
            better = local(splat(0.0), 3, shape.scale)
            found += integrate(shape, block, frames[number], better, nodes, tolerance)
            value += found
            if len(answer.derivatives):
                add_derivatives(shape, block, rows, columns, nodes, work)
                # After an impossible trial, the old places are the better start.
                if abs(total(found)) < 1e100:
                    copy_frame(shape, better, frames[number])
            if len(answer.by_subject):
                as_lanes(answer.by_subject)[index, number - subjects.blocks[own]] = found
            if len(answer.effects):
                _predict(shape, block, nodes, as_lanes(answer.effects)[number])
        answer.value[index] = total(value)
        if len(answer.derivatives):
            _collect(work, answer.derivatives[index])


@inline
def _unpack_factor(shape: Shape, entries: Floats, factor: Floats) -> None:
    for effect in range(shape.latent):
        for source in range(effect + 1):
            factor[effect, source] = entries[effect * (effect + 1) // 2 + source]


@inline
def _predict(shape: Shape, block: Block, nodes: Nodes, out: LaneArray) -> None:
    sums = local(splat(0.0), shape.sums)
    for index in range(len(nodes.points)):
        v, root = as_lanes(nodes.v)[index], as_lanes(nodes.roots)[index]
        fill_sums(shape, block, v, sums)
        add_effects(shape, block.factor, sums, v, root, as_lanes(nodes.shares)[index], out)


@inline
def _collect(work: Work, derivatives: Floats) -> None:
    """Sum the running totals over the lanes, and clear them."""
    totals, places = as_lanes(work.totals), work.places
    for a in range(len(places)):
        derivatives[-1, a], totals[-1, places[a]] = total(totals[-1, places[a]]), splat(0.0)
        for b in range(a + 1):
            derivatives[a, b] = derivatives[b, a] = total(totals[places[a], places[b]])
            totals[places[a], places[b]] = splat(0.0)
