"""What the location-scale kernels are given.

Their coefficients stand in one vector: beta, tau, gamma, delta, then the lower triangle of the
effects' factor (K, 0; A, L), row by row. Derivatives are taken by L L' in place of L.
"""

from functools import cache
from typing import NamedTuple

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import Fixed
from simstudy.numeric.unrolled import fixed_tuple

# A coefficient moves one of three predictors of a row.
MEAN, LOG_VARIANCE, LOG_BETWEEN = 0, 1, 2
# The Hessian is summed in square tiles of this many coefficients, which fit in registers.
TILE = 3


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


@cache
def shape_of(location: int, scale: int, by_row: bool, between: bool) -> Shape:
    latent, sums = location + scale, triangle(location + 1)
    statistics = sums + triangle(latent) - by_row * triangle(scale)
    sizes = location, scale, latent, by_row, 2 + between, location + 1, sums, statistics
    return fixed_tuple(Shape, *sizes)


def triangle(order: int) -> int:
    return order * (order + 1) // 2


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
    # How many of its levels each block uses.
    depths: Ints
    # The square of what each data set's outcome was divided by; tau keeps the user's unit.
    unit: Floats


class Nodes(NamedTuple):
    """A rule for v, and scratch for a block's posterior on it, whose last axis is lanes."""

    points: Floats
    log_weights: Floats
    shares: Floats
    exponents: Floats
    v: Floats
    # The root of the factor that v gives to the precision of every row, unless `by_row`.
    roots: Floats


class Work(NamedTuple):
    """Scratch for the derivatives. Each tile takes TILE places, even if it has fewer columns."""

    # (tiles, 2): each tile's first column and its predictor. Then each coefficient's place.
    tiles: Ints
    places: Ints
    # (depth, predictors, sums + 1): how a row's predictors move the sums, then the log-likelihood.
    slopes: Floats
    # (depth, predictors, predictors): its second derivatives, with the sums held linear.
    bends: Floats
    # (places, sums) and (2, places): how the sums move; a node's score, and the nodes' mean one.
    jacobian: Floats
    scores: Floats
    # (places + 1, places): the running Hessian, with the gradient as its last row.
    totals: Floats
