"""Kenward and Roger's (1997) covariance of the location coefficients, in its linear form.

Their adjustment is minus the second derivative of C = (X' V^-1 X)^-1 along straight lines in V,
summed over the covariance W of the variance parameters. So it takes a second difference along each
column of a root of W. As in pbkrtest, W comes from the expected information; with a residual
structure it comes from the observed one, as in SAS and mmrm.
"""

from functools import partial

import numpy as np

from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.estimates import Estimates
from simstudy.fit.linear_mixed.general import General
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.result import Sensitivity
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import slopes
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# In standard errors.
STEP = 5e-4


def adjust(problem: Problem, engine: Engine, sets: Ints, found: Estimates) -> Estimates:
    size, sensitivity = found.points.shape[1], found.sensitivity
    observed = problem.design.occasions is not None
    if observed:
        directions = slopes(partial(problem.entries, sets), found.points)
        root = semidefinite_factors(sensitivity.parameter_covariance)
    else:
        scoring = engine.scoring(sets, found.points)
        directions, root = scoring.directions, semidefinite_factors(inverses(scoring.information))
    lines = root[:, :size, :size].mT @ np.ascontiguousarray(directions.swapaxes(0, 1))
    # Only `General` follows a straight line along a scale predictor.
    walker = General(problem) if len(problem.scale) and not isinstance(engine, General) else engine
    behind, centre, ahead = _covariances(problem, walker, sets, found, STEP * lines)
    covariance, fixed = found.covariance.copy(), problem.n_fixed
    covariance[:, :fixed, :fixed] -= (ahead + behind - 2 * centre).sum(1) / STEP**2
    if not observed:
        derivatives = np.zeros_like(sensitivity.derivatives)
        derivatives[:, :size] = (ahead - behind) / (2 * STEP)
        if problem.profiled:
            derivatives += root[:, size, :, None, None] * sensitivity.covariance[:, None]
        identity = np.tile(np.eye(root.shape[1]), (len(sets), 1, 1))
        sensitivity = Sensitivity(sensitivity.covariance, derivatives, identity)
    return found._replace(covariance=covariance, sensitivity=sensitivity)


def _covariances(
    problem: Problem, engine: Engine, sets: Ints, found: Estimates, moves: Floats
) -> Floats:
    """C at one move back, at the estimate and at one move on: (3, sets, moves, p, p)."""
    centre = np.repeat(problem.entries(sets, found.points)[:, None], moves.shape[1], 1)
    problem.split(centre)[0][...] += problem.room_for(centre, moves)
    entries = centre[:, :, None] + moves[:, :, None] * np.array([[-1], [0], [1]])
    rows = entries.reshape(-1, entries.shape[-1])
    repeated = np.repeat(sets, 3 * moves.shape[1])
    if isinstance(engine, General):
        anchors = np.repeat(centre, 3, 1).reshape(rows.shape) if len(problem.scale) else None
        products = engine.evaluate(repeated, rows, anchors)[1]
    else:
        products = engine.evaluate(repeated, rows)[1]
    fixed = problem.n_fixed
    inverse = inverses(products[:, :-1, :-1]).reshape(*entries.shape[:3], fixed, fixed)
    back = lower_inverses(problem.basis[sets, :-1, :-1])
    back *= (problem.sd[sets] * np.exp(found.log_dispersion / 2))[:, None, None]
    return back[:, None].mT @ np.moveaxis(inverse, 2, 0) @ back[:, None]
