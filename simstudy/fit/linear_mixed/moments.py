"""One block's share of M = A' V^-1 A and log det V, and of their derivatives.

For a unit with N = Z' D Z and B = Z' D A, where D = R^-1, `absorb` gives T, E and H = E N. Then
Y = T B and U = E B, and the unit adds A' D A - B' Y to M. Along a change F of G,

    dM = -U' F U,   d log det V = tr(H F),   dU = -H F U,   dH = -H F H.

Along a scale coefficient, let a subscript w mark sums with dD in place of D, and b = B_w - N_w Y:

    dM = A_w - B_w' Y - Y' b,   d log det V = tr(T N_w),   dU = E b,   dH = E N_w E'.

A line is a change of one free entry of G, or of one scale coefficient. The moments of a number
are its derivative along each line, its bends, and the rest of its second derivative along each two
lines. A bend is the first formula for w, with a second derivative of D for dD.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.fit.free_entries import free_entries, terms_code
from simstudy.numeric.unrolled import (
    Memory,
    Number,
    Numbers,
    fixed_tuple,
    mirrored,
    slopes,
    unrolled,
)


class Sizes(NamedTuple):
    """All are compiled in."""

    # A `terms_code`.
    terms: int
    effects: int
    scale: int
    lines: int
    # D, and its first and second derivatives by the scale coefficients.
    weights: int
    # The sums of a column of A: one for each effect and weight.
    width: int
    moments: int


@cache
def sizes_of(orders: tuple[int, ...], n_scale: int) -> Sizes:
    terms = terms_code(orders)
    lines, bends = len(free_entries(terms)) + n_scale, len(_pairs(n_scale))
    weights, moments = 1 + n_scale + bends, lines + bends + len(_pairs(lines))
    return fixed_tuple(
        Sizes, terms, sum(orders), n_scale, lines, weights, sum(orders) * weights, moments
    )


def _pairs(size: int) -> list[tuple[int, int]]:
    return [(row, column) for row in range(size) for column in range(row + 1)]


def changes_of(sizes: Sizes) -> list[Numbers]:
    """F for each line of G."""
    axes = np.eye(sizes.effects, dtype=object)
    return [mirrored(np.outer(axes[i], axes[j])) for i, j in free_entries(sizes.terms)]


def _factor(sizes: Sizes, point: Numbers) -> Numbers:
    """G's factor. A point is its free entries, and then the scale coefficients."""
    factor = np.zeros((sizes.effects, sizes.effects), object)
    for number, entry in zip(point, free_entries(sizes.terms), strict=False):
        factor[entry] = number
    return factor


def _jacobian(sizes: Sizes, point: Numbers) -> Numbers:
    """How far each line moves with each working parameter."""
    factor, entries = _factor(sizes, point), free_entries(sizes.terms)
    return slopes([factor[i] @ factor[j] for i, j in entries] + [*point[len(entries) :]], point)


def _read_block(sizes: Sizes, sums: Memory, absorbed: Memory) -> tuple[Numbers, ...]:
    """T, E, H, and each N_w."""
    q = sizes.effects
    t, e, h = absorbed.read(3, q, q)
    return mirrored(t), e, mirrored(h), sums.read(q, q, sizes.weights).transpose(2, 0, 1)[1:]


@unrolled
def write_factor(sizes: Sizes, point: Memory, out: Memory) -> None:
    out.write(_factor(sizes, point.read(sizes.lines)))


@unrolled
def write_weights(sizes: Sizes, precision: Number, predictors: Memory, out: Memory) -> None:
    w = predictors.read(sizes.scale)
    out.write([precision, *(-precision * w), *(precision * w[i] * w[j] for i, j in _pairs(len(w)))])


@unrolled
def add_determinant(sizes: Sizes, sums: Memory, absorbed: Memory, out: Memory) -> None:
    """The moments of log det V."""
    (t, e, h, n_w), changes = _read_block(sizes, sums, absorbed), changes_of(sizes)
    first = [np.trace(h @ f) for f in changes] + [np.trace(t @ n) for n in n_w]
    h_slopes, n = [-h @ f @ h for f in changes] + [e @ n @ e.T for n in n_w], len(changes)
    second = [
        np.trace(h_slopes[x] @ changes[z] if z < n else -t @ n_w[x - n] @ t @ n_w[z - n])
        for x, z in _pairs(sizes.lines)
    ]
    out.add(first + second)


@unrolled
def add_column(
    sizes: Sizes, sums: Memory, absorbed: Memory, column: Memory, loadings: Memory, out: Memory
) -> None:
    """The second derivatives of a column's diagonal entry of M, and its loadings: U, Y, B_w, b."""
    (t, e, h, n_w), s = _read_block(sizes, sums, absorbed), sizes.scale
    own, *own_w = column.read(sizes.effects, sizes.weights).T
    u, y = e @ own, t @ own
    rests = [w - n @ y for w, n in zip(own_w, n_w, strict=True)]
    loadings.write([u, y, *own_w[:s], *rests[:s]] if s else u)
    moved, n = [f @ u for f in changes_of(sizes)], sizes.lines - s
    u_slopes = [-h @ f_u for f_u in moved] + [e @ b for b in rests[:s]]
    bends = [-(w + b) @ y for w, b in zip(own_w[s:], rests[s:], strict=True)]
    second = [
        -2 * (u_slopes[x] @ moved[z] if z < n else rests[x - n] @ t @ rests[z - n])
        for x, z in _pairs(sizes.lines)
    ]
    out.add([0] * sizes.lines + bends + second)


@unrolled
def add_changes(sizes: Sizes, row: Memory, column: Memory, out: Memory) -> None:
    """An entry of dM along each line, but for A_w, from the loadings of its row and its column."""
    s = sizes.scale
    (u, y, *left), (other_u, other_y, *right) = (
        loadings.read(2 + 2 * s, sizes.effects) for loadings in (row, column)
    )
    along_scale = [-left[w] @ other_y - y @ right[s + w] for w in range(s)]
    out.add([-u @ f @ other_u for f in changes_of(sizes)] + along_scale)


@unrolled
def take_entry(
    sizes: Sizes, changes: Memory, weighted: Memory, diagonal: Number, out: Memory
) -> None:
    """Finish an entry of dM with each A_w, and add its share of the moments of log det M.

    Where M is I, the first of those is tr dM, and the second is tr d2M - tr dM dM.
    """
    s, (_, *a_w) = sizes.scale, weighted.read(sizes.weights)
    own = changes.read(sizes.lines) + np.array([0] * (sizes.lines - s) + a_w[:s], object)
    changes.write(own)
    squares = [(diagonal - 2) * own[x] * own[z] for x, z in _pairs(sizes.lines)]
    out.add([diagonal * number for number in (*own, *a_w[s:])] + squares)


@unrolled
def write_by_point(sizes: Sizes, point: Memory, changes: Memory) -> None:
    changes.write(changes.read(sizes.lines) @ _jacobian(sizes, point.read(sizes.lines)))


def _parts(sizes: Sizes, moments: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The gradient, the Hessian and the bends in it, along the lines."""
    v, n = sizes.lines, sizes.lines - sizes.scale
    bends, rest = np.zeros((2, v, v), object)
    bends[n:, n:][np.tril_indices(sizes.scale)], rest[np.tril_indices(v)] = np.split(
        moments[v:], [len(_pairs(sizes.scale))]
    )
    return moments[:v], mirrored(rest + bends), mirrored(bends)


@unrolled
def write_derivatives(
    sizes: Sizes, point: Memory, shares: Memory, df: Number, out: tuple[Memory, Memory, Memory]
) -> None:
    """The score, and the gradient and Hessian by the point, from the moments in `shares`."""
    at, (determinants, squares) = point.read(sizes.lines), shares.read(2, sizes.moments)
    (score, second, _), jacobian = (
        _parts(sizes, -0.5 * (determinants + df * squares)),
        _jacobian(sizes, at),
    )
    hessian = jacobian.T @ second @ jacobian + slopes(jacobian, at).T @ score
    for memory, numbers in zip(out, (score, score @ jacobian, mirrored(hessian)), strict=True):
        memory.write(numbers)


@unrolled
def write_information(sizes: Sizes, shares: Memory, df: Number, rows: Number, out: Memory) -> None:
    """It is the determinants' curvature along straight lines in V.

    V is exponential in the scale coefficients, so that bend is taken out.
    """
    first, second, bends = _parts(sizes, shares.read(sizes.moments))
    along_scale = np.diag(np.arange(sizes.lines) >= sizes.lines - sizes.scale).astype(object)
    inner = rows * along_scale - second - bends
    out.write(0.5 * np.block([[inner, first[:, None]], [first, np.array(df)]]))
