"""Kenward and Roger's (1997) covariance of the location coefficients, in its linear form.

Their adjustment is minus the second derivative of C = (X' V^-1 X)^-1 along straight lines in V,
summed over the covariance W of the variance parameters. So it takes a second difference along each
column of a root of W. As in pbkrtest, W comes from the expected information; with a residual
structure it comes from the observed one, as in SAS and mmrm.
"""

from functools import partial

import numpy as np

from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.general.engine import General
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.result import Sensitivity
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# In standard errors. It grows as the effects dwarf the residuals, to outgrow the rounding.
STEP, LARGEST_STEP, USUAL_RATIO = 5e-4, 0.05, 20.0


def adjust(
    problem: Problem, engine: Engine, sets: Ints, points: Floats, unit: Floats, plain: Sensitivity
) -> tuple[Floats, Sensitivity]:
    """The adjusted C, and the sensitivity for its df. `unit` is the user's variance for 1 in V."""
    size, observed = points.shape[1], problem.design.occasions is not None
    if observed:
        directions, weights = slopes(partial(problem.entries, sets), points), plain[-1]
    else:
        directions, _, information = engine.scoring(sets, points)
        weights = inverses(information)
    root = semidefinite_factors(weights)
    lines = root[:, :size, :size].mT @ np.ascontiguousarray(directions.swapaxes(0, 1))
    step = np.clip(STEP * problem.ratios(points) / USUAL_RATIO, STEP, LARGEST_STEP)[:, None, None]
    found = _covariances(problem, engine, sets, points, step * lines)
    behind, centre, ahead = found * unit[:, None, None, None]
    adjusted = plain.covariance - (ahead + behind - 2 * centre).sum(1) / step**2
    if observed:
        return adjusted, plain
    # By the parameters whose covariance is I. The last row of the root is the log dispersion's.
    derivatives = root[:, -1, :, None, None] * plain.covariance[:, None] * problem.profiled
    derivatives[:, :size] += (ahead - behind) / (2 * step[..., None])
    return adjusted, Sensitivity(plain.covariance, derivatives, 0 * root + np.eye(root.shape[1]))


def _covariances(
    problem: Problem, engine: Engine, sets: Ints, points: Floats, moves: Floats
) -> Floats:
    """(X' V^-1 X)^-1 at one move back, at the points and at one move on: (3, sets, moves, p, p)."""
    centre = np.repeat(problem.entries(sets, points)[:, None], moves.shape[1], 1)
    problem.split(centre)[0][...] += problem.room_for(centre, moves)
    entries = centre[:, :, None] + moves[:, :, None] * np.array([[-1], [0], [1]])
    repeated, rows = sets.repeat(3 * moves.shape[1]), entries.reshape(-1, entries.shape[-1])
    if len(problem.scale):
        # Only `General` follows a straight line along a scale predictor.
        anchors = centre.repeat(3, 1).reshape(rows.shape)
        products = General(problem).evaluate(repeated, rows, anchors)[1]
    else:
        products = engine.evaluate(repeated, rows)[1]
    back = lower_inverses(problem.basis[sets, :-1, :-1])[:, None]
    inverse = inverses(products[:, :-1, :-1]).reshape(*entries.shape[:3], *back.shape[2:])
    return back.mT @ np.moveaxis(inverse, 2, 0) @ back
