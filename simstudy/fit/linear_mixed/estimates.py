"""Estimates, their covariance and the log-likelihood in the user's units, from an optimum."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.engine import Engine, Scoring
from simstudy.fit.linear_mixed.location import Location, solve_location
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.random_effects import exact_limits, snap
from simstudy.fit.result import Ending, Sensitivity
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.complex_step import COMPLEX_STEP
from simstudy.numeric.linalg import inverses
from simstudy.numeric.optimizer import Optimum

# Keeps the Hessian invertible where a zero variance leaves its correlation without meaning.
RIDGE = 1e-8
# A delta-method variance below this share of the information's means that a parameter is pinned.
PINNED = 1e-8


class Estimates(NamedTuple):
    estimate: Floats
    covariance: Floats
    loglik: Floats
    ending: Ints
    sensitivity: Sensitivity
    points: Floats
    log_dispersion: Floats


def read_estimates(problem: Problem, engine: Engine, sets: Ints, optimum: Optimum) -> Estimates:
    points, boundary = snap(optimum.point, optimum.hessian, problem.kinds)
    location = solve_location(
        engine.products(sets), problem.basis[sets], problem.dispersion_df[sets]
    )
    sensitivity = _sensitivity(problem, sets, optimum, location)
    # A complex step along each working parameter, then the log dispersion, and then none.
    count, size = sensitivity.derivatives.shape[1], points.shape[1]
    moves = 1j * COMPLEX_STEP * np.eye(count + 1, size + 1)[:, None]
    moves[count] = 0
    shifts = (location.log_dispersion[:, :-1] * moves[..., :-1]).sum(-1) + moves[..., -1]
    entries = problem.entries(sets, points + moves[..., :-1])
    moved = problem.values(sets, entries, location.log_dispersion[:, -1] + shifts)
    values, spread = moved[-1].real, _delta(moved[:-1], sensitivity.parameter_covariance)
    if boundary.any():
        at = np.flatnonzero(boundary)
        scoring = engine.scoring(sets[at], optimum.point[at])
        free = _free_variances(
            problem, sets[at], scoring, entries[-1, at].real, location.log_dispersion[at, -1]
        )
        values[at], spread[at] = _on_boundary(problem, values[at], spread[at], free)
    fixed, size = problem.n_fixed, problem.n_fixed + values.shape[1]
    covariance = np.zeros((len(sets), size, size))
    covariance[:, :fixed, :fixed], covariance[:, fixed:, fixed:] = (
        location.covariance[:, -1],
        spread,
    )
    ending = np.where(boundary, Ending.BOUNDARY, Ending.CONVERGED)
    ending[np.isnan(sensitivity.parameter_covariance[:, 0, 0])] = Ending.NOT_IDENTIFIED
    ending[~optimum.converged] = Ending.ITERATION_LIMIT
    estimate = np.concatenate([location.estimate, values], 1)
    loglik = optimum.value - _constant(problem, sets) / 2
    return Estimates(
        estimate, covariance, loglik, ending, sensitivity, points, location.log_dispersion[:, -1]
    )


def _sensitivity(problem: Problem, sets: Ints, optimum: Optimum, location: Location) -> Sensitivity:
    """By the working parameters, and then the log dispersion less its profiled value."""
    size = optimum.point.shape[1]
    ridge = (RIDGE / (1 + (optimum.point * ~problem.has("a")) ** 2) ** 2)[:, None] * np.eye(size)
    covariance, slopes = (
        inverses(ridge - optimum.hessian),
        location.covariance[:, : size + problem.profiled],
    )
    if problem.profiled:
        inner, covariance = covariance, np.zeros((len(sets), size + 1, size + 1))
        covariance[:, :size, :size], covariance[:, size, size] = (
            inner,
            2 / problem.residual_df[sets],
        )
    return Sensitivity(location.covariance[:, -1], slopes, covariance)


def _delta(moved: Floats, covariance: Floats) -> Floats:
    """The delta method, from values (moves, sets, parameters) after a complex step."""
    jacobian = np.ascontiguousarray(moved.imag.transpose(1, 2, 0)) / COMPLEX_STEP
    return jacobian @ covariance @ jacobian.mT


def _free_variances(
    problem: Problem, sets: Ints, scoring: Scoring, entries: Floats, log_dispersion: Floats
) -> Floats:
    """The values' variances by the expected information, as if there were no boundary."""
    size = len(scoring.directions)
    moved = np.repeat(entries[None].astype(complex), size + problem.profiled, 0)
    moved.imag[:size] = COMPLEX_STEP * scoring.directions
    shifts = 1j * COMPLEX_STEP * (np.arange(len(moved)) == size)[:, None]
    values = problem.values(sets, moved, log_dispersion + shifts)
    return _delta(values, inverses(scoring.information)).diagonal(0, 1, 2)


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
