"""Starting values, from moments of each subject's least-squares residuals."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.arrays import Subjects
from simstudy.fit.location_scale.standardise import Problem
from simstudy.fit.location_scale.working import Working
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import (
    WIDTH,
    LaneArray,
    as_lanes,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
    where,
)

# A subject's moments: its rows, their degrees of freedom, its first location effect by least
# squares and the weight behind that, and the squares left, which tau's prediction then divides.
ROWS, DF, EFFECT, WEIGHT, SQUARES = range(5)
LARGEST_CORRELATION = 0.97


class Guess(NamedTuple):
    """For each data set, in the kernels' units."""

    residual_sd: Floats
    location_sd: Floats
    scale_sd: Floats
    correlation: Floats


class Start(NamedTuple):
    # Working parameters, of which only tau is filled; and each subject's v as (spread, centre).
    points: Floats
    v: Floats
    guess: Guess


def start_of(problem: Problem, working: Working) -> Start:
    """Also sets `working.swapped`."""
    subjects, shape, count = problem.subjects, problem.shape, len(problem.design)
    v, guess = np.zeros((subjects.blocks[-1], 2, WIDTH)), Guess(*np.zeros((4, count)))
    start = Start(np.zeros((count, working.size)), v, guess)
    moments = np.zeros((np.diff(subjects.blocks).max(), 5, WIDTH))
    _guess_each(
        subjects, shape.location > 0, shape.scale > 0, moments, np.zeros(working.size), start
    )
    if working.pattern.ties == shape.scale == 1:
        working.swapped[:] = guess.location_sd**2 < (guess.residual_sd * guess.scale_sd) ** 2 / 2
    return start


def with_effects(working: Working, points: Floats, guess: Guess, sets: Ints) -> Floats:
    """The points of some data sets, with their effects as guessed; slopes start small."""
    points, guess, pattern = (
        points[sets],
        Guess(*(values[sets] for values in guess)),
        working.pattern,
    )
    free = points[:, working.leading :]
    free[:] = 0
    for index, (row, column) in enumerate(pattern.entries):
        if row == column < pattern.scale:
            free[:, index] = guess.scale_sd if row == 0 else 0.1
        elif row == column:
            free[:, index] = guess.location_sd if row == pattern.scale else 0.3 * guess.residual_sd
    if pattern.ties and pattern.scale == 1:
        own = np.arange(len(sets)), working.swapped[sets].astype(np.int64)
        free[:, len(pattern.entries)] = free[own] * guess.correlation
        free[own] *= np.sqrt(1 - guess.correlation**2)
    return points


def other_guesses(guess: Guess) -> list[Guess]:
    """Starts near the other maxima that a small or very uneven sample can give."""
    wide = guess._replace(
        location_sd=np.maximum(guess.location_sd, 0.5 * guess.residual_sd),
        scale_sd=np.maximum(guess.scale_sd, 0.8),
    )
    zeros, correlations = (
        np.zeros_like(wide.scale_sd),
        (-LARGEST_CORRELATION, 0, LARGEST_CORRELATION),
    )
    small_or_large = np.where(guess.scale_sd > 0.8, 2 * guess.scale_sd, 0.04)
    narrow = Guess(guess.residual_sd, wide.location_sd / 20, small_or_large, zeros)
    return [*(wide._replace(correlation=zeros + own) for own in correlations), narrow]


@lean_kernel
def _guess_each(
    subjects: Subjects,
    has_location: bool,
    has_scale: bool,
    moments: Floats,
    constant: Floats,
    start: Start,
) -> None:
    for index in range(len(start.points)):
        first, stop = subjects.blocks[index], subjects.blocks[index + 1]
        own, squares, df = as_lanes(moments)[: stop - first], splat(0.0), splat(0.0)
        for block in range(len(own)):
            _sum_block(subjects, first + block, has_location, own[block])
            squares += own[block, SQUARES]
            df += own[block, DF]
        within, point = total(squares) / total(df), start.points[index]
        _score_tau(subjects, index, own, within, point, constant)
        level = _guess_effects(own, within, start.guess, index)
        # The variance at v = 0 is below the mean one.
        shift = level - has_scale * start.guess.scale_sd[index] ** 2 / 2
        for column in range(subjects.columns.tau, subjects.columns.gamma):
            point[column] += constant[column] * shift
        _guess_v(own, within, shift, start.guess, index, as_lanes(start.v)[first:])


@inline
def _sum_block(subjects: Subjects, block: int, has_location: bool, own: LaneArray) -> None:
    rows, columns, first = as_lanes(subjects.rows), subjects.columns, subjects.levels[block]
    outcome, loading = (
        rows[columns.outcome],
        rows[columns.loadings if has_location else columns.stands_for],
    )
    count = weight = product = squares = splat(0.0)
    for level in range(first, first + subjects.depths[block]):
        count += rows[columns.stands_for, level]
        weight += loading[level] * loading[level]
        product += loading[level] * outcome[level]
    effect = where(weight > 0, product / weight, 0.0) if has_location else splat(0.0)
    for level in range(first, first + subjects.depths[block]):
        error = outcome[level] - effect * loading[level]
        squares += error * error
    own[ROWS], own[DF] = count, maximum(count - 1.0 * has_location, 0.0)
    own[EFFECT], own[WEIGHT], own[SQUARES] = effect, weight, squares


@routine
def _score_tau(
    subjects: Subjects, index: int, own: LaneArray, within: float, point: Floats, constant: Floats
) -> None:
    """One scoring step from a constant variance. `constant` gets the tau that is nearest to 1."""
    rows, columns, unit = as_lanes(subjects.rows), subjects.columns, subjects.unit[index]
    levels, depths = (
        subjects.levels[subjects.blocks[index] :],
        subjects.depths[subjects.blocks[index] :],
    )
    counts, size = rows[columns.stands_for], WIDTH * (levels[len(own)] - levels[0])
    for column in range(columns.tau, columns.gamma):
        plain = step = splat(0.0)
        for block in range(len(own)):
            scaling = own[block, ROWS] / (own[block, DF] * within)
            for level in range(levels[block], levels[block] + depths[block]):
                error = (
                    rows[columns.outcome, level]
                    - own[block, EFFECT] * rows[columns.loadings, level]
                )
                excess = where(own[block, DF] > 0, error * error * scaling - counts[level], 0.0)
                plain += rows[column, level] * counts[level]
                step += rows[column, level] * excess
        constant[column] = total(plain) / size
        point[column] = (total(plain) * math.log(within * unit) + total(step)) / size
    for block in range(len(own)):
        predicted = splat(0.0)
        for level in range(levels[block], levels[block] + depths[block]):
            log_variance = splat(0.0)
            for column in range(columns.tau, columns.gamma):
                log_variance += rows[column, level] * point[column]
            predicted += counts[level] * exp(log_variance)
        relative = own[block, SQUARES] * unit * own[block, ROWS] / predicted
        own[block, SQUARES] = where(own[block, DF] > 0, relative, 0.0)


@routine
def _guess_effects(own: LaneArray, within: float, guess: Guess, index: int) -> float:
    """Fill the guess, and return the log of what tau leaves of the mean variance.

    A subject's squares are the exponential of its scale effect times a chi-square.
    """
    units = rows = weight = df = between = level = square = mean = product = splat(0.0)
    for block in range(len(own)):
        effect, chi = own[block, EFFECT], own[block, SQUARES]
        units += minimum(own[block, ROWS], 1.0)
        rows += own[block, ROWS]
        weight += own[block, WEIGHT]
        # A subject's effect counts by its weight, as one with almost none is mostly noise.
        between += effect * effect * own[block, WEIGHT]
        df += own[block, DF]
        level += chi
        square += chi * chi / (own[block, DF] + 2.0)
        mean += own[block, DF] * effect
        product += chi * effect
    residual = within * total(rows) / total(weight)
    location_variance = (total(between) - within * total(units)) / total(weight)
    location_sd = math.sqrt(max(location_variance, 0.01 * residual))
    shared = (total(product) / total(level) - total(mean) / total(df)) / location_sd
    scale_variance = math.log(total(square) * total(df) / total(level) ** 2)
    # Of two effects that are too correlated, the one that has been measured worse gives way.
    least = min(shared**2 / LARGEST_CORRELATION**2, 2 * location_sd**2 / residual) + 1e-4
    scale_sd = math.sqrt(min(max(scale_variance, least), 4.0))
    guess.residual_sd[index], guess.location_sd[index] = math.sqrt(residual), location_sd
    guess.scale_sd[index] = scale_sd
    guess.correlation[index] = min(
        max(shared / scale_sd, -LARGEST_CORRELATION), LARGEST_CORRELATION
    )
    return math.log(total(level) / total(df))


@routine
def _guess_v(
    own: LaneArray, within: float, shift: float, guess: Guess, index: int, v: LaneArray
) -> None:
    """Each subject's posterior of v: given its location effect, then by Newton on its squares."""
    location_sd, scale_sd = guess.location_sd[index], guess.scale_sd[index]
    shared = guess.correlation[index] * location_sd
    for block in range(len(own)):
        gain = shared * own[block, WEIGHT] / (location_sd**2 * own[block, WEIGHT] + within)
        mean, precision = gain * own[block, EFFECT], 1.0 / (1.0 - gain * shared)
        df, chi = own[block, DF], own[block, SQUARES] * math.exp(-shift)
        weight = 0.5 * scale_sd * df
        centre = (precision * mean + weight * log((chi + 0.5) / (df + 0.5))) / (
            precision + weight * scale_sd
        )
        pull = 0.5 * scale_sd * chi * exp(-scale_sd * centre)
        curvature = precision + scale_sd * pull
        v[block, 0] = sqrt(1.0 / curvature)
        v[block, 1] = centre + (pull - weight - precision * (centre - mean)) / curvature
