"""First-order penalised and marginal quasi-likelihood.

Both fit a linear mixed model to a working outcome by ML, with the dispersion fixed at 1, and
repeat until nothing changes. PQL linearises the model about the predicted random effects, and
MQL about 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.fit.generalized.problem import Problem
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.subsets import some_sets
from simstudy.model.design import Design
from simstudy.model.families.family import Family, Rows, one_predictor
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, splat

MOST_ROUNDS = 300
# The rounds end when no predictor moves by more than this.
SETTLED = 1e-7
# A larger move is cut short, as the linearisation does not hold so far.
LONGEST_MOVE, LEAST_DAMPING = 2.0, 0.05
# Beyond this a logit's weight is nothing, and its working outcome overflows.
FARTHEST = 100.0


@one_predictor
def working(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> tuple:
    """The working model's normal outcome, with variance 1 / n + shape."""
    weight = n / (1.0 + n * shape)
    return (-0.5 * weight * (y - eta) * (y - eta), splat(1.0)), weight * (y - eta), weight, 0.0, 0.0


@inline
def working_normaliser(y: Lanes, n: Lanes, shape: Lanes) -> Lanes:
    return -0.5 * log(1.0 + n * shape)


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
        rows = self.rows(np.zeros((len(self.signs), 1)) + self.offset)
        self.random = RandomPart(design, self.prefixes, rows)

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

        def combined(values: Floats) -> Floats:
            """From (predictors, k, rows) to (k, normal rows of each row in turn)."""
            if slopes is None:
                return values[0]
            sums: Any = sum(slopes[:, a, None] * values[a] for a in range(len(values)))
            return np.moveaxis(sums, 0, -1).reshape(-1, count)

        outcome, zeros = combined(centred[:, None])[0] + residual.T.ravel(), np.zeros(count)
        rows = Rows(
            working, bounds, outcome, weight.T.ravel(), combined(self.columns), zeros, zeros[None]
        )
        if slopes is None:
            return replace(rows, normaliser=working_normaliser if self.shaped else None)
        source = np.arange(count) // len(weight)
        return replace(rows, source=source, slopes=combined(self.signs[:, :, None]))

    def refit(self, eta: Floats, points: Floats, sets: Ints) -> tuple[Floats, Floats, Bools]:
        """The working model's estimates for these sets, its predictors, and which converged."""
        problem, points = self.problem(eta, points)
        best, random = problem.climb(sets, points[sets], 1), problem.random
        points[sets] = best.point
        found = np.hstack([problem.coefficients(points), points[:, problem.located :]])
        eta = self.fixed(found)
        if self.penalised and random.size:
            cells, modes, _ = problem.integral().modes(sets, best.point)
            mode = modes[cells[:: len(cells) // len(self.set_of_row)]]
            effects = (random.factor_at(points)[self.set_of_row] * mode[:, None]).sum(axis=-1)
            eta += (self.signs[:, random.targets, None] * (random.columns * effects.T)).sum(axis=1)
        return found[sets], eta, best.converged


def iterate(model: WorkingModel, sets: Ints, start: Floats) -> tuple[Problem, Floats, Bools]:
    """The last working model, its points, and which sets have settled.

    `start` holds the coefficients of the design's own columns.
    """
    eta, points, settled = model.fixed(start), start.copy(), np.zeros(len(start), np.bool_)
    # The share of each move that is made; it falls where the moves swing back and forth.
    damping, last_move = np.ones(len(start)), np.zeros_like(eta)
    part, held, rows = model, np.arange(len(start)), np.arange(eta.shape[1])
    for _ in range(MOST_ROUNDS):
        if not len(sets):
            break
        if 2 * len(sets) <= len(held):
            # Each round works on whole arrays, so the few that remain go on by themselves.
            held, rows = sets, np.flatnonzero(np.isin(model.set_of_row, sets))
            part = replace(model, design=some_sets(model.design, sets))
        own, bounds, now = np.searchsorted(held, sets), part.design.bounds, eta.take(rows, 1)
        points[sets], wanted, converged = part.refit(now, points[held], own)
        move, last, share = wanted - now, last_move.take(rows, 1), np.zeros(len(held))
        longest = np.maximum.reduceat(np.append(np.abs(move).max(axis=0), 0), bounds)[own]
        along, before = block_sums(np.stack([move * last, last**2]).sum(axis=1), bounds)[own].T
        secant = damping[sets] / (1 - np.minimum(along / np.maximum(before, 1e-300), 0.5))
        damping[sets], last_move[:, rows] = secant.clip(LEAST_DAMPING, 1), move
        share[own] = np.minimum(damping[sets], LONGEST_MOVE / longest)
        share = share[part.set_of_row]
        eta[:, rows] = np.where(share > 0, now + share * move, now)
        settled[sets] = converged & (longest < SETTLED)
        sets = sets[converged & (longest >= SETTLED)]
    return *model.problem(eta, points), settled
