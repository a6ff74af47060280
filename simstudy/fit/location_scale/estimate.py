"""From a design to its fits."""

from functools import partial

import numpy as np

from simstudy.fit.boundary import add_edge_errors
from simstudy.fit.location_scale.climb import TOLERANCE, Climb, Peaks
from simstudy.fit.location_scale.likelihood import Integrator, NaturalLikelihood, predict_effects
from simstudy.fit.location_scale.natural import Natural
from simstudy.fit.location_scale.standardise import Problem, standardise
from simstudy.fit.location_scale.start import Guess, start_of
from simstudy.fit.location_scale.working import Working, pattern_of
from simstudy.fit.random_effects import EDGE_DISTANCE, nearest_edges, snap
from simstudy.fit.result import Ending, Fits
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.linalg import inverses

# Holds a direction that a boundary makes flat; what users see does not move along it.
RIDGE = 0.01
NO_SPREAD = 1e-10


def prepare(design: Design, spec: ModelSpec) -> tuple[Climb, Floats, Guess]:
    """All that comes before the first pass."""
    problem = standardise(design)
    pattern = pattern_of(problem.orders, problem.shape.scale, spec.correlated)
    working = Working(pattern, problem.subjects.columns.scale_factor, np.zeros(len(design)))
    start, v, guess = start_of(problem, working)
    return Climb(Integrator(problem, v, spec.nagq), working), start, guess


def fit(design: Design, spec: ModelSpec) -> Fits:
    climb, start, guess = prepare(design, spec)
    integrator, working, problem = climb.integrator, climb.working, climb.integrator.problem
    points, loglik, hessian, ending, _ = peaks = _unclimbed(integrator, start, guess)
    sets = np.flatnonzero(ending == Ending.CONVERGED)
    peaks.put(sets, climb.to_the_top(sets, start, guess))

    points, on_edge = snap(points, hessian, working.kinds, TOLERANCE)
    covariance = _covariance(working, points, hessian, on_edge)
    ending[(ending == Ending.CONVERGED) & np.isnan(covariance[:, 0, 0])] = Ending.NOT_IDENTIFIED
    usable = ending == Ending.CONVERGED
    points[~usable], ending[usable & on_edge] = np.nan, Ending.BOUNDARY

    natural = Natural(problem)
    constants = problem.constants(design.bounds)
    likelihood = NaturalLikelihood(integrator, natural, constants)
    with np.errstate(all="ignore"):
        estimate, covariance = natural.estimates(working, points, covariance, on_edge)
    coefficients = working.coefficients(np.arange(len(design)), points)
    fits = Fits(
        design.parameters,
        estimate,
        covariance,
        np.where(usable, loglik + constants, np.nan),
        ending,
        nodes=integrator.counts if working.pattern.scale else None,
        likelihood=lambda: likelihood,
        rough_likelihood=likelihood.rough,
        predict_effects=partial(predict_effects, integrator, natural, coefficients),
    )
    if on_edge.any():
        add_edge_errors(fits, _typical(problem, natural, guess))
    return fits


def _unclimbed(integrator: Integrator, start: Floats, guess: Guess) -> Peaks:
    """CONVERGED marks the data sets that can be fitted."""
    ending = integrator.problem.ending.copy()
    ending[(ending == Ending.CONVERGED) & (guess.residual_sd < NO_SPREAD)] = Ending.PERFECT_FIT
    loglik, hessian = np.full(len(start), np.nan), np.full((*start.shape, start.shape[1]), np.nan)
    return Peaks(start.copy(), loglik, hessian, ending, integrator.counts)


def _covariance(working: Working, points: Floats, hessian: Floats, on_edge: Bools) -> Floats:
    """The inverse information. A fit all but on an edge, and flat there, joins `on_edge`."""
    ridge = np.diag(RIDGE * (np.arange(working.size) >= working.leading))
    covariance = inverses(on_edge[:, None, None] * ridge - hessian)
    distances = np.abs(points - nearest_edges(points, working.kinds))
    near = (distances[:, of_kind(working.kinds, "sa")] < EDGE_DISTANCE).any(axis=1)
    flat = near & np.isnan(covariance[:, 0, 0]) & np.isfinite(hessian).all(axis=(1, 2))
    if flat.any():
        curvature, axes = np.linalg.eigh(-hessian[flat])
        covariance[flat] = axes / np.maximum(np.abs(curvature), RIDGE)[:, None] @ axes.mT
        on_edge |= flat
    return covariance


def _typical(problem: Problem, natural: Natural, guess: Guess) -> Floats:
    """The order of size of a variance that the data can just tell from 0."""
    is_scale = np.arange(len(problem.effects)) < problem.shape.scale
    standard = np.where(is_scale, 3, 1.5 * guess.residual_sd[:, None] ** 2)
    with np.errstate(all="ignore"):
        detectable = np.sqrt(problem.group.counts) / np.diff(problem.design.bounds)
        variances = (problem.units.effects**2).sum(axis=2) * standard * detectable[:, None]
    return np.pad(variances[:, natural.first], ((0, 0), (natural.leading, 0)))
