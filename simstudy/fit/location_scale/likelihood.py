"""The likelihood of a standardised batch, with each data set under its own quadrature rule."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.arrays import Parameters
from simstudy.fit.location_scale.information import work_for
from simstudy.fit.location_scale.kernels import Answer, Quadrature, evaluate
from simstudy.fit.location_scale.natural import Natural
from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.result import Predicted
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.quadrature import gauss_hermite

# How far a subject's nodes may still move, in its posterior standard deviations. Any place gives
# a valid rule, but differences of the likelihood need one that is smooth in the parameters.
ROUGH, NEAR, SETTLED = 0.6, 0.25, 1e-7
# Nodes a dimension, from coarse to fine, and how closely two rules' log-likelihoods must agree.
NODES, AGREEMENT = (7, 11, 19, 33, 61, 121), 2e-3
NOTHING = Answer(*(np.empty((0,) * axes) for axes in (1, 3, 3, 4)))


class Integrator:
    """It remembers where each subject's nodes last stood, and which rule each data set has."""

    def __init__(self, problem: Problem, nagq: int | None) -> None:
        shape, subjects, scale = problem.shape, problem.subjects, problem.shape.scale
        self.problem, self.nagq = problem, nagq
        # `rules` holds places in `counts`.
        self.counts = np.array([*NODES, nagq] if nagq else NODES)
        self.rules = np.zeros(len(problem.design), np.int64)
        frames = aligned_zeros(subjects.blocks[-1], scale + 1, scale, WIDTH)
        frames[:, range(scale), range(scale)] = 1
        rules = [gauss_hermite(count, scale) for count in self.counts.tolist()]
        sizes, depth = self.counts**scale, np.diff(subjects.levels).max(initial=0)
        posterior = aligned_zeros(3, sizes.max(), WIDTH)
        posterior[:] = 1
        self.work = work_for(shape, subjects.columns, depth)
        self.quadrature = Quadrature(
            bounds_of(sizes),
            np.vstack([np.c_[rule.nodes, rule.log_adaptive] for rule in rules]),
            self.rules,
            frames,
            np.zeros(len(self.rules)),
            posterior,
            aligned_zeros(sizes.max(), scale, WIDTH),
            aligned_zeros(depth, shape.width + 1 + scale, WIDTH),
        )

    def run(
        self, sets: Ints, at: Parameters, answer: Answer = NOTHING, tolerance: float = NEAR
    ) -> Floats:
        """Fill what `answer` asks for, and return the log-likelihoods."""
        problem, answer = self.problem, answer._replace(value=np.empty(len(sets)))
        request = sets, at, tolerance
        evaluate(problem.shape, problem.subjects, self.quadrature, self.work, request, answer)
        return answer.value

    def derivatives(self, sets: Ints, at: Parameters) -> tuple[Floats, Floats]:
        """The values and `Answer.derivatives`. The nodes stay where this pass leaves them."""
        found = np.empty((len(sets), *self.work.totals.shape[:2]))
        return self.run(sets, at, NOTHING._replace(derivatives=found)), found

    def agree(self, sets: Ints, coarse: Floats, fine: Floats) -> Bools:
        """Whether the finer of two rules will do: the other's error is several times its own."""
        subjects = self.problem.group.counts[sets]
        return np.abs(fine - coarse) < AGREEMENT * np.sqrt(np.maximum(subjects / 25, 1))


class NaturalLikelihood(NamedTuple):
    """The `Likelihood` of `fit.result`."""

    integrator: Integrator
    natural: Natural
    tolerance: float = SETTLED

    def rough(self, near: Floats | None) -> "NaturalLikelihood":
        """As accurate and twice as quick, but not smooth enough to take differences of."""
        integrator = self.integrator
        if near is not None and not integrator.nagq:
            # Place the nodes, and choose their number, for points near these.
            sets, coarse = np.flatnonzero(np.isfinite(near).all(axis=1)), np.full(1, np.nan)
            for rule in range(len(NODES)):
                integrator.rules[sets] = rule
                fine = integrator.derivatives(sets, self.natural.parameters(sets, near[sets]))[0]
                unsure = ~integrator.agree(sets, coarse, fine) & np.isfinite(fine)
                sets, coarse = sets[unsure], fine[unsure]
        return self._replace(tolerance=ROUGH)

    def __call__(self, sets: Ints, values: Floats, answer: Answer = NOTHING) -> Floats:
        at = self.natural.parameters(sets, values)
        return np.fmax(self.integrator.run(sets, at, answer, self.tolerance), -np.inf)

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        most = np.diff(self.integrator.problem.subjects.blocks)[sets].max()
        found = np.zeros((len(sets), most, WIDTH))
        self(sets, values, NOTHING._replace(by_subject=found))
        return np.fmax(found, -np.inf).reshape(len(sets), -1)

    def predict_effects(self, points: Floats) -> tuple[Predicted]:
        """Each subject's posterior means and standard deviations, at each data set's estimates."""
        problem, latent = self.integrator.problem, self.integrator.problem.shape.latent
        moments = np.zeros((problem.subjects.blocks[-1], latent + 1, latent, WIDTH))
        sets = np.arange(len(points))
        at = self.natural.working.parameters(sets, points)
        self.integrator.run(sets, at, NOTHING._replace(effects=moments))
        moments = np.moveaxis(moments, -1, 1).reshape(-1, latent + 1, latent)[problem.packing.seats]
        # Users see the location effects first.
        order = np.roll(np.arange(latent), -problem.shape.scale)
        to_user = np.repeat(self.natural.to_user(points), problem.group.counts, axis=0)
        mean = (to_user * moments[:, -1:]).sum(axis=2)[:, order]
        variance = (to_user @ moments[:, :-1] * to_user).sum(axis=2)[:, order] - mean**2
        names = tuple(problem.effects[index] for index in order)
        return (Predicted(problem.group.name, names, mean, np.sqrt(variance.clip(0))),)
