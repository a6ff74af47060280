"""Student's t at a different df for each number, in tens of nanoseconds and to full accuracy."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import polynomial

from simstudy.numeric.arrays import Floats
from simstudy.numeric.jit import inline, lean_kernel, routine

# The expansion is asymptotic in df / 2, and exact to rounding from here on.
LARGE_HALF_DF = 8.0
PIECES, DEGREE = 128, 7
NEGLIGIBLE = 1e-17


def _expansion(terms: int) -> Floats:
    """The coefficients of (sinh(s / 2) / (s / 2))^(-1/2) in powers of s^2."""
    base = [1 / (4**n * math.factorial(2 * n + 1)) for n in range(terms)]
    power = [1.0]
    for n in range(1, terms):
        power.append(sum((k / 2 - n) * base[k] * power[n - k] for k in range(1, n + 1)) / n)
    return np.array(power)


EXPANSION = _expansion(22)


@routine
def tails(t: float, df: float) -> float:
    """P(|T| > |t|), which is the incomplete beta I_x(df / 2, 1 / 2) at x = df / (df + t^2).

    With x = exp(-s), the beta integrand is a gamma density in s times a function near 1, whose
    series gives a sum of incomplete gammas. A small df is first raised by the beta's recurrence.
    """
    if df > 1e30:
        return math.erfc(abs(t) * math.sqrt(0.5))
    ratio, half = t * t / df, df / 2
    if not (df > 0 and ratio >= 0):
        return math.nan
    s = math.log1p(ratio)
    if s > 2:
        return _far_tails(s, half)
    steps = max(math.ceil(LARGE_HALF_DF - min(half, LARGE_HALF_DF)), 0)
    rate = half + steps - 0.25
    decay, root, per_rate = math.exp(-rate * s), math.sqrt(rate * s), 1 / rate
    upper, whole, edge = math.erfc(root), 1.0, root * decay * per_rate / math.sqrt(math.pi)
    upper_sum, whole_sum = upper, whole
    for n in range(1, len(EXPANSION)):
        first, second = (2 * n - 1.5) * per_rate, (2 * n - 0.5) * per_rate
        upper, whole = first * second * upper + (second + s) * edge, first * second * whole
        edge *= s * s
        upper_sum += EXPANSION[n] * upper
        whole_sum += EXPANSION[n] * whole
        if abs(EXPANSION[n]) * upper <= NEGLIGIBLE * upper_sum:
            break
    if steps:
        term = decay * math.sqrt(rate * ratio / math.pi / math.sqrt(1 + ratio) ** 3)
        for step in range(steps):
            term *= (1 + ratio) / (half + steps - step - 0.5)
            upper_sum += term
            term *= half + steps - step - 1
    return min(upper_sum / whole_sum, 1.0)


@routine
def _far_tails(s: float, half: float) -> float:
    """The beta's own series, for x below exp(-2)."""
    x = math.exp(-s)
    scale = math.lgamma(half + 0.5) - math.lgamma(half + 1) - half * s
    term = summed = math.exp(scale) * math.sqrt((1 - x) / math.pi)
    while term > NEGLIGIBLE * summed:
        term *= x * (half + 0.5) / (half + 1)
        summed += term
        half += 1
    return summed


@routine
def _solve(alpha: float, df: float) -> float:
    """The t whose tails are alpha, by halving the range of its logarithm."""
    low, high = 1e-150, 1e150
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if tails(middle, df) > alpha else (low, middle)
    return high


@lean_kernel
def _solve_each(alpha: float, dfs: Floats, found: Floats) -> None:
    for index in range(len(dfs)):
        found[index] = _solve(alpha, dfs[index])


@lru_cache(maxsize=32)
def critical_table(alpha: float) -> Floats:
    """The critical value as a polynomial on each of equal pieces of 1 / df, from 0 to 1."""
    nodes = np.cos(np.linspace(0, np.pi, DEGREE + 1)) / 2
    with np.errstate(divide="ignore"):
        dfs = (PIECES / (np.arange(PIECES)[:, None] + 0.5 + nodes)).ravel()
    found = np.empty_like(dfs)
    _solve_each(float(alpha), dfs, found)
    return polynomial.polyfit(nodes, found.reshape(PIECES, -1).T, DEGREE).T.astype(float, "C")


@inline
def critical(alpha: float, df: float, table: Floats) -> float:
    """The t whose tails are alpha. `table` is `critical_table(alpha)`."""
    if not df > 1:
        return _solve(alpha, df) if df > 0 else math.nan
    place = PIECES / df
    piece = min(int(place), PIECES - 1)
    value = 0.0
    for power in range(DEGREE, -1, -1):
        value = value * (place - piece - 0.5) + table[piece, power]
    return value


@lean_kernel
def _tails_of_each(t: Floats, df: Floats, p: Floats) -> None:
    for index in range(len(t)):
        p[index] = tails(t[index], df[index])


def two_sided_p(t: Floats, df: Floats | float) -> Floats:
    """An infinite df gives the normal's."""
    p, dfs = np.empty(t.shape), np.empty(t.shape)
    dfs[...] = df
    _tails_of_each(t.ravel(), dfs.ravel(), p.ravel())
    return p
