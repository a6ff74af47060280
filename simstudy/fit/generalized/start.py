"""Where the optimiser starts."""

from collections.abc import Iterator

import numpy as np

from simstudy.fit.generalized.problem import Problem
from simstudy.model.design import Design
from simstudy.model.families.family import Family
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_products, block_sums, bounds_of

FIRST_SD, FIRST_SHAPE_ROOT, OTHER_SDS = 0.8, 0.5, (0.003, 0.1, 0.4, 1.5)
# By what factor a family's guess understates the spread between units, where it tells of that.
UNDERSTATED = {"binary": 1.0, "count": 1.3}


def first_points(design: Design, family: Family, problem: Problem, guess: Floats) -> Floats:
    """The coefficients are those nearest to the family's `guess` at the predictors."""
    rows, random = problem.rows, problem.random
    sums = block_products(guess, rows.columns, rows.bounds)
    coefficients = sums.reshape(len(design), problem.located) / np.diff(rows.bounds)[:, None]
    rest = [*FIRST_SD * random.effects.usual(), *[FIRST_SHAPE_ROOT] * rows.shaped]
    points = np.hstack([coefficients, np.tile(rest, (len(design), 1))])
    # A lone intercept of counts gains nothing by this.
    worthwhile = random.levels > (family.outcome == "count")
    if random.flat and family.outcome in UNDERSTATED and worthwhile:
        variances, least = _variances(design, (guess + rows.offset - problem.fixed(points))[0])
        if random.levels > 1:
            # The spread of inner units includes that of the units that hold them.
            variances[-1] -= random.nested() * variances[-2]
        points[:, random.span] = UNDERSTATED[family.outcome] * np.sqrt(np.fmax(variances, least)).T
    return points


def other_points(problem: Problem, sets: Ints, first: Floats) -> Iterator[Floats]:
    """Near the maxima that short steps reach from faint, small, moderate and large spreads."""
    for sd in OTHER_SDS if len(sets) else ():
        points = first.copy()
        points[:, problem.random.span] = sd * problem.random.effects.usual()
        points[sets] = problem.climb(sets, points[sets], 1, 1e-4, first_radius=0.03 + sd / 4).point
        yield points


def _variances(design: Design, residuals: Floats) -> Floats:
    """Of each random intercept, by the products of its units' residuals; and the least to start at.

    That is not 0 itself, where the gradient vanishes, but well within a standard error of it.
    """
    squares, rows = block_sums(residuals**2, design.bounds), np.diff(design.bounds)
    found = np.empty((2, len(design.random), len(design)))
    for index, term in enumerate(design.random):
        units = batch_codes(term.group, design.bounds)
        sums = np.stack([np.bincount(units, residuals), 1.0 * np.bincount(units)]) ** 2
        products, pairs = block_sums(sums, bounds_of(term.group.counts)).T - [squares, rows]
        found[:, index] = products / (pairs + 1), 0.2 * squares / rows / np.sqrt(pairs + rows)
    return found
