"""The one optimiser: trust-region Newton, for a whole batch of problems in step.

Python runs once a pass, and each pass evaluates only the problems that are still open. No
problem's path depends on another's. Parameters should be of order 1, and unconstrained: a
bounded one enters as a square or a cosine, and its boundary is then an ordinary maximum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.linalg import dot
from simstudy.numeric.trust_region import best_step

LARGEST_RADIUS, STALLED_RADIUS = 1e4, 1e-9
ROUNDING = 1e-13


class Derivatives(NamedTuple):
    """Shapes (n,), (n, k) and (n, k, k). Only the Hessian's lower triangle is read."""

    value: Floats
    gradient: Floats
    hessian: Floats


# Called with the open problems' indices and one point for each. An impossible point gives NaN
# or minus infinity.
Objective = Callable[[Ints, Floats], Derivatives]


class Optimum(NamedTuple):
    """One row for each start.

    Where it converged, the objective's last call for a problem was at `point`, and `step` is
    Newton's step from there.
    """

    point: Floats
    value: Floats
    gradient: Floats
    hessian: Floats
    step: Floats
    converged: Bools
    passes: Ints

    @classmethod
    def blank(cls, start: Floats) -> "Optimum":
        """Before the first pass."""
        count, size = start.shape
        unknown = (np.full((count, *shape), np.nan) for shape in ((), (size,), (size, size)))
        converged, passes = np.zeros(count, np.bool_), np.zeros(count, np.int64)
        return cls._make([start.copy(), *unknown, np.zeros_like(start), converged, passes])

    def put(self, rows: Ints, found: "Optimum", chosen: Ints | Bools | slice = slice(None)) -> None:
        """Overwrite these rows with the chosen ones of another."""
        for kept, new in zip(self, found, strict=True):
            kept[rows] = new[chosen]


class _Search(NamedTuple):
    trial: Floats
    radius: Floats
    promised: Floats
    work: Floats
    tolerance: float
    noise: float


def maximize(
    objective: Objective,
    start: Floats,
    sets: Ints | None = None,
    *,
    tolerance: float = 1e-11,
    noise: float = 0.0,
    first_radius: Floats | float = 1.0,
    max_passes: int = 200,
) -> Optimum:
    """Climb from each row of `start` until a step promises less than `tolerance`.

    The objective knows row `i` as problem `sets[i]`. `noise` is how far its values may stray
    from its derivatives, as under quadrature.
    """
    count, size = start.shape
    sets = np.arange(count) if sets is None else sets
    trial = np.array(start, dtype=np.float64, order="C")
    best = Optimum.blank(trial)
    radius, work = np.full(count, first_radius, np.float64), np.empty((size + 1, size))
    search = _Search(trial, radius, np.zeros(count), work, float(tolerance), float(noise))
    active = np.arange(count)
    for _ in range(max_passes):
        if not len(active):
            break
        found = objective(sets[active], trial[active])
        found = Derivatives(*map(np.ascontiguousarray, found))
        active = active[: _advance(best, search, found, active)]
    return best


@lean_kernel
def _advance(best: Optimum, search: _Search, found: Derivatives, active: Ints) -> int:
    """Judge each trial and propose the next. Open problems move to the front of `active`."""
    remaining, size = 0, best.point.shape[1]
    for row in range(len(active)):
        problem = active[row]
        accepted = _judge(best, search, found, row, problem)
        best.passes[problem] += 1
        if accepted:
            _accept(best, search, found, row, problem)
        if math.isnan(best.value[problem]) or search.radius[problem] < STALLED_RADIUS:
            continue
        step, radius = best.step[problem], search.radius[problem]
        gain = 0.0
        if size:
            gain = best_step(
                best.gradient[problem], best.hessian[problem], radius, step, search.work
            )
        # A small gain counts only if it is not small merely because the radius is.
        free = size == 0 or radius >= 0.01 or dot(step, step, size) < 0.25 * radius**2
        if gain < search.tolerance and free:
            best.converged[problem] = accepted
            for index in range(size):
                if not accepted or radius**2 < 2 * dot(step, step, size):
                    step[index] = 0.0
            if accepted:
                continue
        search.promised[problem] = gain
        for index in range(size):
            search.trial[problem, index] = best.point[problem, index] + step[index]
        active[remaining] = problem
        remaining += 1
    return remaining


@routine
def _judge(best: Optimum, search: _Search, found: Derivatives, row: int, problem: int) -> bool:
    """Whether to move to the trial; the radius follows how well it kept its promise."""
    size, check = best.point.shape[1], found.value[row]
    for index in range(size):
        check += found.gradient[row, index]
        for other in range(index + 1):
            check += found.hessian[row, index, other]
    if best.passes[problem] == 0 or size == 0:
        return math.isfinite(check)
    gain = found.value[row] - best.value[problem] if math.isfinite(check) else -math.inf
    gain += ROUNDING * (1 + abs(best.value[problem]))
    accepted = gain + search.noise >= 0
    length = math.sqrt(dot(best.step[problem], best.step[problem], size))
    if length and gain < 0.25 * search.promised[problem]:
        search.radius[problem] = (0.6 if accepted and search.noise else 0.3) * length
    elif gain > 0.7 * search.promised[problem]:
        search.radius[problem] = min(max(search.radius[problem], 2.5 * length), LARGEST_RADIUS)
    return accepted


@routine
def _accept(best: Optimum, search: _Search, found: Derivatives, row: int, problem: int) -> None:
    size, hessian = best.point.shape[1], best.hessian[problem]
    best.value[problem] = found.value[row]
    for index in range(size):
        best.point[problem, index] = search.trial[problem, index]
        best.gradient[problem, index] = found.gradient[row, index]
        for other in range(index + 1):
            hessian[index, other] = hessian[other, index] = found.hessian[row, index, other]
