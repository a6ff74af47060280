"""Derivatives that are exact to rounding: f'(x) is the imaginary part of f(x + i h), over h.

The function must be analytic, so it may use no `abs`, `hypot` or conjugate.
"""

from collections.abc import Callable

import numpy as np

from simstudy.numeric.arrays import Floats

COMPLEX_STEP = 1e-30


def slopes(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """The derivative by each entry of the last axis of `points`, on a new first axis."""
    size = points.shape[-1]
    moves = np.eye(size).reshape(size, *(1,) * (points.ndim - 1), size)
    return function(points + 1j * COMPLEX_STEP * moves).imag / COMPLEX_STEP


def delta_method(
    function: Callable[[Floats], Floats], points: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """`function(points)` and its covariance, for points (sets, k) with covariance (sets, k, k)."""
    jacobian = np.ascontiguousarray(slopes(function, points).transpose(1, 2, 0))
    return function(points), jacobian @ covariance @ jacobian.mT
