"""Sums over blocks of rows: block `i` is `bounds[i]:bounds[i + 1]` of the last axis."""

import numpy as np

from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.linalg import long_dot


def bounds_of(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def block_of_row(bounds: Ints) -> Ints:
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def joined_ranges(starts: Ints | int, sizes: Ints) -> Ints:
    """The ranges with these starts and sizes, end to end."""
    bounds = bounds_of(sizes)
    return np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])


def unit_rows(codes: Ints) -> tuple[Ints, Ints]:
    """The order that brings the rows of each code together, and the bounds of those blocks."""
    return np.argsort(codes, kind="stable"), bounds_of(np.bincount(codes))


def block_sums(values: Floats, bounds: Ints) -> Floats:
    """From (..., rows) to (blocks, ...)."""
    filled = bounds[1:] > bounds[:-1]
    sums = np.zeros((len(filled), *values.shape[:-1]))
    sums[filled] = np.moveaxis(np.add.reduceat(values, bounds[:-1][filled], axis=-1), -1, 0)
    return sums


def block_products(left: Floats, right: Floats, bounds: Ints) -> Floats:
    """From (a, rows) and (b, rows) to each block's left right': (blocks, a, b)."""
    products = np.empty((len(bounds) - 1, len(left), len(right)))
    _multiply_each(np.ascontiguousarray(left), np.ascontiguousarray(right), bounds, products)
    return products


def block_transform(matrices: Floats, columns: Floats, bounds: Ints) -> Floats:
    """Multiply each block of (b, rows) by its own matrix of (blocks, a, b), giving (a, rows)."""
    result = np.zeros((matrices.shape[1], columns.shape[1]))
    _transform_each(np.array(matrices, order="C"), np.ascontiguousarray(columns), bounds, result)
    return result


@lean_kernel
def _multiply_each(left: Floats, right: Floats, bounds: Ints, products: Floats) -> None:
    for block in range(len(products)):
        start, stop = bounds[block], bounds[block + 1]
        for a in range(len(left)):
            for b in range(len(right)):
                products[block, a, b] = long_dot(left[a][start:stop], right[b][start:stop])


@lean_kernel
def _transform_each(matrices: Floats, columns: Floats, bounds: Ints, result: Floats) -> None:
    for block in range(len(matrices)):
        start, stop = bounds[block], bounds[block + 1]
        for a in range(len(result)):
            for b in range(len(columns)):
                target, source = result[a][start:stop], columns[b][start:stop]
                weight = matrices[block, a, b]
                for row in range(stop - start):
                    target[row] += weight * source[row]
