"""Products of small vectors and square matrices inside kernels, on floats or on lanes.

Each is added to a `total`. The loops unroll where `size` is `Fixed`.
"""

from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray


@inline
def add_times(matrix: LaneArray, vector: LaneArray, total: LaneArray, size: int) -> None:
    for row in range(size):
        for column in range(size):
            total[row] += matrix[row, column] * vector[column]


@inline
def add_outer(first: LaneArray, second: LaneArray, total: LaneArray, size: int) -> None:
    for row in range(size):
        for column in range(size):
            total[row, column] += first[row] * second[column]


@inline
def add_product(left: LaneArray, right: LaneArray, total: LaneArray, size: int) -> None:
    for row in range(size):
        for inner in range(size):
            for column in range(size):
                total[row, column] += left[row, inner] * right[inner, column]
