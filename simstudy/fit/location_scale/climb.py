"""Maximise the likelihood, with as many nodes and starts as each data set needs."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.likelihood import AGREEMENT, NODES, SETTLED, Integrator
from simstudy.fit.location_scale.start import Guess, other_guesses, with_effects
from simstudy.fit.location_scale.working import Working
from simstudy.fit.result import Ending
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.differences import from_values
from simstudy.numeric.lanes import WIDTH
from simstudy.numeric.optimizer import Derivatives, Objective, maximize

# The last Newton step, under 0.005 standard errors, is taken without another pass.
TOLERANCE = 1e-5


class Stage(NamedTuple):
    # Nodes a dimension.
    nodes: int
    passes: int = 60
    tolerance: float = TOLERANCE


APPROACH, RIVALS = Stage(NODES[0], 10, 1e-2), Stage(NODES[2], 20, 1e-3)
# Where a coarse rule fails, its own error is the usual cause, so it soon gives way.
FINISHES = tuple(map(Stage, NODES[1:], (6, 10, 30, 60, 60)))
# There may be several maxima with few subjects, or with few rows for each unit of a scale variance
# above 1: the second number holds where the effects' covariance is all but singular.
FEW_SUBJECTS, FEW_ROWS, FEW_ROWS_IF_SINGULAR = 20, 40, 150
# A log variance this far below the usual one is on its way to minus infinity.
COLLAPSED = -6.0


class Peaks(NamedTuple):
    """Where a climb ended, for some data sets. The log-likelihood lacks its constant."""

    points: Floats
    loglik: Floats
    hessian: Floats
    ending: Ints
    nodes: Ints

    def take(self, rows: Ints | Bools) -> "Peaks":
        return Peaks._make(values[rows] for values in self)

    def put(self, rows: Ints, found: "Peaks") -> None:
        for kept, new in zip(self, found, strict=True):
            kept[rows] = new


@dataclass(frozen=True)
class Climb:
    integrator: Integrator
    working: Working

    def differentiate(self, nodes: int, sets: Ints, points: Floats) -> Derivatives:
        coefficients = self.working.coefficients(sets, points)
        found = self.integrator.derivatives(sets, coefficients, nodes)
        return self.working.chain(sets, points, *found)

    def value(self, nodes: int, sets: Ints, points: Floats) -> Floats:
        coefficients = self.working.coefficients(sets, points)
        return self.integrator.run(sets, coefficients, nodes, tolerance=SETTLED)

    def to_the_top(self, sets: Ints, start: Floats, guess: Guess) -> Peaks:
        """`start` and `guess` have a row for every data set of the batch."""
        own = with_effects(self.working, start, guess, sets)
        if not self.working.pattern.scale:
            return self._maximize(sets, own, Stage(1))
        best = self._finish(sets, self._maximize(sets, own, APPROACH))
        rows = np.flatnonzero(self._may_have_rivals(sets, best))
        for other in other_guesses(guess) if len(rows) else ():
            own = with_effects(self.working, start, other, sets[rows])
            rival = self._maximize(sets[rows], own, RIVALS)
            higher = _is_higher(rival, best.take(rows))
            if higher.any():
                rival = self._finish(sets[rows[higher]], rival.take(higher))
                wins = _is_higher(rival, best.take(rows[higher]))
                wins &= rival.ending == Ending.CONVERGED
                best.put(rows[higher][wins], rival.take(wins))
        return best

    def _finish(self, sets: Ints, peaks: Peaks) -> Peaks:
        """Climb on, under finer and finer rules."""
        if self.integrator.nagq:
            return self._finish_as_told(sets, peaks.points, Stage(self.integrator.nagq))
        rows = np.arange(len(sets))
        for stage in FINISHES:
            found = self._maximize(sets[rows], peaks.points[rows], stage)
            converged = found.ending == Ending.CONVERGED
            agreed = self.integrator.agree(sets[rows], peaks.loglik[rows], found.loglik)
            found.ending[converged & ~agreed] = Ending.QUADRATURE
            found.ending[~converged & np.isfinite(peaks.loglik[rows])] = Ending.ITERATION_LIMIT
            peaks.put(rows, found)
            done = (converged & agreed) | np.isnan(found.loglik)
            if stage != FINISHES[0] and not converged.all():
                done |= ~converged & self._runs_away(sets[rows], found.points)
            if done.all():
                break
            rows = rows[~done]
        return peaks

    def _finish_as_told(self, sets: Ints, start: Floats, stage: Stage) -> Peaks:
        peaks = self._maximize(sets, start, stage)
        # Too few nodes make the derivatives disagree with the values that they belong to.
        stuck = np.flatnonzero(peaks.ending != Ending.CONVERGED)
        objective = from_values(partial(self.value, stage.nodes), 1e-3)
        peaks.put(stuck, self._maximize(sets[stuck], peaks.points[stuck], stage, objective))
        return peaks

    def _maximize(
        self, sets: Ints, start: Floats, stage: Stage, objective: Objective | None = None
    ) -> Peaks:
        """A converged climb ends at the point and value that its last step promises."""
        optimum = maximize(
            objective or partial(self.differentiate, stage.nodes),
            start,
            sets,
            tolerance=stage.tolerance,
            noise=AGREEMENT if self.working.pattern.scale else 0.0,
            first_radius=np.minimum(3 / np.sqrt(self.integrator.problem.group.counts[sets]), 0.5),
            max_passes=stage.passes,
        )
        step = optimum.step * optimum.converged[:, None]
        failure = np.where(np.isnan(optimum.value), Ending.NOT_FINITE, Ending.ITERATION_LIMIT)
        return Peaks(
            optimum.point + step,
            optimum.value + (step * optimum.gradient).sum(axis=1) / 2,
            optimum.hessian,
            np.where(optimum.converged, Ending.CONVERGED, failure),
            np.full(len(sets), stage.nodes),
        )

    def _may_have_rivals(self, sets: Ints, peaks: Peaks) -> Bools:
        problem = self.integrator.problem
        factor = self.working.coefficients(sets, peaks.points)[:, self.working.leading :]
        variance, last = factor[:, 0] ** 2, factor[:, -problem.shape.latent :] ** 2
        few = np.where(last[:, -1] < 0.1 * last.sum(axis=1), FEW_ROWS_IF_SINGULAR, FEW_ROWS)
        uneven = (variance > 1) & (np.diff(problem.design.bounds)[sets] < few * variance)
        converged = peaks.ending == Ending.CONVERGED
        return (problem.group.counts[sets] < FEW_SUBJECTS) | (converged & uneven)

    def _runs_away(self, sets: Ints, points: Floats) -> Bools:
        """Whether a subject whose rows beta can fit exactly has all but lost its variance.

        The likelihood has no upper bound in that direction.
        """
        problem = self.integrator.problem
        blocks, sizes = problem.packing.blocks, problem.packing.sizes.reshape(-1, WIDTH)
        spread = np.zeros(len(problem.design))
        spread[sets] = self.working.coefficients(sets, points)[:, self.working.leading]
        effects = np.repeat(spread, np.diff(blocks))[:, None] * self.integrator.frames[:, -1, 0]
        collapsed = (effects < COLLAPSED) & (sizes <= problem.subjects.columns.tau)
        return block_sums(collapsed.sum(axis=1), blocks)[sets] > 0


def _is_higher(rival: Peaks, best: Peaks) -> Bools:
    return (best.ending != Ending.CONVERGED) | (rival.loglik > best.loglik + AGREEMENT)
