"""What a fitted model says of single units and rows: predicted effects, and whitened data."""

import numpy as np

from simstudy.fit.linear_mixed.general.layout import subject_codes
from simstudy.fit.linear_mixed.general.passes import EFFECTS, Passes
from simstudy.fit.linear_mixed.problem import SMALLEST_VARIANCE, Problem
from simstudy.fit.result import Fits, Predicted
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_transform
from simstudy.numeric.lanes import WIDTH
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# V^-1/2 is 2 / pi times the integral of (V + t^2)^-1 over t > 0. This trapezoid rule in log t
# has a relative error below 1e-7 while V's eigenvalues are from 1 to 1e9.
LOG_STEP = 0.55
SHIFTS = np.exp(LOG_STEP * np.arange(5 * WIDTH) - 5.5)
SHARES = 2 / np.pi * LOG_STEP * SHIFTS / (1 + SHIFTS**2)
SHARES[0] += 1 - SHARES.sum()


class _Fitted:
    """The fitted covariance, with every unit in the sparse matrix."""

    def __init__(self, problem: Problem, estimate: Floats) -> None:
        self.sets, self.passes = np.arange(len(estimate)), Passes(problem, reduce=False)
        location, values = np.split(estimate, [problem.n_fixed], 1)
        self.entries, log_dispersion = problem.from_values(self.sets, values)
        if problem.design.occasions:
            residual = problem.split(self.entries)[1]
            residual += SMALLEST_VARIANCE * np.eye(problem.residual.order)
        # The standard deviation, in the user's units, of 1 in V's.
        self.unit = problem.sd * np.exp(log_dispersion / 2)
        self.contrast = problem.contrast(self.sets, location)


@np.errstate(all="ignore")
def predict_effects(problem: Problem, estimate: Floats) -> tuple[Predicted, ...]:
    """Best linear unbiased predictions. Their errors include those of the location coefficients."""
    if not problem.levels:
        return ()
    fitted, predicted = _Fitted(problem, estimate), []
    found = fitted.passes.run(EFFECTS, fitted.sets, fitted.entries)
    layout = fitted.passes.layout
    inverse = inverses(fitted.passes.square(found.products)[:, :-1, :-1])
    back, names = np.zeros_like(problem.split(fitted.entries)[0]), [""] * problem.n_effects
    for term, place, basis in zip(
        problem.design.random, problem.places, problem.effects.inverse_bases, strict=True
    ):
        back[:, place, place], names[place] = basis, term.effects.names
    for level, (group, effects) in enumerate(problem.levels):
        owners, size = np.repeat(fitted.sets, group.counts), layout.sizes[level]
        moments = found.effects[layout.levels == level, :, 0].reshape(len(owners), size, -1)
        solved, second = -moments[..., : layout.m] / 2, np.zeros((len(owners), size, size))
        rows, columns = np.triu_indices(size)
        second[:, rows, columns] = moments[:, rows, layout.m + columns - rows]
        errors = (second + second.mT) / 2 - solved @ solved.mT
        errors += solved[..., :-1] @ inverse[owners] @ solved[..., :-1].mT
        basis = back[owners, effects, effects]
        means = (solved * fitted.contrast[owners, None]).sum(-1) * problem.sd[owners, None]
        se = np.sqrt(np.maximum((errors @ basis * basis).sum(1), 0)) * fitted.unit[owners, None]
        means = (means[..., None] * basis).sum(1)
        predicted.append(Predicted(group.name, tuple(names[effects]), means, se))
    return tuple(predicted)


@np.errstate(all="ignore")
def whiten(design: Design, spec: ModelSpec, fits: Fits) -> tuple[Floats, Floats]:
    """The location columns and the residuals, times a root of their inverse covariance.

    It is the Cholesky root for a subject's residuals, then the symmetric one for random effects.
    """
    problem, owners = Problem(design, spec), block_of_row(design.bounds)
    fitted, columns = _Fitted(problem, fits.estimate), problem.data[: problem.n_fixed + 1].T.copy()
    if problem.levels:
        solved, layout = _root_effects(problem, fitted), fitted.passes.layout
        for own, effect in zip(layout.columns, layout.effects, strict=True):
            columns -= problem.effect_columns[effect, :, None] * solved[own]
    _, residual, scale = problem.split(fitted.entries)
    sd = np.exp(0.5 * (scale[owners] * problem.scale.T).sum(1)) * fitted.unit[owners]
    columns /= sd[:, None]
    if (subjects := subject_codes(design)) is not None and design.occasions:
        _whiten_subjects(columns, subjects, design.occasions.times, residual, owners)
    location = block_transform(problem.basis[:, :-1, :-1], columns.T[:-1], design.bounds)
    return location, (columns * fitted.contrast[owners]).sum(1) * problem.sd[owners]


def _root_effects(problem: Problem, fitted: _Fitted) -> Floats:
    """The U for which A - Z U is A with the random effects' share of V^-1/2 taken out.

    (V + t^2)^-1 is the inverse for a smaller G, so U is an average of predicted effects.
    """
    sets, total = np.repeat(fitted.sets, WIDTH), np.zeros(())
    for shifts, shares in zip(SHIFTS.reshape(-1, WIDTH), SHARES.reshape(-1, WIDTH), strict=True):
        entries = fitted.entries[sets]
        entries[:, problem.entry_spans[0]] /= 1 + np.tile(shifts, len(fitted.sets))[:, None] ** 2
        found = fitted.passes.run(EFFECTS, sets, entries)
        total = total - (found.effects[:, : problem.n_fixed + 1] * shares).sum(-1) / 2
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
