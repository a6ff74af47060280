"""Finding the maximum: a moment start, Newton's steps, and more starts for small data sets."""

from functools import partial

import numpy as np

from simstudy.fit.imbalance import may_have_rivals
from simstudy.fit.linear_mixed.em import Em
from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.random_effects import EDGE_DISTANCE
from simstudy.model.structures.unstructured import CholeskyForm
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.linalg import inverses, semidefinite_factors
from simstudy.numeric.optimizer import Optimum, maximize

TOLERANCE = 1e-10
# Where the random effects dwarf the residuals, M is a small difference of large sums.
NOISE = 1e-6
SMALLEST_SHARE, LARGEST_SCALE_STEP, UNEQUAL_SLOPE = 0.01, 1.0, 0.3
FIRST_PASSES, COSTLY_PASSES, MOST_PASSES, FAR_START = 12, 50, 200, 30.0
# A grouping factor has few units below this many for each parameter that rests on them.
UNITS_EACH, SUBJECTS_AN_OCCASION, MANY_UNITS = 5, 3, 50
SCATTERED_STARTS, FAINT_START, WIDEST_START, WIDEST_SWING = 5, 0.05, 8.0, 1.5
FEW_OCCASIONS, LOW_ROOT, PRIOR_SD = 12, 0.1, 0.6


def first_start(problem: Problem, engine: Engine, sets: Ints) -> tuple[Floats, Bools]:
    """A start for each data set, and whether its design identifies the parameters."""
    if not (em := Em.of(engine)):
        return _moment_start(problem, engine, sets)
    identified = em.is_identified()[sets]
    identified[~identified] = _moment_start(problem, engine, sets[~identified])[1]
    return em.settle(sets), identified


def _moment_start(problem: Problem, engine: Engine, sets: Ints) -> tuple[Floats, Bools]:
    """Rao's MINQUE, which is one scoring step, and whether the design identifies the parameters.

    In a balanced layout this is already the REML estimate.
    """
    usual, structure = problem.usual(sets), problem.residual.structure
    usual[:, : problem.effects.size] *= PRIOR_SD
    if problem.levels and (structure.holds_intercept or structure.pattern == "exchangeable"):
        # Only unequal variances tell this correlation from a random intercept.
        usual[:, problem.spans[-1]] += UNEQUAL_SLOPE
        if not structure.holds_intercept:
            roots = problem.has("s") & (np.arange(usual.shape[1]) >= problem.effects.size)
            usual[:, roots] *= 1 + np.sin(np.arange(1, roots.sum() + 1)) / 2
    scoring = engine.scoring(sets, usual)
    covariance, size = inverses(scoring.information), usual.shape[1]
    steps = (covariance[:, :, :size] * scoring.score[:, None]).sum(-1)
    if problem.profiled:
        steps = steps[:, :size] / np.maximum(1 + steps[:, size:], SMALLEST_SHARE)
    slopes = problem.spans[-1]
    steps[:, slopes] = np.clip(steps[:, slopes], -LARGEST_SCALE_STEP, LARGEST_SCALE_STEP)
    moved = problem.entries(sets, usual) + (steps.T[:, :, None] * scoring.directions).sum(0)
    # Each parameter must have information of its own, beyond rounding error.
    scale = scoring.information.diagonal(0, 1, 2) + problem.n_rows[sets, None]
    identified = np.all(covariance.diagonal(0, 1, 2) * scale * engine.precision < 1, axis=1)
    return problem.near(moved), identified


def search(problem: Problem, engine: Engine, sets: Ints, start: Floats) -> Optimum:
    """The highest maximum found. The engine's last points are those that this returns."""
    climb = partial(maximize, engine.objective, tolerance=TOLERANCE, noise=NOISE)
    em = Em.of(engine)
    best = climb(start, sets, max_passes=FIRST_PASSES)
    if len(slow := np.flatnonzero(~best.converged)):
        starts = _less_one_rank(problem, sets[slow], best.point[slow])
        found = climb(starts, sets[slow], max_passes=FIRST_PASSES)
        better = found.converged & (found.value > best.value[slow] - TOLERANCE)
        best.put(slow[better], found, better)
    doubted = np.flatnonzero(_doubtful(problem, sets, start, best))
    if em and len(doubted):
        scouted = em.scout(sets[doubted], best.point[doubted])
        unsure = np.isfinite(scouted[:, 0, 0]) | ~best.converged[doubted]
        doubted, scouted = doubted[unsure], scouted[unsure]
    if not len(doubted):
        return best
    starts, passes = _other_starts(problem, sets[doubted], best.point[doubted]), MOST_PASSES
    if em and problem.residual.order > FEW_OCCASIONS:
        starts, passes = np.hstack([starts[:, :1], scouted]), COSTLY_PASSES
    elif em:
        moments = _moment_start(problem, engine, sets[doubted])[0]
        starts = np.hstack([starts, scouted, moments[:, None]])
    count = starts.shape[1]
    found = climb(np.concatenate(starts), sets[doubted].repeat(count), max_passes=passes)
    heights = np.where(found.converged, found.value, -np.inf).reshape(-1, count)
    # The first start is the first search's end, which keeps its place unless truly beaten.
    heights[:, 0] += NOISE
    chosen = heights.argmax(1) + count * np.arange(len(doubted))
    best.put(doubted, found, chosen)
    engine.objective(sets[doubted], best.point[doubted])
    return best


def _doubtful(problem: Problem, sets: Ints, start: Floats, first: Optimum) -> Bools:
    """Where the likelihood may have several maxima: it is far from quadratic, or units are few."""
    design, sizes = problem.design, [span.stop - span.start for span in problem.spans]
    doubt = ~first.converged | (np.abs(start) > FAR_START).any(1)
    groups = [level.group for level in problem.levels]
    doubt |= may_have_rivals(design, design.weights, sets, first, problem.has("s"))
    for group in groups:
        terms = zip(design.random, sizes, strict=False)
        own = sum(size for term, size in terms if term.group.name == group.name)
        doubt |= group.counts[sets] < min(UNITS_EACH * (1 + own + sum(sizes[-2:])), MANY_UNITS)
    if design.occasions:
        few = min(SUBJECTS_AN_OCCASION * problem.residual.order, MANY_UNITS)
        doubt |= design.occasions.subject.counts[sets] < few * (sizes[-2] > 1)
    elif not groups:
        doubt |= problem.n_rows[sets] < 2 * UNITS_EACH * (problem.n_fixed + sizes[-1])
    if "a" in problem.kinds and groups:
        # At a variance of 0 the correlation is arbitrary, and another might raise the variance.
        doubt |= (np.abs(first.point[:, problem.has("s")]) < EDGE_DISTANCE).any(1)
        doubt |= problem.residual.structure.heterogeneous or "a" in problem.effects.kinds
    return doubt & bool(problem.kinds)


def _less_one_rank(problem: Problem, sets: Ints, ended: Floats) -> Floats:
    """A factor whose first variance is tiny nears a correlation of 1 only by a long bend."""
    reduced = ended.copy()
    matrices = problem.blocks(problem.entries(sets, np.nan_to_num(ended)))
    for form, span, matrix in zip(problem.effects.forms, problem.spans, matrices, strict=False):
        if isinstance(form, CholeskyForm) and form.order > 1:
            values, vectors = np.linalg.eigh(matrix)
            rest = vectors[..., 1:] * values[:, None, 1:] @ vectors[..., 1:].mT
            reduced[:, span] = semidefinite_factors(rest)[:, form.rows, form.columns]
    return reduced


def _other_starts(problem: Problem, sets: Ints, ended: Floats) -> Floats:
    """(sets, starts, size): where the search ended, three plain choices, and scattered points."""
    reduced, usual = _less_one_rank(problem, sets, ended), problem.usual(sets)
    size, roots = usual.shape[1], problem.has("s")
    random = np.arange(size) < problem.effects.size
    # Each parameter is taken low and high in a different order of starts.
    turns = np.arange(1, min(size + 1, SCATTERED_STARTS) + 1)
    swings = np.sin(2 * np.pi * np.outer(turns, np.sqrt(np.arange(size) + 0.5)))
    spread = usual[:, None] * np.where(random, WIDEST_START, WIDEST_SWING) ** swings
    scattered = np.where(roots, spread, usual[:, None] + WIDEST_SWING * swings)
    faint = usual * np.where(random, FAINT_START, 1)
    starts = [np.stack([ended, reduced, usual, faint], 1), scattered]
    if problem.levels and "a" in problem.residual.kinds and problem.residual.order <= FEW_OCCASIONS:
        # Any one occasion may have no variance of its own, and so show the random effects alone.
        starts.append(usual[:, None] * np.where(np.eye(size)[roots & ~random], LOW_ROOT, 1))
    return np.concatenate(starts, 1)
