"""Linear algebra for small matrices inside kernels, on floats or on lanes.

Each function works in place on the leading `size` rows and columns, and reads only the lower
triangle of a symmetric matrix.
"""

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, load, splat, sqrt, total, where

# A pivot below this share of its diagonal entry is rounding error.
NEGLIGIBLE = 1e-15


@inline
def cholesky(matrix: LaneArray, size: int, semidefinite: bool = False) -> Lanes:
    """Replace the lower triangle by L, where L L' is the matrix.

    Returns the last pivot, which is above 0 just where the matrix is positive definite. If it may
    be `semidefinite`, L replaces all of it, with a column of zeros for each pivot not above 0.
    """
    for column in range(size):
        pivot, diagonal = _rest(matrix, column, column), matrix[column, column]
        scaling = pivot_scaling(pivot, diagonal) if semidefinite else 1.0 / sqrt(pivot)
        matrix[column, column] = pivot * scaling
        for row in range(column + 1, size):
            matrix[row, column] = _rest(matrix, row, column) * scaling
            if semidefinite:
                matrix[column, row] = 0.0 * scaling
    return matrix[size - 1, size - 1]


@inline
def pivot_scaling(pivot: Lanes, diagonal: Lanes) -> Lanes:
    return where(pivot <= NEGLIGIBLE * abs(diagonal), 0.0, 1.0 / sqrt(pivot))


@inline
def _rest(matrix: LaneArray, row: int, column: int) -> Lanes:
    """An entry less the earlier columns' share. In fours, a long sum waits less on itself."""
    rest, whole = matrix[row, column], column & ~3
    for inner in range(0, whole, 4):
        rest -= dot(matrix[row, inner:], matrix[column, inner:], 4)
    for inner in range(whole, column):
        rest -= matrix[row, inner] * matrix[column, inner]
    return rest


@inline
def solve_upper(factor: LaneArray, vector: LaneArray, size: int) -> None:
    """Replace the vector v by L'^-1 v."""
    for row in range(size - 1, -1, -1):
        solved = vector[row] = vector[row] * (1.0 / factor[row, row])
        for earlier in range(row):
            vector[earlier] -= factor[row, earlier] * solved


@inline
def solve(factor: LaneArray, vector: LaneArray, size: int) -> None:
    """Replace the vector v by (L L')^-1 v."""
    for column in range(size):
        solved = vector[column] = vector[column] * (1.0 / factor[column, column])
        for row in range(column + 1, size):
            vector[row] -= factor[row, column] * solved
    solve_upper(factor, vector, size)


@inline
def invert_lower(factor: LaneArray, size: int) -> None:
    """Replace L by its inverse."""
    for row in range(size):
        reciprocal = 1.0 / factor[row, row]
        for inner in range(row):
            multiple = -factor[row, inner] * reciprocal
            for column in range(inner):
                factor[row, column] += multiple * factor[inner, column]
            factor[row, inner] = multiple * factor[inner, inner]
        factor[row, row] = reciprocal


@inline
def invert_from_factor(factor: LaneArray, size: int) -> None:
    """Replace L by (L L')^-1, in both triangles."""
    invert_lower(factor, size)
    for row in range(size):
        for column in range(row + 1):
            factor[row, column] *= factor[row, row]
        for inner in range(row + 1, size):
            multiple = factor[inner, row]
            for column in range(row + 1):
                factor[row, column] += multiple * factor[inner, column]
        for column in range(row):
            factor[column, row] = factor[row, column]


@inline
def dot(first: LaneArray, second: LaneArray, size: int) -> Lanes:
    """For a size of at least 1."""
    product = first[0] * second[0]
    for index in range(1, size):
        product += first[index] * second[index]
    return product


@inline
def long_dot(first: Floats, second: Floats) -> float:
    """Of two contiguous vectors of floats, in lanes."""
    whole = len(first) - len(first) % WIDTH
    products = splat(0.0)
    for start in range(0, whole, WIDTH):
        products += load(first, start) * load(second, start)
    product = total(products)
    for index in range(whole, len(first)):
        product += first[index] * second[index]
    return product


def inverses(matrices: Floats) -> Floats:
    """The inverse of each matrix of a batch; NaN where one is not positive definite."""
    result = np.array(matrices, order="C")
    if result.size:
        _invert_each(result)
    return result


@lean_kernel
def _invert_each(matrices: Floats) -> None:
    size = matrices.shape[1]
    for index in range(len(matrices)):
        matrix = matrices[index]
        if not cholesky(matrix, size) > 0:
            matrix[size - 1, size - 1] = np.nan
        invert_from_factor(matrix, size)


def lower_inverses(factors: Floats) -> Floats:
    """The inverse of each lower triangle of a batch; not finite where one is singular."""
    result = np.ascontiguousarray(np.tril(factors))
    _invert_each_lower(result)
    return result


@lean_kernel
def _invert_each_lower(factors: Floats) -> None:
    for index in range(len(factors)):
        invert_lower(factors[index], factors.shape[1])


def semidefinite_factors(matrices: Floats) -> Floats:
    """The lower factor of each matrix of a batch, which may be singular."""
    result = np.array(matrices, order="C")
    _factor_each(result)
    return result


@lean_kernel
def _factor_each(matrices: Floats) -> None:
    for index in range(len(matrices)):
        cholesky(matrices[index], matrices.shape[1], True)
