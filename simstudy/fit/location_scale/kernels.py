"""Passes over the data sets of a batch, each under its own parameters and quadrature rule."""

from typing import NamedTuple

from simstudy.fit.location_scale.arrays import Nodes, Parameters, Shape, Subjects
from simstudy.fit.location_scale.block import Block, given, sum_rows
from simstudy.fit.location_scale.given_v import add_effects
from simstudy.fit.location_scale.information import Work, add_derivatives
from simstudy.fit.location_scale.posterior import copy_frame, integrate
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import LaneArray, as_lanes, local, splat, total, where

# A log variance this far below the usual one may be on its way to minus infinity.
COLLAPSED = -4.0


class Quadrature(NamedTuple):
    """Rules end to end, coarse to fine, and the state that one pass leaves for the next."""

    bounds: Ints
    points: Floats
    # Each data set's rule.
    rules: Ints
    # (blocks, scale + 1, scale, lanes): where the search for each subject's nodes starts. A pass
    # for derivatives leaves their new places there.
    frames: Floats
    # For each data set, the sum of v^2 over subjects that have all but lost their variance.
    collapse: Floats
    # Scratch for `Nodes` and for `Block.terms`.
    posterior: Floats
    v: Floats
    terms: Floats


class Answer(NamedTuple):
    """An empty array is not filled."""

    value: Floats
    # (rows, parameters + 1, parameters): the Hessian, then the gradient.
    derivatives: Floats
    # (rows, blocks, lanes)
    by_subject: Floats
    # (blocks, latent + 1, latent, lanes): posterior means of the effects' products, then of each.
    effects: Floats


@lean_kernel
def evaluate(
    shape: Shape,
    subjects: Subjects,
    quadrature: Quadrature,
    work: Work,
    request: tuple[Ints, Parameters, float],
    answer: Answer,
) -> None:
    """The request ends with how near to standard v's posterior must be, in the nodes' frame."""
    sets, (coefficients, factors), tolerance = request
    columns, frames = subjects.columns, as_lanes(quadrature.frames)
    for index in range(len(sets)):
        own, factor, value, near = sets[index], factors[index], splat(0.0), tolerance
        nodes = _nodes(quadrature, quadrature.rules[own])
        quadrature.collapse[own] = 0.0
        if shape.scale and len(answer.derivatives):
            # Near K = 0, the working parameters magnify whatever error the rule leaves.
            near *= min(0.02 + 4 * abs(factor[0, 0]), 1.0)
        for number in range(subjects.blocks[own], subjects.blocks[own + 1]):
            rows = as_lanes(subjects.rows)[:, subjects.levels[number] : subjects.levels[number + 1]]
            sums, loadings = local(splat(0.0), shape.sums), local(splat(0.0), shape.scale)
            block = Block(rows, as_lanes(quadrature.terms)[: rows.shape[1]], sums, loadings, factor)
            found = as_lanes(subjects.constants)[number]
            found -= 0.5 * sum_rows(shape, block, columns, coefficients[index], subjects.unit[own])
            better = local(splat(0.0), 3, shape.scale)
            found += integrate(shape, block, frames[number], better, nodes, near)
            found = where(as_lanes(subjects.sizes)[number] > 0, found, 0.0)
            value += found
            if len(answer.derivatives):
                add_derivatives(shape, block, columns, nodes, work)
                # After an impossible trial, the old places are the better start.
                copy_frame(shape, better, frames[number], abs(found) < 1e100)
                if shape.scale:
                    small = as_lanes(subjects.sizes)[number] <= columns.tau
                    v = where(small, better[shape.scale, 0], 0.0)
                    quadrature.collapse[own] += total(where(factor[0, 0] * v < COLLAPSED, v * v, 0))
            if len(answer.by_subject):
                as_lanes(answer.by_subject)[index, number - subjects.blocks[own]] = found
            for node in range(len(nodes.points) if len(answer.effects) else 0):
                out = as_lanes(answer.effects)[number]
                add_effects(shape, given(shape, block, nodes, node), nodes.shares[node], out)
        answer.value[index] = total(value)
        if len(answer.derivatives):
            _collect(as_lanes(work.totals), answer.derivatives[index])


@inline
def _nodes(quadrature: Quadrature, rule: int) -> Nodes:
    points = quadrature.points[quadrature.bounds[rule] : quadrature.bounds[rule + 1]]
    scratch = as_lanes(quadrature.posterior)
    return Nodes(points, scratch[0], scratch[1], scratch[2], as_lanes(quadrature.v))


@inline
def _collect(totals: LaneArray, derivatives: Floats) -> None:
    """Sum the running totals over the lanes, and clear them."""
    last = len(totals) - 1
    for a in range(last):
        derivatives[last, a], totals[last, a] = total(totals[last, a]), splat(0.0)
        for b in range(a + 1):
            derivatives[a, b] = derivatives[b, a] = total(totals[a, b])
            totals[a, b] = splat(0.0)
