"""The likelihood of a standardised batch, with each data set under its own quadrature rule."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale import kernels
from simstudy.fit.location_scale.natural import Natural
from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.working import Working
from simstudy.fit.result import Predicted
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.quadrature import gauss_hermite
from simstudy.numeric.traced import traced

# How far a subject's nodes may still move, in its posterior standard deviations. Any place gives
# a valid rule, but differences of the likelihood need one that is smooth in the parameters.
ROUGH, NEAR, SETTLED = 0.6, 0.25, 1e-7
# Nodes a dimension, from coarse to fine, and how closely two rules' log-likelihoods must agree.
NODES, AGREEMENT = (7, 11, 19, 33, 61, 121), 2e-3


class Integrator:
    """It remembers where each subject's nodes last stood, and which rule each data set has."""

    def __init__(self, problem: Problem, nagq: int | None) -> None:
        self.problem, self.nagq, scale = problem, nagq, problem.shape.scale
        # `rules` holds places in `counts`.
        self.counts = np.array([*NODES, nagq] if nagq else NODES)
        self.rules = np.zeros(len(problem.design), np.int64)
        self._frames = aligned_zeros(problem.subjects.blocks[-1], scale + 1, scale, WIDTH)
        self._frames[:, range(scale), range(scale)] = 1
        rules = [gauss_hermite(count, scale) for count in self.counts.tolist()]
        self._points = np.vstack([np.c_[rule.nodes, rule.log_adaptive] for rule in rules])
        self._sizes = self.counts**scale
        self._bounds = bounds_of(self._sizes)

    def request(self, sets: Ints, coefficients: Floats, tolerance: float = NEAR) -> kernels.Request:
        rules = self._points, self._bounds, self.rules, self._sizes[self.rules[sets]].max(initial=0)
        subjects = self.problem.subjects
        return kernels.Request(subjects, sets, coefficients, *rules, self._frames, tolerance)

    def values(
        self,
        sets: Ints,
        at: tuple[Floats, Floats],
        tolerance: float = NEAR,
        move: bool = False,
        blocks: int = 0,
    ) -> tuple[Floats, Floats]:
        """At coefficients and factors; and each subject's, if they are in so many `blocks`."""
        found = np.empty(len(sets)), np.zeros((len(sets), blocks, WIDTH))
        request = self.request(sets, at[0], tolerance)
        traced(kernels.values, self.problem.shape)(request, at[1], int(move), *found)
        return found

    def derivatives(
        self, working: Working, sets: Ints, points: Floats
    ) -> tuple[Derivatives, Floats]:
        """See `kernels.derivatives`. The nodes stay where this pass leaves them."""
        (count, size), lost = points.shape, np.empty(len(sets))
        found = Derivatives(np.empty(count), np.empty((count, size)), np.empty((count, size, size)))
        kernel = traced(kernels.derivatives, self.problem.shape, working.pattern)
        kernel(self.request(sets, points), working.swapped, found, lost)
        return found, lost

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
                fine = integrator.values(
                    sets, self.natural.parameters(sets, near[sets]), move=True
                )[0]
                unsure = ~integrator.agree(sets, coarse, fine) & np.isfinite(fine)
                sets, coarse = sets[unsure], fine[unsure]
        return self._replace(tolerance=ROUGH)

    def __call__(self, sets: Ints, values: Floats) -> Floats:
        at = self.natural.parameters(sets, values)
        return np.fmax(self.integrator.values(sets, at, self.tolerance)[0], -np.inf)

    def by_unit(self, sets: Ints, values: Floats) -> Floats:
        most = np.diff(self.integrator.problem.subjects.blocks)[sets].max()
        at = self.natural.parameters(sets, values)
        found = self.integrator.values(sets, at, self.tolerance, blocks=most)[1]
        return np.fmax(found, -np.inf).reshape(len(sets), -1)

    def predict_effects(self, points: Floats) -> tuple[Predicted]:
        """Each subject's posterior means and standard deviations, at each data set's estimates."""
        problem, latent = self.integrator.problem, self.integrator.problem.shape.latent
        moments = np.zeros((problem.subjects.blocks[-1], latent + 1, latent, WIDTH))
        sets = np.arange(len(points))
        factors = self.natural.working.kernel_factors(sets, points)
        kernel = traced(kernels.effect_moments, problem.shape)
        kernel(self.integrator.request(sets, points), factors, moments)
        moments = np.moveaxis(moments, -1, 1).reshape(-1, latent + 1, latent)[problem.packing.seats]
        # Users see the location effects first.
        order = np.roll(np.arange(latent), -problem.shape.scale)
        to_user = np.repeat(self.natural.to_user(points), problem.group.counts, axis=0)
        mean = (to_user * moments[:, -1:]).sum(axis=2)[:, order]
        variance = (to_user @ moments[:, :-1] * to_user).sum(axis=2)[:, order] - mean**2
        names = tuple(problem.effects[index] for index in order)
        return (Predicted(problem.group.name, names, mean, np.sqrt(variance.clip(0))),)
