"""Starting values, from moments of each subject's least-squares residuals."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.working import Working
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_products, block_sums, block_transform
from simstudy.numeric.lanes import WIDTH

LARGEST_CORRELATION = 0.97


class Guess(NamedTuple):
    """For each data set, in the kernels' units."""

    coefficients: Floats
    residual_sd: Floats
    location_sd: Floats
    scale_sd: Floats
    correlation: Floats


def first_guess(problem: Problem) -> Guess:
    """A subject's squares are the exponential of its scale effect times a chi-square."""
    subjects, columns = problem.subjects, problem.columns
    effect, weight, squares = _own_fits(problem)
    ones, tau, chi = _scoring_step(problem, squares)
    df = np.maximum(subjects.sizes - (problem.shape.location > 0), 0)

    def total(values: Floats) -> Floats:
        return block_sums(values.ravel(), subjects.blocks * WIDTH)

    # A subject's effect counts by its weight, as one with almost none is mostly noise.
    level, weights = total(chi) / total(df), total(weight)
    residual = level * total(subjects.sizes) / weights
    location = (total(effect**2 * weight) - level * problem.group.counts) / weights
    location = np.maximum(location, 0.01 * residual)
    shared = (total(effect * chi) / level - total(effect * df)) / total(df) / np.sqrt(location)
    scale = np.log(total(chi**2 / (df + 2)) / total(chi) / level)
    # Of two effects that are too correlated, the one that has been measured worse gives way.
    least = np.minimum(shared**2 / LARGEST_CORRELATION**2, 2 * location / residual) + 1e-4
    scale = np.minimum(np.fmax(scale, least), 4)
    correlation = np.clip(shared / np.sqrt(scale), -LARGEST_CORRELATION, LARGEST_CORRELATION)
    # The variance at v = 0 is below the mean one.
    shift = np.log(level * subjects.unit) - (problem.shape.scale > 0) * scale / 2
    coefficients = np.zeros((len(tau), columns.scale_factor))
    coefficients[:, columns.tau : columns.gamma] = tau + ones * shift[:, None]
    return Guess(coefficients, np.sqrt(residual), np.sqrt(location), np.sqrt(scale), correlation)


def _own_fits(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """Each subject's first location effect and the weight behind it, and each row's square left."""
    rows, columns, _, levels, *_ = problem.subjects
    located = problem.shape.location > 0
    outcome = rows[columns.outcome, : levels[-1]]
    loading = rows[columns.loadings if located else columns.stands_for, : levels[-1]]
    weight, product = (np.add.reduceat(loading * own, levels[:-1]) for own in (loading, outcome))
    effect = np.where(located & (weight > 0), product / weight, 0)
    return effect, weight, (outcome - effect.repeat(np.diff(levels), axis=0) * loading) ** 2


def _scoring_step(problem: Problem, squares: Floats) -> tuple[Floats, Floats, Floats]:
    """The tau nearest to 1, a step from a constant variance, and the subjects' squares then."""
    rows, columns, blocks, levels, *_ = problem.subjects
    rows, bounds = rows.reshape(len(rows), -1), levels[blocks] * WIDTH
    w, counts = rows[columns.tau : columns.gamma], rows[columns.stands_for :]
    size = np.diff(problem.bounds)[:, None]
    ones = block_products(w, counts, bounds)[..., 0] / size
    mean = block_sums(squares.ravel(), bounds) / np.diff(problem.design.bounds)
    tau = block_products(w, squares.reshape(1, -1), bounds)[..., 0] / (size * mean[:, None]) - ones
    logs = block_transform(tau[:, None], w, bounds)[0, : squares.size].reshape(squares.shape)
    return ones, tau, np.add.reduceat(squares * np.exp(-logs), levels[:-1])


def start_of(working: Working, guess: Guess, sets: Ints) -> Floats:
    """The points of some data sets; slopes start small."""
    coefficients, residual_sd, location_sd, scale_sd, correlation = (own[sets] for own in guess)
    pattern, free = working.pattern, np.zeros((len(sets), working.pattern.free))
    for index, (row, column) in enumerate(pattern.entries):
        if row == column < pattern.scale:
            free[:, index] = scale_sd if row == 0 else 0.1
        elif row == column:
            free[:, index] = location_sd if row == pattern.scale else 0.3 * residual_sd
    if pattern.ties and pattern.scale == 1:
        own = np.arange(len(sets)), working.swapped[sets].astype(np.int64)
        free[:, len(pattern.entries)] = free[own] * correlation
        free[own] *= np.sqrt(1 - correlation**2)
    return np.hstack([coefficients, free])


def other_guesses(guess: Guess) -> list[Guess]:
    """Starts near a small or very uneven sample's other maxima. The first two are uncorrelated."""
    location_sd, zeros = np.maximum(guess.location_sd, 0.5 * guess.residual_sd), 0 * guess.scale_sd
    wide = Guess(*guess[:2], location_sd, np.maximum(guess.scale_sd, 0.8), zeros)
    small_or_large = np.where(guess.scale_sd > 0.8, 2 * guess.scale_sd, 0.04)
    narrow = wide._replace(location_sd=location_sd / 20, scale_sd=small_or_large)
    tied = (wide._replace(correlation=zeros + sign * LARGEST_CORRELATION) for sign in (-1, 1))
    return [narrow, wide, *tied]
