"""The step that most raises a quadratic within a radius.

It is Newton's step under a Hessian that is shifted just enough to make the step a short ascent
(More and Sorensen 1983). Eight shifts are tried at a time, one in each lane.
"""

import math

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.numeric.jit import routine
from simstudy.numeric.lanes import WIDTH, as_lanes, load, local, splat, sqrt, total, where
from simstudy.numeric.linalg import cholesky, dot, solve

MAX_ROUNDS = 12
# Where the shifts lie between their bounds: while the lower one is 0, and once it is not.
PLACES = np.r_[0, 3.0 ** np.arange(2 - WIDTH, 1), np.arange(1, WIDTH + 1) / WIDTH]
# A shifted step leans aside by up to this share of the radius, which takes it off a saddle.
LEAN = 0.02


@routine
def best_step(
    gradient: Floats, hessian: Floats, radius: float, step: Floats, work: Floats
) -> float:
    """Fill `step` and return the gain that it promises. `work` is (size + 1, size, WIDTH)."""
    size, factor = len(gradient), as_lanes(work)
    steps, tried = factor[size], local(0.0, 2, WIDTH)
    shifts, lengths = tried[0], tried[1]
    # This shift surely gives a positive definite matrix and a step within the radius.
    squares = 0.0
    for row in range(size):
        squares += dot(hessian[row], hessian[row], size)
    low = 0.0
    high = 1e-12 + math.sqrt(dot(gradient, gradient, size)) / radius + 2 * math.sqrt(squares)
    for _ in range(MAX_ROUNDS):
        shift = low + (high - low) * load(PLACES, WIDTH * (low > 0))
        for row in range(size):
            steps[row] = gradient[row] + shift * (LEAN * radius * math.pi / (row + math.pi))
            for column in range(row + 1):
                factor[row, column] = splat(-hessian[row, column])
            factor[row, row] += shift
        pivot = cholesky(factor, size)
        solve(factor, steps, size)
        length = where(pivot > 0, sqrt(dot(steps, steps, size)), math.inf)
        as_lanes(tried)[0], as_lanes(tried)[1] = shift, length
        # The first lane whose step is short enough.
        lane = min(int(total(where(length <= 1.1 * radius, 0.0, 1.0))), WIDTH - 1)
        if shifts[lane] == 0 or lengths[lane] >= 0.75 * radius:
            break
        low, high = shifts[lane - 1] if lane else low, shifts[lane]
    gain = 0.0
    for row in range(size):
        step[row] = work[size, row, lane]
        slope = gradient[row] + 0.5 * hessian[row, row] * step[row]
        for column in range(row):
            slope += hessian[row, column] * step[column]
        gain += slope * step[row]
    return gain
