"""Traced passes over data sets, each under its own parameters and quadrature rule."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

from simstudy.fit.location_scale.arrays import Shape, Subjects
from simstudy.fit.location_scale.block import Block
from simstudy.fit.location_scale.given_v import effects
from simstudy.fit.location_scale.information import Information
from simstudy.fit.location_scale.posterior import Posterior
from simstudy.fit.location_scale.working import Pattern, chain, kernel_factor
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, minimum, total, where
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import Value, call, each, lanes, loop, variable, when

# A log variance this far below the usual one may be on its way to minus infinity.
COLLAPSED = -4.0


class Request(NamedTuple):
    subjects: Subjects
    sets: Ints
    # A row for each of the sets, which starts with beta, tau, gamma and delta.
    coefficients: Floats
    # The rules end to end, each row a point and its log weight; and each data set's rule.
    points: Floats
    bounds: Ints
    rules: Ints
    most_nodes: int
    # (blocks, scale + 1, scale, lanes): where the search for each subject's nodes starts.
    frames: Floats
    # How near to standard v's posterior must be, in the nodes' frame.
    tolerance: float


class _Pass:
    def __init__(self, shape: Shape, request: Numbers) -> None:
        self.shape, self.request, self.block = shape, request, Block(shape, request.subjects)
        self.posterior = Posterior(self.block, request.most_nodes)
        self.frames = lanes(request.frames).of(shape.scale + 1, shape.scale)

    def blocks(
        self, index: Value, factor: Numbers, tolerance: Number, move: Value | bool = False
    ) -> Iterator[tuple[Value, Number]]:
        """Take each in hand, and give its number and its subjects' log-likelihoods.

        If `move`, the nodes stay where this leaves them.
        """
        request, subjects, own = self.request, self.request.subjects, self.request.sets[index]
        first, stop = (request.bounds[request.rules[own] + end] for end in (0, 1))
        rule = request.points.of(self.shape.scale + 1).after(first), stop - first
        for number in loop(subjects.blocks[own], subjects.blocks[own + 1]):
            logs = self.block.start(number, request.coefficients[index], factor, subjects.unit[own])
            found, better = self.posterior.integrate(*rule, self.frames[number], tolerance)
            found += lanes(subjects.constants)[number] - 0.5 * logs
            with when(move):
                # After an impossible trial, the old places are the better start.
                possible = call(operator.lt, call(abs, found), 1e100)
                self.frames[number] = each(where, possible, better, self.frames[number])
            seated = call(operator.gt, lanes(subjects.sizes)[number], 0.0)
            yield number, call(where, seated, found, 0.0)


def values(
    shape: Shape, request: Numbers, factors: Numbers, move: Value, out: Numbers, by_subject: Numbers
) -> Iterator[None]:
    """`factors` are (K, 0; A, L). `by_subject` is (rows, blocks, lanes), and may have no blocks."""
    own, firsts = _Pass(shape, request), request.subjects.blocks
    yield
    for index in loop(request.sets.extents[0]):
        factor, value = factors.of(shape.latent, shape.latent)[index], variable(0)
        for number, found in own.blocks(index, factor, request.tolerance, move):
            value[()] += found
            with when(by_subject.extents[1]):
                lanes(by_subject)[index, number - firsts[request.sets[index]]] = found
        out[index] = call(total, value[()])


def effect_moments(
    shape: Shape, request: Numbers, factors: Numbers, out: Numbers
) -> Iterator[None]:
    """Add the posterior means of `given_v.effects` to (blocks, latent + 1, latent, lanes)."""
    own, out = _Pass(shape, request), lanes(out).of(shape.latent + 1, shape.latent)
    yield
    for index in loop(request.sets.extents[0]):
        factor = factors.of(shape.latent, shape.latent)[index]
        for number, _ in own.blocks(index, factor, request.tolerance):
            for node, share in own.posterior.nodes():
                out[number] += share * effects(shape, node)


def derivatives(
    shape: Shape, pattern: Pattern, request: Numbers, swapped: Numbers, out: Numbers, lost: Numbers
) -> Iterator[None]:
    """At working points, and by them. `lost` gets the sum of v^2 over the subjects that have all
    but lost their variance.
    """
    own, subjects = _Pass(shape, request), request.subjects
    information = Information(own.block)
    yield
    for index in loop(request.sets.extents[0]):
        point = request.coefficients[index], swapped[request.sets[index]]
        factor, value, collapse = kernel_factor(pattern, *point), variable(0), variable(0)
        # Near K = 0, the working parameters magnify whatever error the rule leaves.
        near = request.tolerance * call(minimum, 0.02 + 4 * call(abs, factor[0, 0]), 1.0)
        information.totals.clear()
        for number, found in own.blocks(index, factor, near, True):
            value[()] += found
            information.add(own.posterior)
            for v in own.frames[number][-1, :1]:
                rows = lanes(subjects.sizes)[number]
                collapse[()] += call(_collapse, factor[0, 0], v, rows, subjects.columns.tau)
        out.value[index], lost[index] = call(total, value[()]), call(total, collapse[()])
        chain(pattern, *point, information.totals, out.gradient[index], out.hessian[index])


@inline
def _collapse(spread: float, v: Lanes, rows: Lanes, coefficients: int) -> Lanes:
    """Only a subject whose rows beta can fit exactly counts."""
    return where(rows <= coefficients, where(spread * v < COLLAPSED, v * v, 0.0), 0.0)
