"""`exp` and `log` of a float or of lanes, inlined so that loops over them stay vectorised.

Both are within a few units in the last place.
"""

import math
from typing import Any

from llvmlite import ir

from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import WIDTH, Lanes, llvm, maximum, minimum, of_lanes, where

# log(2) in two parts, so that a whole multiple of the first is exact.
LOG2_HIGH, LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
# Adding this to a small whole number leaves it in the low bits of the sum.
SHIFTER = 2.0**MANTISSA_BITS
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))


def _bits(builder: Any, value: Any) -> Any:
    word = ir.IntType(64)
    vector = isinstance(value.type, ir.VectorType)
    return builder.bitcast(value, ir.VectorType(word, WIDTH) if vector else word)


_nearest_whole = of_lanes(llvm("rint"))


@of_lanes
def _power_of_two(builder: Any, whole: Any) -> Any:
    bits = _bits(builder, builder.fadd(whole, whole.type(SHIFTER + EXPONENT_BIAS)))
    return builder.bitcast(builder.shl(bits, bits.type(MANTISSA_BITS)), whole.type)


@of_lanes
def _binary_exponent(builder: Any, value: Any) -> Any:
    """The whole k that puts value / 2^k between sqrt(1/2) and sqrt(2)."""
    bits = _bits(builder, value)
    above = builder.sub(bits, bits.type(SQRT_HALF_BITS))
    return builder.sitofp(builder.ashr(above, bits.type(MANTISSA_BITS)), value.type)


@inline
def polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Lowest power first, to a degree of 3 or more. Even and odd powers are summed side by side."""
    square, last = x * x, len(coefficients) - 1
    upper = square * coefficients[last] + coefficients[last - 2]
    lower = square * coefficients[last - 1] + coefficients[last - 3]
    for power in range(last - 4, 0, -2):
        upper = upper * square + coefficients[power]
        lower = lower * square + coefficients[power - 1]
    paired = upper * x + lower
    return paired if last % 2 else paired * x + coefficients[0]


@inline
def exp(x: Lanes) -> Lanes:
    """Exactly 0 below about -708.7, and infinite above 709.4."""
    x = minimum(maximum(x, -709.0), 710.0)
    exponent = _nearest_whole(x * (1 / math.log(2)))
    rest = x - exponent * LOG2_HIGH - exponent * LOG2_LOW
    return polynomial(EXP_SERIES, rest) * _power_of_two(exponent)


@inline
def log(x: Lanes) -> Lanes:
    """A positive number below 1e-307 or above 1e307 counts as 0 or as infinite."""
    small = where(x >= 0.0, -math.inf, math.nan)
    return where(x > 1e-307, where(x < 1e307, log_of_positive(x), math.inf), small)


@inline
def log_of_positive(x: Lanes) -> Lanes:
    exponent = _binary_exponent(x)
    mantissa = x * _power_of_two(-exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return exponent * math.log(2) + ratio * polynomial(ATANH_SERIES, ratio * ratio)
