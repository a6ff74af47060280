"""The unconstrained parameters that the optimiser moves.

After beta, tau, gamma and delta come the free entries of K and of a factor of the location effects'
covariance, and then what ties the two together. Every boundary is an ordinary point.

With one scale effect, the ties are the parts that it shares with each z, and its entry of K is the
part that is its own. Unlike correlations, these keep their meaning where the effect is near 0, as
it is where Type I error is measured. Where a lone location effect is the weaker in a data set, the
two change roles. With two scale effects, the ties are angles that turn each z toward each v.
"""

from functools import cache
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np

from simstudy.fit.free_entries import free_entries, terms_code
from simstudy.fit.location_scale.arrays import Parameters
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import Fixed, lean_kernel
from simstudy.numeric.lanes import local
from simstudy.numeric.linalg import dot, semidefinite_cholesky
from simstudy.numeric.optimizer import Derivatives
from simstudy.numeric.unrolled import Memory, Number, Numbers, fixed_tuple, slopes, unrolled

# Keeps K from 0, where the direction of what the scale effect shares has no meaning.
SMALLEST_SCALE_SD = 1e-8


class Pattern(NamedTuple):
    """Which effects covary; it is compiled in. The scale's effects come first."""

    scale: Fixed
    latent: Fixed
    # A `terms_code`.
    terms: Fixed
    ties: Fixed
    # The numbers of free parameters and of entries in the effects' factor.
    free: Fixed
    cells: Fixed

    @property
    def entries(self) -> list[tuple[int, int]]:
        return free_entries(self.terms)


@cache
def pattern_of(orders: tuple[int, ...], scale: int, correlated: bool) -> Pattern:
    """`orders` has each term's number of effects."""
    latent, terms = sum(orders), terms_code(orders)
    ties = correlated * scale * (latent - scale)
    free = len(free_entries(terms)) + ties
    return fixed_tuple(Pattern, scale, latent, terms, ties, free, comb(latent + 1, 2))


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

    def parameters(self, sets: Ints, points: Floats) -> Parameters:
        factors = np.empty((len(points), self.pattern.latent, self.pattern.latent))
        _expand_each(self.pattern, self.swapped[sets], points, factors)
        return Parameters(points, factors)

    def chain(self, sets: Ints, points: Floats, value: Floats, found: Floats) -> Derivatives:
        """From derivatives by the `Parameters`, as `Answer.derivatives` holds them."""
        result = Derivatives(value, np.empty(points.shape), np.empty((*points.shape, self.size)))
        _chain_each(self.pattern, self.swapped[sets], points, found, result)
        return result

    def factors(self, free: Floats) -> Floats:
        """F for each data set, from free parameters (..., sets, free) that may be complex."""
        found = _factor(self.pattern, np.moveaxis(free, -1, 0), self.swapped)
        return np.moveaxis(found, (0, 1), (-2, -1))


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
    """A matrix whose lower triangle is that of (K, 0; A, L L')."""
    factor, scale = _factor(pattern, free, swapped), pattern.scale
    covariance, found = factor @ factor.T, factor.copy()
    if scale == 1 and pattern.ties:
        found[:, 0] = covariance[:, 0] * (1 / np.sqrt(covariance[0, 0] + SMALLEST_SCALE_SD**2))
    shared = found[scale:, :scale]
    found[scale:, scale:] = covariance[scale:, scale:] - shared @ shared.T
    return found


@unrolled
def _write_cells(pattern: Pattern, free: Memory, swapped: Number, out: Memory) -> None:
    out.write(_cells(pattern, free.read(pattern.free), swapped))


@lean_kernel
def _expand_each(pattern: Pattern, swapped: Floats, points: Floats, factors: Floats) -> None:
    scale = pattern.scale
    for index in range(len(points)):
        _write_cells(pattern, points[index][-pattern.free :], swapped[index], factors[index])
        semidefinite_cholesky(factors[index, scale:, scale:], pattern.latent - scale)


@unrolled
def _write_slopes(
    pattern: Pattern,
    free: Memory,
    swapped: Number,
    gradient: Memory,
    jacobian: Memory,
    bends: Memory,
) -> None:
    """The cells' slopes (free, cells), and their second derivatives weighted by `gradient`."""
    by = free.read(pattern.free)
    found = slopes(_cells(pattern, by, swapped)[np.tril_indices(pattern.latent)], by).T
    jacobian.write(found)
    bends.write(slopes(found @ gradient.read(pattern.cells), by))


@lean_kernel
def _chain_each(
    pattern: Pattern, swapped: Floats, points: Floats, found: Floats, result: Derivatives
) -> None:
    """Fill the gradient and the Hessian's lower triangle."""
    cells, leading = pattern.cells, points.shape[1] - pattern.free
    jacobian, bends = local(0.0, pattern.free, cells), local(0.0, pattern.free, pattern.free)
    carried = local(0.0, cells)
    for index in range(len(points)):
        old, gradient, hessian = found[index], result.gradient[index], result.hessian[index]
        _write_slopes(
            pattern, points[index][leading:], swapped[index], old[-1][leading:], jacobian, bends
        )
        for a in range(leading):
            gradient[a] = old[-1, a]
            for b in range(a + 1):
                hessian[a, b] = old[a, b]
        for a in range(pattern.free):
            gradient[leading + a] = dot(jacobian[a], old[-1][leading:], cells)
            for b in range(leading):
                hessian[leading + a, b] = dot(jacobian[a], old[b][leading:], cells)
            for b in range(cells):
                carried[b] = dot(jacobian[a], old[leading + b][leading:], cells)
            for b in range(a + 1):
                hessian[leading + a, leading + b] = bends[a, b] + dot(jacobian[b], carried, cells)
