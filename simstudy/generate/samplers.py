"""Exact samplers that need several uniforms a draw.

Each draw has a small generator of its own (SplitMix64), seeded by one Philox uniform, so that
no draw depends on how many numbers another one took. Impossible parameters give NaN.
"""

import math

import numpy as np
from numpy.typing import NDArray

from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import exp
from simstudy.numeric.jit import inline, kernel, routine
from simstudy.numeric.lanes import WIDTH, Lanes, any_lane, load, splat, store, where

State = NDArray[np.uint64]
# Up to this mean or number of trials, counting is quicker than splitting.
SMALL = 32
LARGEST = 2.0**53
STEPS = 8


@inline
def _uniform(state: State) -> float:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@routine
def _gamma(state: State, shape: float) -> float:
    """Marsaglia and Tsang (2000)."""
    boost = _uniform(state) ** (1 / shape) if shape < 1 else 1.0
    level = shape + (shape < 1) - 1 / 3
    while True:
        radius = math.sqrt(-2 * math.log(_uniform(state)))
        normal = radius * math.cos(2 * math.pi * _uniform(state))
        cube, uniform = (1 + normal / math.sqrt(9 * level)) ** 3, _uniform(state)
        if cube > 0 and (
            uniform < 1 - 0.0331 * normal**4
            or math.log(uniform) < normal**2 / 2 + level * (1 - cube + math.log(cube))
        ):
            return boost * level * cube


@routine
def _binomial(state: State, trials: float, chance: float) -> float:
    """Halve the trials at their median uniform, which is beta (Knuth, volume 2, 3.4.1)."""
    count = 0.0
    while trials > SMALL:
        half = trials // 2 + 1
        below = _gamma(state, half)
        median = below / (below + _gamma(state, trials + 1 - half))
        if median >= chance:
            trials, chance = half - 1, chance / median
        else:
            count, trials, chance = count + half, trials - half, (chance - median) / (1 - median)
    for _ in range(int(trials)):
        count += _uniform(state) < chance
    return count


@routine
def _poisson_jumps(state: State, mean: float) -> tuple[float, float]:
    """Jump to late arrival times, which are gamma (Knuth, as above).

    It gives the count so far, and the mean of the rest, which is at most `SMALL`.
    """
    if not 0 <= mean < LARGEST:
        return np.nan, 0.0
    count = 0.0
    while mean > SMALL:
        arrivals = mean * 0.875 // 1
        time = _gamma(state, arrivals)
        if time >= mean:
            return count + _binomial(state, arrivals - 1, mean / time), 0.0
        count, mean = count + arrivals, mean - time
    return count, mean


@inline
def _poisson_quantile(uniform: Lanes, mean: Lanes) -> Lanes:
    """Subtract the chance of each count from the uniform, until nothing is left of it.

    Both are kept multiplied by the factorial of the count, which saves a division.
    """
    chance, count = exp(-mean), splat(0.0)
    left = uniform - chance
    # Only rounding could leave something beyond the last count. Seldom asking whether to stop
    # saves more in mispredicted branches than the spare steps cost.
    for first in range(1, 4 * SMALL, STEPS):
        for step in range(first, first + STEPS):
            count += where(left > 0.0, 1.0, 0.0)
            chance *= mean
            left = left * step - chance
        if not any_lane(left > 0.0):
            break
    return count


@kernel
def gamma(draws: Floats, shapes: Floats) -> None:
    """Replace each uniform by a draw, as the other kernels here do."""
    state = np.empty(1, np.uint64)
    for i in range(len(draws)):
        state[0] = draws[i] * LARGEST
        draws[i] = _gamma(state, shapes[i]) if 0 < shapes[i] < np.inf else np.nan


@kernel
def poisson(draws: Floats, means: Floats) -> None:
    state, size = np.empty(1, np.uint64), len(draws)
    # The uniform and the mean that are left for inversion, with room for whole lanes.
    uniforms, rests = np.zeros(size + WIDTH), np.zeros(size + WIDTH)
    for i in range(size):
        state[0] = draws[i] * LARGEST
        uniforms[i], rests[i] = _uniform(state), means[i]
    for i in range(size):
        seed, draws[i] = draws[i], 0.0
        if not 0 <= means[i] <= SMALL:
            state[0] = seed * LARGEST
            draws[i], rests[i] = _poisson_jumps(state, means[i])
            uniforms[i] = _uniform(state)
    for i in range(0, size, WIDTH):
        store(uniforms, i, _poisson_quantile(load(uniforms, i), load(rests, i)))
    for i in range(size):
        draws[i] += uniforms[i]


@kernel
def binomial(draws: Floats, trials: Floats, chances: Floats) -> None:
    state = np.empty(1, np.uint64)
    for i in range(len(draws)):
        state[0] = draws[i] * LARGEST
        possible = 0 <= trials[i] < LARGEST and trials[i] % 1 == 0 and 0 <= chances[i] <= 1
        draws[i] = _binomial(state, trials[i], chances[i]) if possible else np.nan
