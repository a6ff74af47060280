"""The unconstrained parameters that the optimiser moves.

After beta, tau, gamma and delta come the free entries of K and of a factor of the location effects'
covariance, and then what ties the two together. Every boundary is an ordinary point.

With one scale effect, the ties are the parts that it shares with each z, and its entry of K is the
part that is its own. Unlike correlations, these keep their meaning where the effect is near 0, as
it is where Type I error is measured. Where a lone location effect is the weaker in a data set, the
two change roles. With two scale effects, the ties are angles that turn each z toward each v.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.linalg import semidefinite_factors
from simstudy.numeric.symbols import Number, Numbers, mirrored, slopes
from simstudy.numeric.traced import Array, loop, root_of, totals

# Keeps K from 0, where the direction of what the scale effect shares has no meaning.
SMALLEST_SCALE_SD = 1e-8


class Pattern(NamedTuple):
    """Which effects covary; it is compiled in. The scale's effects come first."""

    scale: int
    latent: int
    # The row and column of each free entry, and the number of ties.
    entries: tuple[tuple[int, int], ...]
    ties: int

    @property
    def free(self) -> int:
        return len(self.entries) + self.ties


class Working(NamedTuple):
    pattern: Pattern
    # How many coefficients come before the free parameters.
    leading: int
    # 1 for each data set whose location effect is the one with a part of its own.
    swapped: Floats

    @property
    def size(self) -> int:
        return self.leading + self.pattern.free

    @property
    def kinds(self) -> str:
        """As for `model.structures.Form`."""
        entries = "".join("s" if row == column else "f" for row, column in self.pattern.entries)
        ties = ("f" if self.pattern.scale == 1 else "a") * self.pattern.ties
        return "f" * self.leading + entries + ties

    def factors(self, free: Floats, sets: Ints | slice = slice(None)) -> Floats:
        """F for each data set, from free parameters (..., sets, free) that may be complex."""
        found = _factor(self.pattern, np.moveaxis(free, -1, 0), self.swapped[sets])
        return np.moveaxis(found, (0, 1), (-2, -1))

    def kernel_factors(self, sets: Ints, points: Floats) -> Floats:
        factors = self.factors(points[:, self.leading :], sets)
        return semidefinite_factors(factors @ factors.mT)


def _factor(pattern: Pattern, free: Numbers, swapped: Number) -> Numbers:
    """F, where the effects' covariance is F F'. A batch adds axes at the end."""
    factor = np.zeros((pattern.latent, pattern.latent, *free.shape[1:]), free.dtype)
    ties = free[len(pattern.entries) :]
    factor[tuple(np.transpose(pattern.entries))] = free[: len(pattern.entries)]
    if pattern.scale == 1 and pattern.ties:
        factor[0, 1:], factor[1, 0] = (1 - swapped) * ties, swapped * ties[0]
    elif pattern.ties:
        planes = product(range(pattern.scale), range(pattern.scale, pattern.latent))
        own = factor[pattern.scale :].swapaxes(0, 1)
        for (v, z), cos, sin in zip(planes, np.cos(ties), np.sin(ties), strict=True):
            own[v], own[z] = own[v] * cos + own[z] * sin, own[z] * cos - own[v] * sin
    return factor


def _cells(pattern: Pattern, free: Numbers, swapped: Number) -> Numbers:
    """A matrix whose lower triangle is that of (K, 0; A, L L'), by which `Information` is taken."""
    factor, scale = _factor(pattern, free, swapped), pattern.scale
    covariance, found = factor @ factor.T, factor.copy()
    if scale == 1 and pattern.ties:
        found[:, 0] = covariance[:, 0] * (1 / np.sqrt(covariance[0, 0] + SMALLEST_SCALE_SD**2))
    shared = found[scale:, :scale]
    found[scale:, scale:] = covariance[scale:, scale:] - shared @ shared.T
    return found


def _free(pattern: Pattern, point: Array) -> Numbers:
    return point[np.arange(-pattern.free, 0) + point.extents[0]]


def kernel_factor(pattern: Pattern, point: Array, swapped: Number) -> Numbers:
    """(K, 0; A, L), in a traced kernel."""
    found, scale = np.tril(_cells(pattern, _free(pattern, point), swapped)), pattern.scale
    found[scale:, scale:] = root_of(found[scale:, scale:])
    return found


def chain(
    pattern: Pattern, point: Array, swapped: Number, sums: Array, gradient: Array, hessian: Array
) -> None:
    """From `Information.totals`, fill the gradient and the Hessian's lower triangle."""
    leading, last = point.extents[0] - pattern.free, sums.extents[1]
    free, lower = _free(pattern, point), np.tril_indices(pattern.latent)
    own, cells = np.arange(pattern.free) + leading, np.arange(len(lower[0])) + leading
    jacobian = slopes(_cells(pattern, free, swapped)[lower], free).T
    slope = gradient[own] = jacobian @ totals(sums[last][cells])
    corner = jacobian @ mirrored(totals([sums[a][cells] for a in cells])) @ jacobian.T
    for a, row in zip(own, corner + slopes(slope, free), strict=True):
        hessian[a][own] = row
    for a in loop(leading):
        gradient[a] = totals(sums[last, a])
        hessian.T[a][own] = jacobian @ totals(sums.T[a][cells])
        for b in loop(a + 1):
            hessian[a, b] = totals(sums[a, b])
