"""Maximum likelihood by Laplace's method, or by quadrature with as many nodes as it takes."""

import numpy as np

from simstudy.errors import InputError, located
from simstudy.fit.generalized.problem import Problem
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.optimizer import Optimum

# Quadrature is the default up to this many effects a row.
FEW_EFFECTS = 3
LADDER = (3, 5, 7, 11, 17, 25, 41, 65, 101, 151, 201)
# Limits on the nodes of a product rule: one from the ladder, and one that the user asks for.
MOST_CHOSEN, MOST_ASKED = 20_000, 200_000
# Two rules agree if their maxima are this close: in log-likelihood, and in standard errors.
SAME_LOGLIK, SAME_POINT = 1e-3, 0.01
# Several effects are first climbed under a cheap rule: its nodes and tolerance.
COARSE = 3, 1e-3
# A climb under a rule starts near its maximum, so a step that gains less than this lands on it.
# Where the likelihood is so flat that the step is longer, or withheld, the last climb goes on.
FINE, LAST_STEP, FINEST = 1e-6, 5e-4, 1e-11


def node_counts(spec: ModelSpec, random: RandomPart) -> tuple[list[int], Bools]:
    """The numbers of nodes to try in turn, and the data sets that take quadrature at all."""
    asked = spec.method == "agq" or (spec.nagq or 1) > 1
    usable = np.zeros(len(random.bounds) - 1, np.bool_)
    if spec.method == "laplace" or spec.nagq == 1 or not random.size:
        return [], usable
    if random.levels == 1 or (random.levels == 2 and (asked or random.size <= FEW_EFFECTS)):
        usable[:] = random.levels == 1 or random.nested()
    if not asked:
        usable &= random.size <= FEW_EFFECTS
    elif not usable.all():
        groups = ", ".join(dict.fromkeys(group.name for group in random.groups[::-1]))
        with located("nagq" if spec.nagq else "method"):
            raise InputError(
                f"quadrature needs one grouping factor, or two that are nested, but {groups} "
                "are not so: use `method: laplace`"
            )
    counts = [spec.nagq] if spec.nagq else [n for n in LADDER if n**random.size <= MOST_CHOSEN]
    if asked and (spec.nagq**random.size > MOST_ASKED if spec.nagq else len(counts) < 2):
        with located("nagq" if spec.nagq else "method"):
            raise InputError(
                f"quadrature over {random.size} random effects needs too many nodes: "
                f"use `method: laplace`, or at most `nagq: {int(MOST_ASKED ** (1 / random.size))}`"
            )
    # With fewer effects, finer rules are cheap enough to begin with.
    return counts if spec.nagq else counts[max(0, min(2, FEW_EFFECTS + 1 - random.size)) :], usable


def maximize_likelihood(
    problem: Problem, spec: ModelSpec, sets: Ints, start: Floats
) -> tuple[Optimum, Ints, Bools]:
    """The optimum of every data set, its nodes, and whether more nodes might still change it."""
    best, (counts, by_quadrature) = Optimum.blank(start), node_counts(spec, problem.random)
    nodes, unsure = np.ones(len(start), np.int64), np.zeros(len(start), np.bool_)
    plain, open_ = sets[~by_quadrature[sets]], sets[by_quadrature[sets]]
    best.put(plain, problem.climb(plain, start[plain], 1))
    if problem.random.size > 1 and counts and counts[0] > COARSE[0]:
        best.point[open_] = problem.climb(open_, start[open_], *COARSE, max_passes=10).point
    for count in counts:
        if not len(open_):
            break
        before, value = best.point[open_], best.value[open_]
        found = problem.climb(open_, before, count, FINE)
        # A last step is taken untested, so it may have put two thresholds out of order.
        lost = np.flatnonzero(np.isnan(found.value))
        found.put(lost, problem.climb(open_[lost], start[open_[lost]], count))
        move = found.point - before
        distance = np.abs(move[:, None] @ found.hessian @ move[..., None]).ravel()
        agree = (np.abs(found.value - value) < SAME_LOGLIK) & (distance < SAME_POINT**2)
        # Finer rules would only chase a spread that is too wide, where they raise the maximum.
        away = problem.too_wide(before) & problem.too_wide(found.point) & (found.value > value)
        flat = np.flatnonzero(found.is_flat(LAST_STEP) & (agree | (count == counts[-1])))
        found.put(flat, problem.climb(open_[flat], found.point[flat], count, FINEST))
        best.put(open_, found)
        nodes[open_], open_ = count, open_[~agree & ~away & found.converged]
    unsure[open_] = len(counts) > 1
    return best, nodes, unsure
