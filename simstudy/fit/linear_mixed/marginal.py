"""What a fitted model says of single units and rows: predicted effects, and whitened data."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.general import General
from simstudy.fit.linear_mixed.passes import EFFECTS
from simstudy.fit.linear_mixed.problem import SMALLEST_VARIANCE, Problem
from simstudy.fit.linear_mixed.subjects import subject_codes
from simstudy.fit.linear_mixed.tree import LEVEL, SIZE
from simstudy.fit.result import Fits, Predicted
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row
from simstudy.numeric.lanes import WIDTH
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# V^-1/2 is 2 / pi times the integral of (V + t^2)^-1 over t > 0. This trapezoid rule in log t
# has a relative error below 1e-7 while V's eigenvalues are from 1 to 1e9.
LOG_STEP = 0.55
SHIFTS = np.exp(LOG_STEP * np.arange(5 * WIDTH) - 5.5)
SHIFT_WEIGHTS = 2 / np.pi * LOG_STEP * SHIFTS / (1 + SHIFTS**2)


class _State(NamedTuple):
    engine: General
    entries: Floats
    # The standard deviation, in the user's units, of 1 in V's.
    unit: Floats
    contrast: Floats
    # Where each node's effects begin, among those of the batch.
    firsts: Ints


def _state(problem: Problem, estimate: Floats) -> _State:
    sets, fixed, engine = np.arange(len(estimate)), problem.n_fixed, General(problem, fold=False)
    entries, log_dispersion = problem.from_values(sets, estimate[:, fixed:])
    if problem.design.occasions:
        problem.split(entries)[1][...] += SMALLEST_VARIANCE * np.eye(problem.residual.order)
    sizes = engine.tree.nodes[:, SIZE] * (engine.tree.nodes[:, LEVEL] >= 0)
    unit, contrast = (
        problem.sd * np.exp(log_dispersion / 2),
        problem.contrast(sets, estimate[:, :fixed]),
    )
    return _State(engine, entries, unit, contrast, np.cumsum(sizes) - sizes)


@np.errstate(all="ignore")
def predict_effects(problem: Problem, estimate: Floats) -> tuple[Predicted, ...]:
    """Best linear unbiased predictions. Their errors include those of the location coefficients."""
    state, m = _state(problem, estimate), problem.n_fixed + 1
    found = state.engine.run(EFFECTS, np.arange(len(estimate)), state.entries)
    inverse, moments, predicted = inverses(found.products[:, :-1, :-1]), found.effects[..., 0], []
    for index, (group, effects) in enumerate(problem.levels):
        owners, size = (
            np.repeat(np.arange(len(estimate)), group.counts),
            effects.stop - effects.start,
        )
        own = moments[
            state.firsts[state.engine.tree.nodes[:, LEVEL] == index, None] + np.arange(size)
        ]
        solved, second = -own[..., :m], own[..., m : m + size]
        errors = second + np.tril(second, -1).mT - solved @ solved.mT
        errors += solved[..., :-1] @ inverse[owners] @ solved[..., :-1].mT
        back = np.zeros((len(estimate), problem.n_effects, problem.n_effects))
        names: list[str] = []
        for term, place, basis in zip(
            problem.design.random, problem.places, problem.effects.inverse_bases, strict=True
        ):
            back[:, place, place] = basis
            names += term.effects.names if term.group.name == group.name else ()
        back = back[owners, effects, effects]
        means = (solved * state.contrast[owners, None]).sum(-1) * problem.sd[owners, None]
        se = np.sqrt(np.maximum((errors @ back * back).sum(1), 0)) * state.unit[owners, None]
        predicted.append(Predicted(group.name, tuple(names), (means[..., None] * back).sum(1), se))
    return tuple(predicted)


@np.errstate(all="ignore")
def whiten(design: Design, spec: ModelSpec, fits: Fits) -> tuple[Floats, Floats]:
    """The location columns and the residuals, times a root of their inverse covariance.

    It is the Cholesky root for a subject's residuals, then the symmetric one for random effects.
    """
    problem = Problem(design, spec)
    state, m = _state(problem, fits.estimate), problem.n_fixed + 1
    owners = block_of_row(design.bounds)
    columns = problem.data[:m].T.copy()
    if problem.levels:
        solved, members = _root_effects(problem, state), state.engine.tree.members
        for index, (_, effects) in enumerate(problem.levels):
            for effect, column in enumerate(problem.effect_columns[effects]):
                columns -= column[:, None] * solved[state.firsts[members[index]] + effect]
    _, residual, scale = problem.split(state.entries)
    columns *= (np.exp(-0.5 * (scale[owners] * problem.scale.T).sum(1)) / state.unit[owners])[
        :, None
    ]
    if (subjects := subject_codes(design)) is not None and design.occasions:
        _whiten_subjects(columns, subjects, design.occasions.times, residual, owners)
    location = np.zeros((m - 1, len(owners)))
    for index in range(m - 1):
        location += problem.basis[owners, :-1, index].T * columns[:, index]
    return location, (columns * state.contrast[owners]).sum(1) * problem.sd[owners]


def _root_effects(problem: Problem, state: _State) -> Floats:
    """The U for which A - Z U is A with the random effects' share of V^-1/2 taken out.

    (V + t^2)^-1 is the inverse for a smaller G, so U is an average of predicted effects.
    """
    weights, total = SHIFT_WEIGHTS.copy(), np.zeros(())
    weights[0] += 1 - weights.sum()
    sets = np.repeat(np.arange(len(state.entries)), WIDTH)
    for shifts, shares in zip(SHIFTS.reshape(-1, WIDTH), weights.reshape(-1, WIDTH), strict=True):
        entries = state.entries[sets]
        entries[:, problem.entry_spans[0]] /= 1 + np.tile(shifts, len(state.entries))[:, None] ** 2
        found = state.engine.run(EFFECTS, sets, entries).effects[:, : problem.n_fixed + 1]
        total = total - (found * shares).sum(-1)
    return total


def _whiten_subjects(
    columns: Floats, subjects: Ints, times: Ints, matrices: Floats, owners: Ints
) -> None:
    order, sizes = np.lexsort((times, subjects)), np.bincount(subjects)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        own = matrices[owners[rows[:, :1, None]], times[rows][:, :, None], times[rows][:, None, :]]
        columns[rows] = lower_inverses(semidefinite_factors(own)) @ columns[rows]
