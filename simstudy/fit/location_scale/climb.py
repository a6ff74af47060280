"""Maximise the likelihood, with as many nodes and starts as each data set needs."""

from itertools import count
from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.likelihood import AGREEMENT, NEAR, NODES, SETTLED, Integrator
from simstudy.fit.location_scale.start import Guess, other_guesses, start_of
from simstudy.fit.location_scale.working import Working
from simstudy.fit.result import Ending
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.differences import from_values
from simstudy.numeric.optimizer import Derivatives, Optimum, maximize

# The last Newton step, under 0.005 standard errors, is taken without another pass.
TOLERANCE = 1e-5
# Where the likelihood is so flat that it is longer than this, a finer climb may follow.
LAST_STEP, FINEST = 7e-4, 1e-9


class Stage(NamedTuple):
    # A place in `Integrator.counts`.
    rule: int | Ints
    passes: int = 60
    tolerance: float = TOLERANCE
    largest_radius: float = 1e4
    # Whether location and scale effects stay uncorrelated, and whether differences are taken.
    untied: bool = False
    by_values: bool = False


APPROACH, RIVALS = Stage(0, 30, 0.02, 0.35), Stage(1, 16, 0.02, 0.35)
# Where a coarse rule fails, its own error is the usual cause, so it soon gives way.
FINISHES = Stage(1, 6), Stage(2, 10), Stage(3, 30), Stage(4, 20), Stage(5, 8)
# There may be several maxima with few subjects, or with few rows for each unit of a scale variance
# above 1: the second number holds where the effects' covariance is all but singular.
FEW_SUBJECTS, FEW_ROWS, FEW_ROWS_IF_SINGULAR = 20, 40, 150
# At a maximum, the subjects' mean of v^2 is 1. Once those that have all but lost their variance
# supply this much of it, after so many passes, a climb is running away: they only pull harder.
RUNAWAY, PATIENCE = 0.7, 7


class Climb(NamedTuple):
    integrator: Integrator
    working: Working
    guess: Guess

    def value(self, sets: Ints, points: Floats, tolerance: float = SETTLED) -> Floats:
        at = points, self.working.kernel_factors(sets, points)
        return self.integrator.values(sets, at, tolerance)[0]

    def to_the_top(self) -> tuple[Optimum, Ints]:
        """Also each fit's ending. The integrator is left with each fit's last rule."""
        rules, sets = self.integrator.rules, np.arange(len(self.guess.scale_sd))
        best = self._from(self.guess, sets, APPROACH)
        ending = self._finish(sets, best)
        sets = np.flatnonzero(self._may_have_rivals(sets, best.point, ending == Ending.CONVERGED))
        if self.working.pattern.scale and len(sets):
            own_rules, rival = rules[sets], self._rival(sets)
            bar = np.where(ending[sets] == Ending.CONVERGED, best.value[sets] + AGREEMENT, -np.inf)
            rival.value[rival.value < bar] = np.nan
            wins = (self._finish(sets, rival) == Ending.CONVERGED) & (rival.value > bar)
            best.put(sets[wins], rival, wins)
            ending[sets[wins]], rules[sets[~wins]] = Ending.CONVERGED, own_rules[~wins]
        sets = np.flatnonzero(best.is_flat(LAST_STEP) & (ending == Ending.CONVERGED))
        found = self._maximize(sets, best.point[sets], Stage(rules[sets], 20, FINEST))
        best.put(sets[found.converged], found, found.converged)
        return best, ending

    def _finish(self, sets: Ints, best: Optimum) -> Ints:
        """Climb on in place, under finer and finer rules, and give the endings."""
        ending = np.where(np.isnan(best.value), Ending.NOT_FINITE, Ending.ITERATION_LIMIT)
        # Too few nodes make the derivatives disagree with the values that they belong to.
        as_told = Stage(len(NODES)), Stage(len(NODES), by_values=True)
        for stage in as_told if self.integrator.nagq else FINISHES:
            rows = np.flatnonzero((ending != Ending.CONVERGED) & _has_hope(best))
            if not len(rows):
                break
            found = self._maximize(sets[rows], best.point[rows], stage)
            ending[rows] = np.where(found.converged, Ending.CONVERGED, Ending.ITERATION_LIMIT)
            if not self.integrator.nagq:
                agreed = self.integrator.agree(sets[rows], best.value[rows], found.value)
                ending[rows[found.converged & ~agreed]] = Ending.QUADRATURE
            best.put(rows, found)
        return ending

    def _may_have_rivals(self, sets: Ints, points: Floats, converged: Bools) -> Bools:
        problem = self.integrator.problem
        squares = self.working.kernel_factors(sets, points) ** 2
        variance, last = squares[:, 0, 0], squares[:, -1]
        few = np.where(last[:, -1] < 0.1 * last.sum(axis=1), FEW_ROWS_IF_SINGULAR, FEW_ROWS)
        uneven = (variance > 1) & (np.diff(problem.design.bounds) < few * variance)
        return (problem.group.counts < FEW_SUBJECTS) | (converged & uneven)

    def _rival(self, sets: Ints) -> Optimum:
        """The best from other starts. One is the maximum of the model without correlations."""
        guesses, tied = other_guesses(self.guess), self.working.pattern.ties > 0
        found = [self._from(guess, sets, RIVALS._replace(untied=tied)) for guess in guesses[:2]]
        if tied:
            found = [self._maximize(sets, self._highest(sets, found).point, RIVALS)]
            found += [self._from(guess, sets, RIVALS) for guess in guesses[2:]]
        return self._highest(sets, found)

    def _highest(self, sets: Ints, found: list[Optimum]) -> Optimum:
        """By a finer rule than they climbed under. A runaway is passed over."""
        self.integrator.rules[sets] = 3
        best = Optimum.blank(found[0].point)
        for rival in found:
            rival.value[:] = self.value(sets, rival.point, NEAR)
            rows = np.flatnonzero(_has_hope(rival) & ~(rival.value < best.value))
            best.put(rows, rival, rows)
        return best

    def _from(self, guess: Guess, sets: Ints, stage: Stage) -> Optimum:
        return self._maximize(sets, start_of(self.working, guess, sets), stage)

    def _maximize(self, sets: Ints, start: Floats, stage: Stage) -> Optimum:
        """A runaway is shown a flat top, which ends its climb unless it is a step down."""
        self.integrator.rules[sets], subjects = stage.rule, self.integrator.problem.group.counts
        passes, level = count(), -np.eye(self.working.size)
        ties = slice(-self.working.pattern.ties, None)

        def objective(sets: Ints, points: Floats) -> Derivatives:
            found, collapse = self.integrator.derivatives(self.working, sets, points)
            if stage.untied:
                found.gradient[:, ties], found.hessian[:, ties] = 0, level[ties]
            if next(passes) >= PATIENCE:
                lost = collapse > RUNAWAY * subjects[sets]
                found.gradient[lost], found.hessian[lost] = 0, level
            return found

        best = maximize(
            from_values(self.value, 1e-3) if stage.by_values else objective,
            start,
            sets,
            tolerance=stage.tolerance,
            noise=max(stage.tolerance / 2, AGREEMENT),
            first_radius=np.minimum(3 / np.sqrt(subjects[sets]), 0.35),
            largest_radius=stage.largest_radius,
            max_passes=stage.passes,
        )
        return best._replace(converged=best.converged & _has_hope(best)).stepped()


def _has_hope(found: Optimum) -> Bools:
    """Whether a climb is finite, and has not run away."""
    return np.isfinite(found.value) & found.gradient.any(axis=1)
