"""What the location-scale kernels are given."""

from math import comb
from typing import NamedTuple

from simstudy.numeric.arrays import Floats, Ints


class Shape(NamedTuple):
    """What a kernel is compiled for."""

    # The numbers of random effects.
    location: int
    scale: int
    # Whether the scale effect differs between a subject's rows, so each node sums them afresh.
    by_row: bool
    between: bool

    @property
    def latent(self) -> int:
        return self.location + self.scale

    @property
    def width(self) -> int:
        """The length of u: a row's c, then its residual."""
        return self.location + 1

    @property
    def sums(self) -> int:
        """The size of the lower triangle of a subject's M = sum(u u' / variance)."""
        return comb(self.width + 1, 2)

    @property
    def statistics(self) -> int:
        """The sums, then the factor's entries that act on no single row: all but K if `by_row`."""
        return self.sums + comb(self.latent + 1, 2) - self.by_row * comb(self.scale + 1, 2)


class Columns(NamedTuple):
    """Where each kind of column starts. Up to `loadings`, column i belongs to coefficient i.

    The columns of delta and K depend on the node, so the kernel fills them.
    """

    tau: int
    gamma: int
    delta: int
    scale_factor: int
    loadings: int
    scale_loadings: int
    scale_between: int
    outcome: int
    # How many of the data's rows a row stands for: 0 for padding.
    stands_for: int


class Subjects(NamedTuple):
    """A batch in lanes of subjects; see `fit.packing`."""

    # (columns, levels, lanes). A row's x, c and y are multiplied by the root of its weight.
    rows: Floats
    columns: Columns
    blocks: Ints
    levels: Ints
    # (blocks, lanes): each subject's rows, and what no parameter changes in its log-likelihood.
    sizes: Floats
    constants: Floats
    # The square of what each data set's outcome was divided by; tau keeps the user's unit.
    unit: Floats
    # The most levels that a block has.
    deepest: int
