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
from simstudy.numeric.lanes import WIDTH, aligned_zeros
from simstudy.numeric.linalg import dot
from simstudy.numeric.trust_region import best_step

STALLED_RADIUS, ROUNDING = 1e-9, 1e-13
# A last step so long, for so little gain, would leave a curved ridge by its tangent.
LONG_STEP, IDLE_GAIN = 0.02, 1e-5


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

    def is_flat(self, longest: float) -> Bools:
        """Whether the last step is longer or withheld, so that the Hessian is not the top's."""
        step = np.abs(self.step).max(axis=1, initial=0)
        return self.converged & ((step == 0) | (step > longest))

    def stepped(self) -> "Optimum":
        """With the points and values that the last step promises, where it converged."""
        step = np.where(self.converged[:, None], self.step, 0)
        gain = (step * self.gradient).sum(axis=1) / 2
        return self._replace(point=self.point + step, value=self.value + gain)


class _Search(NamedTuple):
    radius: Floats
    promised: Floats
    tolerance: Floats
    noise: Floats
    work: Floats
    largest_radius: float


def maximize(
    objective: Objective,
    start: Floats,
    sets: Ints | None = None,
    *,
    tolerance: Floats | float = 1e-11,
    noise: Floats | float = 0.0,
    first_radius: Floats | float = 1.0,
    largest_radius: float = 1e4,
    max_passes: int = 200,
) -> Optimum:
    """Climb from each row of `start` until a step promises less than `tolerance`.

    The objective knows row `i` as problem `sets[i]`. `noise` is how far its values may stray
    from its derivatives, as under quadrature.
    """
    count, size = start.shape
    best, active = Optimum.blank(np.ascontiguousarray(start, np.float64)), np.arange(count)
    sets = active.copy() if sets is None else sets
    each = (np.full(count, own, np.float64) for own in (first_radius, 0, tolerance, noise))
    search = _Search._make([*each, aligned_zeros(size + 1, size, WIDTH), float(largest_radius)])
    for _ in range(max_passes):
        if not len(active):
            break
        found = objective(sets[active], best.point[active] + best.step[active])
        found = Derivatives(*map(np.ascontiguousarray, found))
        active = active[: _advance(best, search, found, active)]
    return best


@lean_kernel
def _advance(best: Optimum, search: _Search, found: Derivatives, active: Ints) -> int:
    """Judge each trial and propose the next. Open problems move to the front of `active`."""
    remaining, size = 0, best.point.shape[1]
    for row, problem in enumerate(active):
        point, step = best.point[problem], best.step[problem]
        gradient, hessian = best.gradient[problem], best.hessian[problem]
        accepted = _judge(best, search, found, row, problem)
        best.passes[problem] += 1
        if accepted:
            best.value[problem], best.converged[problem] = found.value[row], size == 0
            for a in range(size):
                point[a], gradient[a] = point[a] + step[a], found.gradient[row, a]
                for b in range(a + 1):
                    hessian[a, b] = hessian[b, a] = found.hessian[row, a, b]
        radius = search.radius[problem]
        if math.isnan(best.value[problem]) or radius < STALLED_RADIUS or size == 0:
            continue
        gain = search.promised[problem] = best_step(gradient, hessian, radius, step, search.work)
        length = math.sqrt(dot(step, step, size))
        # A small gain counts only if it is not small merely because the radius is.
        ended = gain < search.tolerance[problem] and (radius >= 0.01 or length < 0.5 * radius)
        best.converged[problem] = ended and accepted
        idle = length > LONG_STEP and gain < IDLE_GAIN
        if ended and (idle or length > 0.7 * radius or not accepted):
            for a in range(size):
                step[a] = 0.0
        if not best.converged[problem]:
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
    if best.passes[problem] == 0:
        return math.isfinite(check)
    gain = found.value[row] - best.value[problem] if math.isfinite(check) else -math.inf
    gain += ROUNDING * (1 + abs(best.value[problem]))
    accepted = gain + search.noise[problem] >= 0
    step, promised, radii = best.step[problem], search.promised[problem], search.radius
    length = math.sqrt(dot(step, step, size))
    if length and gain < 0.25 * promised:
        radii[problem] = (0.6 if accepted and search.noise[problem] else 0.3) * length
    elif gain > 0.7 * promised:
        radii[problem] = max(radii[problem], min(2.5 * length, search.largest_radius))
    return accepted
