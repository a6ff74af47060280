"""First-order penalised and marginal quasi-likelihood.

Both fit a linear mixed model to a working outcome by ML, with the dispersion fixed at 1, and
repeat until nothing changes. PQL linearises the model about the predicted random effects, and
MQL about 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.fit.generalized.densities import WORKING
from simstudy.fit.generalized.problem import Problem
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.subsets import some_sets
from simstudy.model.design import Design
from simstudy.model.families.family import Family, Rows
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums

MOST_ROUNDS = 300
# The rounds end when no predictor moves by more than this.
SETTLED = 1e-7
# A larger move is cut short, as the linearisation does not hold so far.
LONGEST_MOVE, LEAST_DAMPING = 2.0, 0.05
# Beyond this a logit's weight is nothing, and its working outcome overflows.
FARTHEST = 100.0


@dataclass
class WorkingModel:
    design: Design
    family: Family
    prefixes: Sequence[str]
    shaped: bool
    penalised: bool

    def __post_init__(self) -> None:
        design = self.design
        self.columns, self.signs = self.family.predictors(design)
        self.offset = np.zeros(len(design.outcome)) if design.offset is None else design.offset
        self.set_of_row = block_of_row(design.bounds)
        self.random = RandomPart(
            design, self.prefixes, self.rows(np.zeros((len(self.signs), 1)) + self.offset)
        )

    def fixed(self, points: Floats) -> Floats:
        """The predictors without their random parts: (predictors, rows)."""
        coefficients = np.repeat(points.T[: self.columns.shape[1]], np.diff(self.design.bounds), 1)
        return (self.columns * coefficients).sum(axis=1) + self.offset

    def problem(self, eta: Floats, points: Floats) -> tuple[Problem, Floats]:
        """The working model about these predictors, and the points in its own terms."""
        problem, points = Problem(self.rows(eta), self.random), points.copy()
        points[:, : problem.located] = problem.working(slice(None), points[:, : problem.located])
        return problem, points

    def rows(self, eta: Floats) -> Rows:
        weight, residual, slopes = self.family.linearise(self.design, eta.clip(-FARTHEST, FARTHEST))
        bounds, centred, count = self.design.bounds * len(weight), eta - self.offset, weight.size
        if slopes is None:
            outcome, columns = (centred + residual)[0], self.columns[0]
            return Rows(
                WORKING, bounds, outcome, weight[0], np.zeros(count), columns, shaped=self.shaped
            )

        def combined(values: Floats) -> Floats:
            """From (predictors, k, rows) to (k, normal rows of each row in turn)."""
            sums: Any = sum(slopes[:, a, None] * values[a] for a in range(len(values)))
            return np.moveaxis(sums, 0, -1).reshape(-1, count)

        return Rows(
            WORKING,
            bounds,
            outcome=combined(centred[:, None])[0] + residual.T.ravel(),
            trials=weight.T.ravel(),
            offset=np.zeros(count),
            columns=combined(self.columns),
            source=np.arange(count) // len(weight),
            slopes=combined(self.signs[:, :, None]),
        )

    def shifts(self, problem: Problem, sets: Ints, points: Floats) -> Floats:
        """The predictors' random parts at the conditional modes."""
        random, modes = problem.random, problem.integral.modes(sets, points[sets])
        each = len(modes.cell_of_row) // len(self.set_of_row)
        factor = random.factor_at(points)[self.set_of_row]
        effects = (factor * modes.mode[modes.cell_of_row[::each], None]).sum(axis=-1)
        return (self.signs[:, random.targets, None] * (random.columns * effects.T)).sum(axis=1)


@dataclass
class Rounds:
    """Where the iteration stands. `points` hold the coefficients of the design's own columns."""

    eta: Floats
    last_move: Floats
    points: Floats
    # The share of each move that is made; it falls where the moves swing back and forth.
    damping: Floats
    settled: Bools


def iterate(model: WorkingModel, sets: Ints, start: Floats) -> tuple[Problem, Floats, Bools]:
    """The last working model, its points, and which sets have settled."""
    eta, count = model.fixed(start), len(start)
    state = Rounds(eta, np.zeros_like(eta), start.copy(), np.ones(count), np.zeros(count, np.bool_))
    _run(model, state, sets, MOST_ROUNDS)
    return *model.problem(state.eta, state.points), state.settled


def _run(model: WorkingModel, state: Rounds, sets: Ints, rounds: int) -> None:
    while rounds and 2 * len(sets) > len(state.points):
        sets, rounds = _round(model, state, sets), rounds - 1
    if rounds and len(sets):
        # Each round works on whole arrays, so the few that remain go on by themselves.
        rows = np.isin(model.set_of_row, sets)
        rest = Rounds(
            state.eta[:, rows],
            state.last_move[:, rows],
            state.points[sets],
            state.damping[sets],
            state.settled[sets],
        )
        _run(
            replace(model, design=some_sets(model.design, sets)),
            rest,
            np.arange(len(sets)),
            rounds,
        )
        state.eta[:, rows], state.points[sets] = rest.eta, rest.points
        state.settled[sets] = rest.settled


def _round(model: WorkingModel, state: Rounds, sets: Ints) -> Ints:
    """Fit the working model, move the predictors, and return the sets that go on."""
    problem, points = model.problem(state.eta, state.points)
    best, bounds = problem.climb(sets, points[sets], 1), model.design.bounds
    points[sets] = state.points[sets] = best.point
    state.points[sets, : problem.located] = problem.coefficients(points)[sets]
    move = model.fixed(state.points) - state.eta
    if model.penalised and problem.random.size:
        move += model.shifts(problem, sets, points)
    longest = np.maximum.reduceat(np.append(np.abs(move).max(axis=0), 0), bounds)[sets]
    products = np.stack([move * state.last_move, state.last_move**2]).sum(axis=1)
    along, before = block_sums(products, bounds)[sets].T
    secant = state.damping[sets] / (1 - np.minimum(along / np.maximum(before, 1e-300), 0.5))
    state.damping[sets], state.last_move = secant.clip(LEAST_DAMPING, 1), move
    share = np.zeros(len(points))
    share[sets] = np.minimum(state.damping[sets], LONGEST_MOVE / longest)
    share = share[model.set_of_row]
    state.eta = np.where(share > 0, state.eta + share * move, state.eta)
    state.settled[sets] = best.converged & (longest < SETTLED)
    return sets[best.converged & (longest >= SETTLED)]
