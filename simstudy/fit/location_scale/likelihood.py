"""The likelihood of a standardised batch, with each data set under its own quadrature rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from simstudy.fit.location_scale.arrays import Nodes
from simstudy.fit.location_scale.information import work_for
from simstudy.fit.location_scale.kernels import Answer, Request, evaluate
from simstudy.fit.location_scale.natural import Natural
from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.result import Predicted
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.quadrature import gauss_hermite

# How far a subject's nodes may still move, in its posterior standard deviations. Any place gives
# a valid rule, but differences of the likelihood need one that is smooth in the parameters.
ROUGH, NEAR, SETTLED = 0.6, 0.35, 1e-7
# Nodes a dimension, from coarse to fine, and how closely two rules' log-likelihoods must agree.
NODES, AGREEMENT = (7, 11, 19, 33, 61, 121), 2e-3
NOTHING = Answer(
    np.empty(0), np.empty((0, 0, 0)), np.empty((0, 0, WIDTH)), np.empty((0, 0, 0, WIDTH))
)


class Integrator:
    """It remembers where each subject's nodes last stood, and how many each data set has."""

    def __init__(self, problem: Problem, v: Floats, nagq: int | None) -> None:
        """`v` is the first nodes' spread and centre, where the scale has an intercept alone."""
        shape, subjects, self.nagq = problem.shape, problem.subjects, nagq
        self.problem, self.counts = problem, np.ones(len(problem.design), np.int64)
        self.frames = aligned_zeros(subjects.blocks[-1], shape.scale + 1, shape.scale, WIDTH)
        self.frames[:, range(shape.scale), range(shape.scale)] = 1
        if shape.scale and not shape.by_row:
            self.frames[:, :, 0] = v
        depth = subjects.depths.max(initial=0)
        self.terms = aligned_zeros(depth, shape.width + 1 + shape.scale, WIDTH)
        self.work = work_for(shape, subjects.columns, depth)
        self._nodes: dict[int, Nodes] = {}

    def run(
        self,
        sets: Ints,
        coefficients: Floats,
        count: int,
        answer: Answer = NOTHING,
        tolerance: float = NEAR,
    ) -> Floats:
        """Fill what `answer` asks for, with `count` nodes; return the values but for constants."""
        shape, answer = self.problem.shape, answer._replace(value=np.empty(len(sets)))
        if count not in self._nodes:
            rule = gauss_hermite(count, shape.scale)
            shares, exponents, roots = aligned_zeros(3, len(rule.nodes), WIDTH)
            roots[:] = 1
            v = aligned_zeros(len(rule.nodes), shape.scale, WIDTH)
            self._nodes[count] = Nodes(rule.nodes, rule.log_adaptive, shares, exponents, v, roots)
        request = Request(sets, coefficients, self.frames, tolerance, self.terms)
        evaluate(shape, self.problem.subjects, self._nodes[count], request, self.work, answer)
        return answer.value

    def derivatives(self, sets: Ints, coefficients: Floats, count: int) -> tuple[Floats, Floats]:
        """The values and `Answer.derivatives`. The nodes stay where this pass leaves them."""
        size = coefficients.shape[1]
        answer = NOTHING._replace(derivatives=np.empty((len(sets), size + 1, size)))
        return self.run(sets, coefficients, count, answer), answer.derivatives

    def agree(self, sets: Ints, coarse: Floats, fine: Floats) -> Bools:
        """Whether the finer of two rules will do: the other's error is several times its own."""
        subjects = self.problem.group.counts[sets]
        return np.abs(fine - coarse) < AGREEMENT * np.sqrt(np.maximum(subjects / 25, 1))

    def centre_on(self, sets: Ints, coefficients: Floats) -> None:
        """Place the nodes, and choose their number, for points near these."""
        coarse = np.full(len(sets), np.nan)
        for count in NODES if self.problem.shape.scale and not self.nagq else ():
            fine, self.counts[sets] = self.derivatives(sets, coefficients, count)[0], count
            unsure = ~self.agree(sets, coarse, fine) & np.isfinite(fine)
            if not unsure.any():
                break
            sets, coefficients, coarse = sets[unsure], coefficients[unsure], fine[unsure]

    def by_rule(self, sets: Ints) -> Iterator[tuple[Ints, int]]:
        """The rows of `sets` that share a number of nodes, and that number."""
        counts = self.counts[sets]
        for count in np.unique(counts).tolist():
            yield np.flatnonzero(counts == count), count


@dataclass(frozen=True)
class NaturalLikelihood:
    """The `Likelihood` of `fit.result`."""

    integrator: Integrator
    natural: Natural
    # Each data set's constant.
    constants: Floats
    tolerance: float = SETTLED

    def rough(self, near: Floats | None) -> "NaturalLikelihood":
        """As accurate and twice as quick, but not smooth enough to take differences of."""
        if near is not None:
            sets = np.flatnonzero(np.isfinite(near).all(axis=1))
            with np.errstate(all="ignore"):
                self.integrator.centre_on(sets, self.natural.coefficients(sets, near[sets]))
        return replace(self, tolerance=ROUGH)

    def __call__(self, sets: Ints, values: Floats) -> Floats:
        found = self._evaluate(sets, values, 0)[0] + self.constants[sets]
        return np.where(np.isnan(found), -np.inf, found)

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        problem = self.integrator.problem
        blocks, levels, places, *_ = problem.packing
        most = np.diff(blocks)[sets].max()
        # The last level is empty, and pads the data sets that have fewer blocks.
        constants = np.zeros((levels[-1] + 1, WIDTH))
        constants.ravel()[places] = problem.constants(np.arange(len(places) + 1))
        own = blocks[sets, None] + np.arange(most)
        own = np.where(own < blocks[sets + 1, None], own, -1)
        constants = np.add.reduceat(constants, levels)[own]
        found = np.where(constants == 0, 0, self._evaluate(sets, values, most)[1] + constants)
        return np.where(np.isnan(found), -np.inf, found).reshape(len(sets), -1)

    def _evaluate(self, sets: Ints, values: Floats, blocks: int) -> tuple[Floats, Floats]:
        """The values, and those of each subject in the first `blocks` blocks if there are any."""
        with np.errstate(all="ignore"):
            coefficients = self.natural.coefficients(sets, values)
        found, by_subject = np.empty(len(sets)), np.zeros((len(sets), blocks, WIDTH))
        for rows, count in self.integrator.by_rule(sets):
            answer = NOTHING._replace(by_subject=by_subject[rows]) if blocks else NOTHING
            found[rows] = self.integrator.run(
                sets[rows], coefficients[rows], count, answer, self.tolerance
            )
            if blocks:
                by_subject[rows] = answer.by_subject
        return found, by_subject


def predict_effects(
    integrator: Integrator, natural: Natural, coefficients: Floats
) -> tuple[Predicted]:
    """Each subject's posterior means and standard deviations, at the estimates."""
    problem, latent = integrator.problem, integrator.problem.shape.latent
    answer = NOTHING._replace(effects=np.zeros((len(integrator.frames), latent + 1, latent, WIDTH)))
    for sets, count in integrator.by_rule(np.arange(len(coefficients))):
        integrator.run(sets, coefficients[sets], count, answer)
    moments = np.moveaxis(answer.effects, -1, 1).reshape(-1, latent + 1, latent)
    moments = moments[problem.packing.seats]
    # Users see the location effects first.
    order = np.roll(np.arange(latent), -problem.shape.scale)
    to_user = natural.to_user(coefficients[:, : natural.leading])[:, order]
    to_user = np.repeat(to_user, problem.group.counts, axis=0)
    mean = (to_user * moments[:, -1:]).sum(axis=2)
    variance = (to_user @ moments[:, :-1] * to_user).sum(axis=2) - mean**2
    names = tuple(problem.effects[index] for index in order)
    return (Predicted(problem.group.name, names, mean, np.sqrt(variance.clip(0))),)
