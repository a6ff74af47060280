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


def delta_method(derivatives: Floats, covariance: Floats) -> Floats:
    """The covariance of values that have these derivatives (k, sets, values)."""
    jacobian = np.ascontiguousarray(derivatives.transpose(1, 2, 0))
    return jacobian @ covariance @ jacobian.mT
