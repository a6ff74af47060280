"""What the location-scale kernels are given."""

from functools import cache
from math import comb
from typing import NamedTuple

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import Fixed
from simstudy.numeric.lanes import LaneArray
from simstudy.numeric.unrolled import fixed_tuple


class Shape(NamedTuple):
    """Sizes that are compiled in."""

    # The numbers of random effects, and their total.
    location: Fixed
    scale: Fixed
    latent: Fixed
    # 1 where the scale effect differs between a subject's rows, so each node sums them afresh.
    by_row: Fixed
    # How many predictors a row has: 3 with `between`, else 2.
    predictors: Fixed
    # The length of u: a row's c, then its residual.
    width: Fixed
    # The size of the lower triangle of a subject's M = sum(u u' / variance).
    sums: Fixed
    # The sums, then the entries of the factor that act on no single row: all but K if `by_row`.
    statistics: Fixed
    # One more than the sums: a coefficient moves these, and the log-likelihood.
    moves: Fixed


@cache
def shape_of(location: int, scale: int, by_row: bool, between: bool) -> Shape:
    sums = comb(location + 2, 2)
    statistics = sums + comb(location + scale + 1, 2) - by_row * comb(scale + 1, 2)
    sizes = location, scale, location + scale, by_row, 2 + between, location + 1
    return fixed_tuple(Shape, *sizes, sums, statistics, sums + 1)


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


class Parameters(NamedTuple):
    """One for each evaluation. Derivatives are by the coefficients, and then by the factor's lower
    triangle with L L' in place of L.
    """

    # These start with beta, tau, gamma and delta.
    coefficients: Floats
    # The effects' factor (K, 0; A, L).
    factors: Floats


class Nodes(NamedTuple):
    """A rule for v, and scratch for a block's posterior on it."""

    # Each row ends with the point's log weight.
    points: Floats
    shares: LaneArray
    exponents: LaneArray
    # The root of the factor that v gives to the precision of every row, unless `by_row`.
    roots: LaneArray
    v: LaneArray
