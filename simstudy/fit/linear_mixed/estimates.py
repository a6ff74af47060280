"""Estimates, their covariance and the log-likelihood in the user's units, from an optimum."""

import numpy as np

from simstudy.fit.linear_mixed import kenward_roger
from simstudy.fit.linear_mixed.engine import Engine, Scoring
from simstudy.fit.linear_mixed.location import solve_location
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.random_effects import exact_limits, snap
from simstudy.fit.result import Ending, Fits, Sensitivity
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import COMPLEX_STEP, delta_method
from simstudy.numeric.linalg import inverses
from simstudy.numeric.optimizer import Optimum

# Keeps the Hessian invertible where a zero variance leaves its correlation without meaning.
RIDGE, HELD = 1e-8, 1e30
# A delta-method variance below this share of the information's means that a parameter is pinned.
PINNED = 1e-8


def read_estimates(problem: Problem, engine: Engine, sets: Ints, optimum: Optimum) -> Fits:
    """Sensitivity is to the working parameters, then the log dispersion less its profiled value."""
    points, boundary = snap(optimum.point, optimum.hessian, problem.kinds)
    location, covariances, dispersions = solve_location(problem, sets, engine.products(sets))
    own, log_dispersion = _parameter_covariance(problem, sets, points, optimum), dispersions[:, -1]
    # A complex step along each of those. The last keeps the values exact where they are on an edge.
    count, fixed = own.shape[1], problem.n_fixed
    moves = 1j * COMPLEX_STEP * np.eye(points.shape[1] + 1)[:, None]
    shifts = (dispersions[:, :-1] * moves[..., :-1]).sum(-1) + moves[..., -1]
    entries = problem.entries(sets, points + moves[..., :-1])
    moved = problem.values(sets, entries, log_dispersion + shifts)
    values, spread = moved[-1].real, delta_method(moved[:count].imag / COMPLEX_STEP, own)
    if len(at := np.flatnonzero(boundary)):
        scoring = engine.scoring(sets[at], optimum.point[at])
        free = _free_variances(problem, sets[at], scoring, entries[-1, at], log_dispersion[at])
        values[at], spread[at] = _on_boundary(problem, values[at], spread[at], free)
    sensitivity = Sensitivity(covariances[:, -1], covariances[:, :count], own)
    estimate = np.concatenate([location, values], 1)
    covariance = np.zeros((*estimate.shape, estimate.shape[1]))
    covariance[:, :fixed, :fixed], covariance[:, fixed:, fixed:] = covariances[:, -1], spread
    if problem.spec.df == "kenward_roger":
        given = sets, points, problem.sd[sets] ** 2 * np.exp(log_dispersion), sensitivity
        covariance[:, :fixed, :fixed], sensitivity = kenward_roger.adjust(problem, engine, *given)
    ending = np.where(boundary, Ending.BOUNDARY, Ending.CONVERGED)
    ending[np.isnan(own[:, 0, 0])] = Ending.NOT_IDENTIFIED
    ending[~optimum.converged] = Ending.ITERATION_LIMIT
    loglik = optimum.value - _constant(problem, sets) / 2
    parameters = problem.design.parameters
    return Fits(parameters, estimate, covariance, loglik, ending, sensitivity=sensitivity)


def _parameter_covariance(problem: Problem, sets: Ints, points: Floats, optimum: Optimum) -> Floats:
    """A spread of 0 is held there. The Hessian, from just off it, would tie it to the others."""
    held = problem.has("s") & (points == 0)
    ridge, size = RIDGE / (1 + (points * ~problem.has("a")) ** 2) ** 2, points.shape[1]
    covariance = np.zeros((len(sets), size + problem.profiled, size + problem.profiled))
    covariance[:, -1, -1] = 2 / problem.residual_df[sets]
    covariance[:, :size, :size] = inverses(
        np.where(held, HELD, ridge)[:, None] * np.eye(size) - optimum.hessian
    )
    return covariance


def _free_variances(
    problem: Problem, sets: Ints, scoring: Scoring, entries: Floats, log_dispersion: Floats
) -> Floats:
    """The values' variances by the expected information, as if there were no boundary."""
    size = len(scoring.directions)
    moved = np.repeat(entries[None], size + problem.profiled, 0)
    moved.imag[:size] = COMPLEX_STEP * scoring.directions
    shifts = 1j * COMPLEX_STEP * (np.arange(len(moved)) == size)[:, None]
    values = problem.values(sets, moved, log_dispersion + shifts)
    return delta_method(values.imag / COMPLEX_STEP, inverses(scoring.information)).diagonal(0, 1, 2)


def _on_boundary(
    problem: Problem, values: Floats, covariance: Floats, free: Floats
) -> tuple[Floats, Floats]:
    """The delta method gives a parameter on its edge no error, so it takes its free variance."""
    pinned = ~(covariance.diagonal(0, 1, 2) > PINNED * np.fmax(free, 0)) | np.isnan(values)
    covariance = np.where(pinned[:, None] | pinned[:, :, None], 0.0, covariance)
    rows, columns = np.nonzero(pinned)
    covariance[rows, columns, columns] = np.where(np.isnan(values), np.nan, free)[rows, columns]
    kinds = [parameter.kind for parameter in problem.design.parameters[problem.n_fixed :]]
    correlation = np.array([kind == Kind.CORRELATION for kind in kinds])
    return np.where(correlation, exact_limits(values), values), covariance


def _constant(problem: Problem, sets: Ints) -> Floats:
    """What the engines leave out of the deviance."""
    df, logs = problem.residual_df[sets], np.log(problem.pivots[sets])
    constant = df * (np.log(2 * np.pi) + 2 * logs[:, -1]) - problem.log_weights[sets]
    if problem.profiled:
        constant += df * (1 - np.log(df))
    return constant + 2 * logs[:, :-1].sum(1) if problem.restricted else constant
