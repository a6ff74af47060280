"""Where the optimiser starts."""

import numpy as np

from simstudy.fit.generalized.problem import Problem
from simstudy.model.design import Design
from simstudy.model.families.family import Family
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_products, block_sums, bounds_of

FIRST_SD, FIRST_SHAPE_ROOT = 0.8, 0.5


def first_points(design: Design, family: Family, problem: Problem, guess: Floats) -> Floats:
    """The coefficients are those nearest to the family's `guess` at the predictors."""
    rows, random = problem.rows, problem.random
    sums = block_products(guess, rows.columns, rows.bounds)
    coefficients = sums.reshape(len(design), problem.located) / np.diff(rows.bounds)[:, None]
    rest = [*FIRST_SD * random.effects.usual(), *[FIRST_SHAPE_ROOT] * rows.shaped]
    points = np.hstack([coefficients, np.tile(rest, (len(design), 1))])
    if random.flat and random.levels > 1 and not (family.has_thresholds or family.by_category):
        points[:, random.span] = _spreads(design, family, problem, points)
    return points


def _spreads(design: Design, family: Family, problem: Problem, points: Floats) -> Floats:
    """Standard deviations of several random intercepts, from the spread of their units' scores."""
    (weight,), (residual,), _ = family.linearise(design, problem.fixed(points))
    # Rough predictors miss the mean of a count by a factor.
    missed = block_sums(weight * residual, design.bounds) / block_sums(weight, design.bounds)
    missed = np.repeat(missed, np.diff(design.bounds))
    score, weight = weight * (residual - missed), weight * (1 + missed)
    variances, least = [], []
    for term in design.random:
        units = batch_codes(term.group, design.bounds)
        scores, weights = np.bincount(units, score), np.bincount(units, weight)
        sums = np.stack([scores**2 - weights, weights**2])
        excess, information = block_sums(sums, bounds_of(term.group.counts)).T
        variances.append(np.log1p(np.maximum(excess / information, 0)))
        # Not at 0 itself, where the gradient vanishes, but well within a standard error of it.
        least.append(0.2 / np.sqrt(information))
    # The spread of inner units includes that of the units that hold them.
    variances[-1] -= problem.random.nested() * variances[-2]
    # A logit's scores understate the spread.
    return (1.0 if family.outcome == "count" else 1.45) * np.sqrt(np.maximum(variances, least)).T
