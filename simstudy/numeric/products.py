"""Products of small vectors and matrices inside kernels, on floats or on lanes.

Each is added to a `total`. The loops unroll where the matrices are `local`.
"""

from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray


@inline
def add_times(matrix: LaneArray, vector: LaneArray, total: LaneArray) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            total[row] += matrix[row, column] * vector[column]


@inline
def add_outer(left: LaneArray, right: LaneArray, total: LaneArray) -> None:
    for row in range(len(total)):
        for column in range(total.shape[1]):
            total[row, column] += left[row] * right[column]


@inline
def add_product(left: LaneArray, right: LaneArray, total: LaneArray) -> None:
    for row in range(len(left)):
        add_times(right.T, left[row], total[row])
