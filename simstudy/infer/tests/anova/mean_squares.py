"""F tests from expected mean squares, in balanced random and mixed layouts.

Each term parts the rows into cells. Where the partitions are orthogonal, a term's squares and df
are those of its cells less those of every coarser term. The model is the unrestricted one.
"""

from itertools import combinations_with_replacement

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.terms import term_variables
from simstudy.infer.tests.tails import FTest, f_test
from simstudy.model.design import Design, Grouping
from simstudy.model.grouping import batch_codes
from simstudy.model.sorting import number_units
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums

UNBALANCED = "expected mean squares need a balanced layout of factors, with all their margins"


class MeanSquares:
    """Arrays are (sets, terms), and NaN for an unbalanced set. The random terms come last."""

    def __init__(self, design: Design) -> None:
        if design.occasions or design.scale or design.weights is not None or design.between:
            raise InputError("expected mean squares need independent errors of one variance")
        if any(term.effects.names != ("Intercept",) for term in design.random):
            raise InputError("expected mean squares take random intercepts alone, as (1 | a:b)")
        self.bounds, parts = design.bounds, _partitions(design)
        self.terms = [part.name for part in parts]
        self.n_fixed = len(parts) - len(design.random) - 1
        sizes, n = [self._cell_sums(part) for part in parts], np.diff(design.bounds)
        # Whether term j is term i or coarser, and the trace of their projections' product.
        self.holds, overlap = np.empty((2, len(design), len(parts), len(parts)))
        for (i, a), (j, b) in combinations_with_replacement(enumerate(parts), 2):
            joint = Grouping("", *number_units([a.codes, b.codes], design.bounds))
            self.holds[:, i, j], self.holds[:, j, i] = (joint.counts == c.counts for c in (a, b))
            shares = self._cell_sums(joint) / (sizes[i] * sizes[j])
            overlap[:, i, j] = overlap[:, j, i] = block_sums(shares, design.bounds)
        distinct = (self.holds * self.holds.mT).sum(axis=(1, 2)) == len(parts)
        self.holds[~distinct] = np.eye(len(parts))
        cells = np.stack([part.counts for part in parts], axis=1)
        df = _solve(self.holds, cells).round()
        shared = (self.holds * df[:, None]) @ self.holds.mT
        balanced = distinct & np.isclose(overlap, shared, rtol=1e-12).all(axis=(1, 2))
        balanced &= (df > 0).all(axis=1)
        for part, size in zip(parts[self.n_fixed :], sizes[self.n_fixed :], strict=True):
            balanced &= block_sums(size, design.bounds) * part.counts == n * n
        for place, name in enumerate(self.terms[1 : self.n_fixed], 1):
            balanced &= df[:, place] == len(design.location.terms[name])
        y = design.outcome_less_offset()
        y = y - self._cell_sums(parts[0], y) / sizes[0]
        means = (self._cell_sums(part, y) / size for part, size in zip(parts, sizes, strict=True))
        squares = np.stack([block_sums(mean**2, design.bounds) for mean in means], axis=1)
        self.df = np.where(balanced[:, None], df, np.nan)
        self.mean_square = _solve(self.holds, squares) / self.df
        self.rows_a_cell = (n[:, None] / cells)[:, self.n_fixed :]

    @property
    def variances(self) -> Floats:
        """The ANOVA estimates of the random terms' variances, which may be negative."""
        random = self.holds[:, self.n_fixed :, self.n_fixed :]
        return _solve(random.mT, self.mean_square[:, self.n_fixed :]) / self.rows_a_cell

    def error_weights(self, term: str) -> Floats:
        """The sum of random terms' mean squares that has this one's expectation under its null."""
        place = self.terms.index(term)
        others = self.holds[:, :, place] * (np.arange(len(self.terms)) != place)
        return _solve(self.holds[:, self.n_fixed :, self.n_fixed :], others[:, self.n_fixed :])

    def f_test(self, term: str) -> FTest:
        """An error of several mean squares has Satterthwaite's df."""
        place = self.terms.index(term)
        parts = self.error_weights(term) * self.mean_square[:, self.n_fixed :]
        error = np.where(parts.sum(axis=1) > 0, parts.sum(axis=1), np.nan)
        den_df = error**2 / (parts**2 / self.df[:, self.n_fixed :]).sum(axis=1)
        return f_test(self.mean_square[:, place] / error, self.df[:, place], den_df)

    def _cell_sums(self, part: Grouping, values: Floats | None = None) -> Floats:
        """For each row, the sum over its cell, or the cell's size."""
        codes = batch_codes(part, self.bounds)
        return np.bincount(codes, values)[codes].astype(np.float64)


def _partitions(design: Design) -> list[Grouping]:
    def grouping(name: str, keys: list[Ints]) -> Grouping:
        return Grouping(name, *number_units(keys, design.bounds))

    matrix, rows = design.location, np.arange(design.bounds[-1])
    ranks = [np.unique(column, return_inverse=True)[1] for column in matrix.values]
    parts = [grouping("Intercept", [rows * 0])]
    for name in matrix.terms:
        if variables := term_variables(matrix, name):
            margins = (j for j, own in enumerate(matrix.parts) if set(dict(own)) <= variables)
            parts.append(grouping(name, [ranks[j] for j in margins]))
    residual = grouping("residual", [rows - design.bounds[block_of_row(design.bounds)]])
    return [*parts, *(term.group for term in design.random), residual]


def _solve(matrices: Floats, vectors: Floats | Ints) -> Floats:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0].astype(float)
