"""The unconstrained parameters that the optimiser moves.

After beta, tau, gamma and delta come the free entries of K and of a factor L of the location
effects' covariance, then angles. B is (0, L) turned by those angles, each in the plane of one v
and one z. Every boundary is then an ordinary point. An angle means little where an effect is near
0, as it is where Type I error is measured. So with one scale effect, K and the angles are taken as
the polar form of what the optimiser sees: the part of that effect which is its own, and the parts
which it shares. Where a lone location effect is the weaker in a data set, L takes the place of K.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.standardise import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.linalg import dot
from simstudy.numeric.optimizer import Derivatives

NONE = -1
SMALLEST_RADIUS = 1e-8


class Working(NamedTuple):
    # How many coefficients come first, and how many scale effects there are.
    leading: int
    scale: int
    # (entries, 2) and (angles, 2): a row and a column of K above B; the two columns of a plane.
    entries: Ints
    planes: Ints
    # (coefficients of K and B, 2): their rows and columns.
    cells: Ints
    # How many angles are a polar form: all or none. Then each data set's entry for its radius.
    polar: int
    weaker: Ints

    @property
    def size(self) -> int:
        return self.leading + len(self.entries) + len(self.planes)

    @property
    def kinds(self) -> str:
        """As for `model.structures.Form`."""
        entries = "".join("s" if row == column else "f" for row, column in self.entries)
        return "f" * self.leading + entries + ("f" if self.polar else "a") * len(self.planes)


def working_of(problem: Problem, correlated: bool) -> Working:
    """Only the effects of one term covary."""
    terms, scale = problem.terms, int(problem.shape.scale)
    latent = range(len(terms))
    entries = [(a, b) for a in latent for b in range(a + 1) if terms[a] == terms[b]]
    planes = [(a, b) for a in reversed(range(scale)) for b in latent[scale:] if correlated]
    cells = [(a, b) for a in latent for b in latent if b <= a or a >= scale]
    pairs = [np.array(found, np.int64).reshape(-1, 2) for found in (entries, planes, cells)]
    weaker = np.zeros(len(problem.design), np.int64)
    leading, polar = problem.subjects.columns.scale_factor, len(planes) * (scale == 1)
    return Working(leading, scale, pairs[0], pairs[1], pairs[2], polar, weaker)


class Expansion(NamedTuple):
    coefficients: Floats
    # The free parameters after the leading ones, in polar form.
    free: Floats
    # The derivatives of K and B by the working parameters: (rows, free, cells).
    jacobian: Floats
    weaker: Ints


def expand(working: Working, sets: Ints, points: Floats) -> Expansion:
    """The kernels' coefficients."""
    count, leading, cells = len(points), working.leading, len(working.cells)
    free = points[:, leading:].copy()
    found = Expansion(
        np.empty((count, leading + cells)),
        free,
        np.empty((*free.shape, cells)),
        working.weaker[sets],
    )
    found.coefficients[:, :leading] = points[:, :leading]
    _expand(working, found, _scratch(working))
    return found


def chain(working: Working, at: Expansion, value: Floats, found: Floats) -> Derivatives:
    """From derivatives by the coefficients, as `Answer.derivatives` holds them."""
    count, size, leading = len(value), working.size, working.leading
    result = Derivatives(value, np.empty((count, size)), np.zeros((count, size, size)))
    result.gradient[:, :leading] = found[:, -1, :leading]
    result.hessian[:, :leading, :leading] = found[:, :leading, :leading]
    bends = np.empty((size - leading, size - leading + 1))
    _chain(working, at, found, result, _scratch(working), bends)
    return result


def _scratch(working: Working) -> Floats:
    """K above B, then a row for their cells."""
    latent = working.cells[-1, 0] + 1
    return np.empty((latent + 1, len(working.cells)))


@routine
def _differentiate(
    working: Working, free: Floats, first: int, second: int, scratch: Floats
) -> None:
    """Fill the cells of K and B, differentiated by up to two of the free parameters."""
    latent, entries = len(scratch) - 1, len(working.entries)
    by_entries = (0 <= first < entries) + (0 <= second < entries)
    for row in range(latent):
        for column in range(latent):
            scratch[row, column] = 0.0
    for index in range(entries):
        row, column = working.entries[index, 0], working.entries[index, 1]
        if by_entries == 0:
            scratch[row, column] = free[index]
        elif by_entries == 1 and (index == first or index == second):  # noqa: SIM109
            scratch[row, column] = 1.0
    for plane in range(len(working.planes) - 1, -1, -1):
        v, z = working.planes[plane, 0], working.planes[plane, 1]
        order = (entries + plane == first) + (entries + plane == second)
        cosine, sine = math.cos(free[entries + plane]), math.sin(free[entries + plane])
        for _ in range(order):
            cosine, sine = -sine, cosine
        for row in range(latent):
            along_v, along_z = scratch[row, v], scratch[row, z]
            for column in range(latent if order else 0):
                scratch[row, column] = 0.0
            if row >= working.scale:
                scratch[row, v] = cosine * along_v + sine * along_z
                scratch[row, z] = cosine * along_z - sine * along_v
    for cell in range(len(working.cells)):
        scratch[latent, cell] = scratch[working.cells[cell, 0], working.cells[cell, 1]]


@routine
def _from_polar(slopes: Floats, entry: int, angle: int, radius: float, turn: float) -> None:
    """Turn each column of derivatives by a radius and an angle into those by their two parts."""
    cosine, sine = math.cos(turn), math.sin(turn)
    for column in range(slopes.shape[1]):
        outward, around = (
            slopes[entry, column],
            slopes[angle, column] / max(radius, SMALLEST_RADIUS),
        )
        slopes[entry, column] = cosine * outward - sine * around
        slopes[angle, column] = sine * outward + cosine * around


@lean_kernel
def _expand(working: Working, found: Expansion, scratch: Floats) -> None:
    first = len(working.entries)
    for index in range(len(found.free)):
        free, slopes, entry = found.free[index], found.jacobian[index], found.weaker[index]
        for angle in range(first + working.polar - 1, first - 1, -1):
            own, shared = free[entry], free[angle]
            free[entry], free[angle] = math.hypot(own, shared), math.atan2(shared, own)
        for by in range(NONE, len(free)):
            _differentiate(working, free, by, NONE, scratch)
            target = found.coefficients[index][working.leading :] if by == NONE else slopes[by]
            for cell in range(len(target)):
                target[cell] = scratch[-1, cell]
        radius = free[entry]
        for angle in range(first, first + working.polar):
            _from_polar(slopes, entry, angle, radius, free[angle])
            radius *= math.cos(free[angle])


@routine
def _bend(
    working: Working, free: Floats, entry: int, gradient: Floats, scratch: Floats, bends: Floats
) -> None:
    """Fill the second derivatives, then the first, of K and B's cells weighted by `gradient`."""
    first = len(working.entries)
    for a in range(len(free)):
        for b in range(NONE, a + 1):
            bends[a, b] = 0.0
            # K and B are linear in the entries.
            if a >= first or b == NONE:
                _differentiate(working, free, a, b, scratch)
                bends[a, b] = dot(scratch[-1], gradient, len(gradient))
            if b != NONE:
                bends[b, a] = bends[a, b]
    radius = free[entry]
    for angle in range(first, first + working.polar):
        bends[angle, angle] += radius * bends[entry, NONE]
        bends[angle, entry] -= bends[angle, NONE] / max(radius, SMALLEST_RADIUS)
        bends[entry, angle] = bends[angle, entry]
        _from_polar(bends, entry, angle, radius, free[angle])
        _from_polar(bends[:, :NONE].T, entry, angle, radius, free[angle])
        radius *= math.cos(free[angle])


@lean_kernel
def _chain(
    working: Working,
    at: Expansion,
    found: Floats,
    result: Derivatives,
    scratch: Floats,
    bends: Floats,
) -> None:
    leading, cells = working.leading, len(working.cells)
    for index in range(len(found)):
        slopes, hessian, gradient = at.jacobian[index], found[index], found[index, -1][leading:]
        _bend(working, at.free[index], at.weaker[index], gradient, scratch, bends)
        for a in range(len(slopes)):
            result.gradient[index, leading + a] = dot(slopes[a], gradient, cells)
            row = result.hessian[index, leading + a]
            for b in range(a + 1):
                row[leading + b] = bends[a, b]
            for cell in range(cells):
                for other in range(leading):
                    row[other] += slopes[a, cell] * hessian[leading + cell, other]
                for other in range(cells):
                    entry = hessian[leading + max(cell, other), leading + min(cell, other)]
                    for b in range(a + 1):
                        row[leading + b] += slopes[a, cell] * entry * slopes[b, other]
