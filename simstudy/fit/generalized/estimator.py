"""From a design to its fits: check the data, climb, and judge where each climb ended."""

from dataclasses import replace

import numpy as np

from simstudy.fit.boundary import add_edge_errors
from simstudy.fit.generalized import quasi
from simstudy.fit.generalized.likelihood import NamedLikelihood
from simstudy.fit.generalized.problem import Problem
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.generalized.refine import SAME_LOGLIK, maximize_likelihood, node_counts
from simstudy.fit.generalized.separation import separated
from simstudy.fit.generalized.start import first_points, other_points
from simstudy.fit.imbalance import may_have_rivals
from simstudy.fit.random_effects import exact_limits, nearest_edges, snap
from simstudy.fit.result import Ending, Fits
from simstudy.model.design import Design
from simstudy.model.families import FAMILIES
from simstudy.model.families.family import Family
from simstudy.model.naming import category_prefixes
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.complex_step import delta_method, slopes
from simstudy.numeric.linalg import inverses
from simstudy.numeric.optimizer import Optimum

# Variances of working parameters, which are of order 1: above the first the data may be
# separated, and above the second they say nothing.
VAGUE, UNKNOWN = 25.0, 1e6
# Outcomes are all but certain in the rows whose predictor has a larger fixed part, or for counts a
# more negative one.
CERTAIN = 8.0


def fit(design: Design, spec: ModelSpec) -> Fits:
    # Data sets that cannot be fitted carry NaN through the arithmetic of the batch.
    with np.errstate(all="ignore"):
        family, prefixes = FAMILIES[spec.family], category_prefixes(spec, design)
        rows, counts = family.rows(design), family.counts(design)
        problem = Problem(rows, RandomPart(design, prefixes, rows, default_rule=not spec.nagq))
        ending = _check(design, problem, counts)
        start = first_points(design, family, problem, family.guess(rows, counts))
        if spec.method not in ("pql", "mql"):
            return _maximum_likelihood(design, spec, problem, start, ending)
        ending[separated(family, problem.rows, ending == Ending.CONVERGED)] = Ending.SEPARATION
        start[:, : problem.located] = problem.coefficients(start)
        model = quasi.WorkingModel(design, family, prefixes, rows.shaped, spec.method == "pql")
        sets = np.flatnonzero(ending == Ending.CONVERGED)
        return _quasi_likelihood(design, family, *quasi.iterate(model, sets, start), ending)


def nodes_of(design: Design, spec: ModelSpec) -> int | None:
    """The nodes of a likelihood fit: 1 for Laplace's method, None where they are chosen."""
    rows = FAMILIES[spec.family].rows(design)
    _, by_quadrature = node_counts(spec, RandomPart(design, category_prefixes(spec, design), rows))
    return spec.nagq if by_quadrature.all() else 1


def _check(design: Design, problem: Problem, counts: Floats) -> Ints:
    """What can be seen without fitting. The later causes take precedence."""
    ending = np.full(len(design), Ending.CONVERGED, np.int64)
    pivots = np.diagonal(problem.basis, axis1=1, axis2=2)
    for term in design.random if design.categories else ():
        # One draw from some categories cannot show that its unit differs from others.
        ending[term.group.counts == np.diff(design.bounds)] = Ending.NOT_IDENTIFIED
    ending[(pivots == 0).any(axis=1)] = Ending.RANK_DEFICIENT
    ending[(counts == 0).any(axis=1)] = Ending.EMPTY_CATEGORY
    ending[np.diff(design.bounds) < max(len(design.location.names), 1)] = Ending.TOO_FEW_ROWS
    for term in design.random:
        ending[term.group.counts < 2] = Ending.TOO_FEW_ROWS
    ending[~np.isfinite(pivots.sum(axis=1) + counts.sum(axis=1))] = Ending.NOT_FINITE
    if design.impossible is not None:
        ending[design.impossible] = Ending.NOT_FINITE
    return ending


def _maximum_likelihood(
    design: Design, spec: ModelSpec, problem: Problem, start: Floats, ending: Ints
) -> Fits:
    tried = ending == Ending.CONVERGED
    best, nodes, unsure = maximize_likelihood(problem, spec, np.flatnonzero(tried), start)
    family, every = FAMILIES[spec.family], np.arange(len(design))
    sizes = design.trials
    if design.offset is not None and family.outcome == "count":
        sizes = np.exp(design.offset)
    sets = every[may_have_rivals(design, sizes, every, best, of_kind(problem.kinds, "s"))]
    for other in other_points(problem, sets, best.point):
        rival, own_nodes, own_unsure = maximize_likelihood(problem, spec, sets, other)
        wins = every[rival.converged & (rival.value > best.value + SAME_LOGLIK)]
        best.put(wins, rival, wins)
        nodes[wins], unsure[wins] = own_nodes[wins], own_unsure[wins]
    point, covariance, found, vague = _judge(family, problem, best)
    found[unsure & (found <= Ending.BOUNDARY)] = Ending.QUADRATURE
    found[separated(family, problem.rows, tried & vague)] = Ending.SEPARATION
    ending = np.where(tried, found, ending)
    return _fits(design, problem, point, covariance, best, ending, nodes * tried)


def _quasi_likelihood(
    design: Design, family: Family, problem: Problem, points: Floats, settled: Bools, ending: Ints
) -> Fits:
    best, sets, located = Optimum.blank(points), np.flatnonzero(settled), problem.located
    best.put(sets, problem.climb(sets, points[sets], 1))
    # As in any linear mixed model, the coefficients' errors take the variances as known.
    best.hessian[:, :located, located:] = best.hessian[:, located:, :located] = 0
    point, covariance, found, _ = _judge(family, problem, best)
    ending = np.where(ending == Ending.CONVERGED, found, ending)
    fits = _fits(design, problem, point, covariance, best, ending, settled.astype(np.int64))
    return replace(fits, loglik=np.full(len(design), np.nan), likelihood=None, nodes=None)


def _judge(family: Family, problem: Problem, best: Optimum) -> tuple[Floats, Floats, Ints, Bools]:
    """The points on their exact edges, their covariance, the endings, and which are vague."""
    point, on_boundary = snap(best.point, best.hessian, problem.kinds)
    free = of_kind(problem.kinds, "f") | (point != nearest_edges(point, problem.kinds))
    both = free[:, :, None] & free[:, None, :]
    covariance = inverses(np.where(both, -best.hessian, np.eye(point.shape[1]))) * both
    ending = np.where(on_boundary, Ending.BOUNDARY, Ending.CONVERGED)
    vaguest = np.diagonal(covariance, axis1=1, axis2=2).max(axis=1, initial=0)
    ending[~(vaguest < UNKNOWN)] = Ending.NOT_IDENTIFIED
    ending[~best.converged] = Ending.ITERATION_LIMIT
    ending[problem.too_wide(point)] = Ending.SEPARATION
    vague = ~best.converged | ~(vaguest < VAGUE)
    if vague.any():
        rows, eta = problem.rows, problem.fixed(point)
        extreme = (-eta if family.outcome == "count" else np.abs(eta)).max(axis=0) > CERTAIN
        mostly = 2 * block_sums(1.0 * extreme, rows.bounds) > np.diff(rows.bounds)
        ending[vague & mostly] = Ending.SEPARATION
    return point, covariance, ending, vague


def _fits(
    design: Design,
    problem: Problem,
    point: Floats,
    covariance: Floats,
    best: Optimum,
    ending: Ints,
    nodes: Ints,
) -> Fits:
    usable = ending <= Ending.BOUNDARY
    estimate = problem.natural(point)
    covariance = delta_method(slopes(problem.natural, point), covariance)
    correlations = [parameter.kind == Kind.CORRELATION for parameter in design.parameters]
    boundary = (ending == Ending.BOUNDARY)[:, None]
    estimate[:, correlations] = exact_limits(estimate[:, correlations], boundary)
    if problem.rows.shaped:
        poisson = point[:, -1] == 0
        estimate[poisson, -1], covariance[poisson, -1, -1] = np.inf, np.inf
    estimate[~usable], covariance[~usable] = np.nan, np.nan
    fits = Fits(
        design.parameters,
        estimate,
        covariance,
        loglik=np.where(usable, best.value, np.nan),
        ending=ending,
        nodes=nodes if problem.random.size else None,
        likelihood=lambda: NamedLikelihood(problem, nodes),
        predict_effects=lambda: problem.predict_effects(np.flatnonzero(usable), point),
    )
    if (ending == Ending.BOUNDARY).any():
        # The curvature at an edge suggests how far the likelihood takes to fall.
        typical, span = np.ones_like(point), problem.random.span
        reach = 1.5 / np.sqrt(np.abs(np.diagonal(best.hessian, axis1=1, axis2=2)[:, span]))
        typical[:, span] = np.minimum(reach, 0.5) * problem.random.effects.usual()
        add_edge_errors(fits, problem.natural(typical))
    return fits
