"""One block's share of M = A' V^-1 A and log det V, and of their derivatives.

For a unit with N = Z' D Z and B = Z' D A, where D = R^-1, let T = (N + G^-1)^-1, E = I - N T and
H = E N. Then Y = T B and U = E B, and the unit adds A' D A - B' Y to M. Along a change F of G,

    dM = -U' F U,   d log det V = tr(H F),   dU = -H F U,   dH = -H F H.

Along a scale coefficient, let a subscript w mark sums with dD in place of D, and b = B_w - N_w Y:

    dM = A_w - B_w' Y - Y' b,   d log det V = tr(T N_w),   dU = E b,   dH = E N_w E'.

A line is a change of one free entry of G, or of one scale coefficient. The moments of a number
are its derivative along each line, its bends, and the rest of its second derivative along each two
lines. A bend is the first formula for w, with a second derivative of D for dD.
"""

from typing import NamedTuple

import numpy as np

from simstudy.numeric.symbols import Numbers, mirrored, slopes


class Lines(NamedTuple):
    """What a kernel is compiled for. A point is the `free` entries of G's factor, and then t."""

    effects: int
    free: tuple[tuple[int, int], ...]
    scale: int

    @property
    def size(self) -> int:
        return len(self.free) + self.scale

    @property
    def weights(self) -> int:
        """How many are D, and its first and second derivatives by t."""
        return (self.scale + 1) * (self.scale + 2) // 2

    @property
    def moments(self) -> int:
        return len(self.free) + self.weights - 1 + self.size * (self.size + 1) // 2

    def changes(self) -> list[Numbers]:
        """F for each line of G."""
        axes = np.eye(self.effects, dtype=object)
        return [mirrored(np.outer(axes[i], axes[j])) for i, j in self.free]

    def factor(self, point: Numbers) -> Numbers:
        factor = np.zeros((self.effects, self.effects), object)
        for entry, number in zip(self.free, point, strict=False):
            factor[entry] = number
        return factor

    def jacobian(self, point: Numbers) -> Numbers:
        """How far each line moves with each working parameter."""
        factor, scale = self.factor(point), point[len(self.free) :]
        return slopes([*(factor[i] @ factor[j] for i, j in self.free), *scale], point)

    def pairs(self) -> list[tuple[int, int]]:
        return [(x, z) for x in range(self.size) for z in range(x + 1)]

    def derivatives(self, moments: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The gradient, the Hessian and the bends in it, along the lines."""
        v, n, end = self.size, len(self.free), len(self.free) + self.weights - 1
        bends, rest = np.zeros((2, v, v), object)
        bends[n:, n:].T[np.triu_indices(self.scale)] = moments[v:end]
        rest[np.tril_indices(v)] = moments[end:]
        return moments[:v], mirrored(rest + bends), mirrored(bends)


class Units:
    """Eight units with their effects integrated out, from N and each N_w."""

    def __init__(self, lines: Lines, point: Numbers, sums: Numbers) -> None:
        """Taking one column of G's factor at a time needs no inverse of G or of N."""
        self.lines, self.f, self.determinant = lines, lines.changes(), 1
        self.n_w = [mirrored(own) for own in sums[1:]]
        self.e = np.eye(lines.effects, dtype=object)
        self.t, self.h = 0 * self.e, mirrored(sums[0])
        for column in lines.factor(point).T:
            pull, reach = self.h @ column, column @ self.e
            pivot = 1 + pull @ column
            self.determinant, share = self.determinant * pivot, 1 / pivot
            self.t = mirrored(self.t + np.outer(reach * share, reach))
            self.e = self.e - np.outer(pull * share, reach)
            self.h = mirrored(self.h - np.outer(pull * share, pull))

    def determinant_moments(self) -> Numbers:
        t, e, h, f, n_w, n = self.t, self.e, self.h, self.f, self.n_w, len(self.f)
        moved = [-h @ own @ h for own in f] + [e @ own @ e.T for own in n_w]
        second = [
            moved[x] @ f[z] if z < n else -t @ n_w[x - n] @ t @ n_w[z - n]
            for x, z in self.lines.pairs()
        ]
        products = [*(h @ own for own in f), *(t @ own for own in n_w), *second]
        return np.array([np.trace(product) for product in products], object)

    def column(self, sums: Numbers) -> tuple[Numbers, Numbers]:
        """From a column's B and each B_w: its loadings, and the moments of its diagonal entry of M.

        The loadings are U, Y, each B_w and each b. The moments leave out `entry` and A_w.
        """
        (own, *own_w), s, n = sums, self.lines.scale, len(self.f)
        u, y = self.e @ own, self.t @ own
        rests = [w - n_w @ y for w, n_w in zip(own_w, self.n_w, strict=True)]
        # Twice each dU.
        moved = [-2 * self.h @ f @ u for f in self.f] + [2 * self.e @ b for b in rests[:s]]
        bends = [-(w + b) @ y for w, b in zip(own_w[s:], rests[s:], strict=True)]
        second = [
            -moved[x] @ self.f[z] @ u if z < n else -2 * rests[x - n] @ self.t @ rests[z - n]
            for x, z in self.lines.pairs()
        ]
        return np.array([u, y, *own_w[:s], *rests[:s]]), np.array([0] * (n + s) + bends + second)

    def entry(self, row: Numbers, column: Numbers) -> Numbers:
        """An entry of dM along each line, but for A_w, from the loadings of its row and column."""
        (u, y, *left), (other_u, other_y, *right), s = row, column, self.lines.scale
        along_scale = [-left[w] @ other_y - y @ right[s + w] for w in range(s)]
        return np.array([-u @ f @ other_u for f in self.f] + along_scale, object)
