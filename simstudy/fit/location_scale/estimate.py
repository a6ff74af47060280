"""From a design to its fits."""

import numpy as np

from simstudy.fit.boundary import add_edge_errors
from simstudy.fit.location_scale.climb import TOLERANCE, Climb
from simstudy.fit.location_scale.likelihood import Integrator, NaturalLikelihood
from simstudy.fit.location_scale.natural import Natural
from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.start import first_guess
from simstudy.fit.location_scale.working import Pattern, Working
from simstudy.fit.random_effects import EDGE_DISTANCE, free_entries, nearest_edges, snap
from simstudy.fit.result import Ending, Fits
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.linalg import inverses

# Holds a direction that a boundary makes flat; what users see does not move along it.
RIDGE = 0.01
# Holds a parameter on its edge.
HELD = 1e9
NO_SPREAD = 1e-10


@np.errstate(all="ignore")
def prepare(design: Design, spec: ModelSpec) -> Climb:
    """All that comes before the first pass."""
    problem = Problem(design)
    shape, entries = problem.shape, free_entries(problem.orders)
    ties = spec.correlated * shape.scale * shape.location
    pattern = Pattern(shape.scale, shape.latent, entries, ties)
    guess = first_guess(problem)
    ending = problem.ending
    ending[(ending == Ending.CONVERGED) & (guess.residual_sd < NO_SPREAD)] = Ending.PERFECT_FIT
    # A climb from nowhere ends at once.
    guess.coefficients[ending != Ending.CONVERGED] = np.nan
    weaker = guess.location_sd**2 < (guess.residual_sd * guess.scale_sd) ** 2 / 2
    swapped = np.where(weaker & (pattern.ties == pattern.scale == 1), 1.0, 0.0)
    working = Working(pattern, problem.columns.scale_factor, swapped)
    return Climb(Integrator(problem, spec.nagq), working, guess)


@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec) -> Fits:
    integrator, working, _ = climb = prepare(design, spec)
    problem, (best, ending) = integrator.problem, climb.to_the_top()
    ending = np.where(problem.ending == Ending.CONVERGED, ending, problem.ending)
    points, on_edge = snap(best.point, best.hessian, working.kinds, TOLERANCE)
    covariance = _covariance(working, points, best.hessian, on_edge)
    ending[(ending == Ending.CONVERGED) & np.isnan(covariance[:, 0, 0])] = Ending.NOT_IDENTIFIED
    usable = ending == Ending.CONVERGED
    points[~usable], ending[usable & on_edge] = np.nan, Ending.BOUNDARY

    natural = Natural(problem, working)
    estimate = natural.values(points, on_edge)
    likelihood = NaturalLikelihood(integrator, natural)
    fits = Fits(
        design.parameters,
        estimate,
        natural.covariance(best.point - best.step, covariance, estimate),
        np.where(usable, best.value, np.nan),
        ending,
        nodes=integrator.counts[integrator.rules] if working.pattern.scale else None,
        likelihood=lambda: likelihood,
        rough_likelihood=likelihood.rough,
        predict_effects=lambda: likelihood.predict_effects(points),
    )
    if on_edge.any():
        # The curvature at an edge suggests how far the likelihood takes to fall.
        reach = np.minimum(2 / np.sqrt(np.abs(best.hessian.diagonal(0, 1, 2))), 0.5)
        add_edge_errors(fits, natural.values(np.where(points == 0, reach, points), on_edge))
    return fits


def _covariance(working: Working, points: Floats, hessian: Floats, on_edge: Bools) -> Floats:
    """The inverse information. A fit all but on an edge, and flat there, joins `on_edge`."""
    distances = np.abs(points - nearest_edges(points, working.kinds))
    distances[:, ~of_kind(working.kinds, "sa")] = np.inf
    ridge = RIDGE * np.outer(on_edge, np.arange(working.size) >= working.leading)
    information = np.where(distances == 0, HELD, ridge)[:, None] * np.eye(working.size) - hessian
    covariance, near = inverses(information), (distances < EDGE_DISTANCE).any(axis=1)
    flat = near & np.isnan(covariance[:, 0, 0]) & np.isfinite(hessian).all(axis=(1, 2))
    if flat.any():
        curvature, axes = np.linalg.eigh(information[flat])
        covariance[flat] = axes / np.maximum(np.abs(curvature), RIDGE)[:, None] @ axes.mT
        on_edge |= flat
    return covariance
