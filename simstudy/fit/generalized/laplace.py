"""The mode of one block's integrand, and the derivatives that pass through it.

The log integrand is g(u) = sum of the rows' log densities - |u|^2 / 2. Its curvature at the mode
is H = I + F'Z'WZF = L L'. Laplace's approximation is g - log det L, and quadrature puts its
nodes at the mode + L'^-1 z. Both depend on the parameters through the mode and through L.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized import cells
from simstudy.fit.generalized.cells import Cell
from simstudy.fit.generalized.densities import add_row
from simstudy.fit.generalized.layout import Joins
from simstudy.numeric.arrays import Ints
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray, Lanes, any_lane, local, splat, where
from simstudy.numeric.products import add_outer, add_product, add_times
from simstudy.numeric.sparse_cholesky import factorize, reverse, solve

MOST_STEPS = 200
# The mode is found when Newton's step would gain less than this.
SETTLED = 1e-16


class Block(NamedTuple):
    """Cells `cells[0]:cells[1]`, with the effects `effects[0]:effects[1]`.

    `whole` is all its rows as if one cell. `vectors` is (3, effects) and `matrices` is
    (3, entries of L), both over the whole batch.
    """

    whole: Cell
    joins: Joins
    rows: Ints
    vectors: LaneArray
    matrices: LaneArray
    cells: tuple[int, int]
    effects: tuple[int, int]


MODE, MODE_BAR, SPARE = range(3)
ROOT, ROOT_BAR = range(2)


@inline
def cell_at(block: Block, index: int, mode: LaneArray) -> Cell:
    """A cell of the block, and its part of the mode."""
    whole, first = block.whole, block.rows[block.cells[0]]
    gather(block.vectors[MODE], block.joins.effects[index], mode, whole.form.size)
    start, stop = np.uint64(block.rows[index] - first), np.uint64(block.rows[index + 1] - first)
    return Cell(whole.form, whole.observed, whole.work, whole.factor, whole.shape, start, stop)


@inline
def gather(source: LaneArray, places: Ints, part: LaneArray, size: int) -> None:
    for k in range(size):
        # Unsigned, so that no time goes on the test for a negative index.
        part[k] = source[np.uint64(places[k])]


@inline
def add_part(part: LaneArray, places: Ints, total: LaneArray, size: int) -> None:
    """The reverse of `gather`."""
    for k in range(size):
        total[np.uint64(places[k])] += part[k]


@inline
def _expand(block: Block) -> Lanes:
    """g at the present u. Leaves its gradient in MODE_BAR and its curvature in ROOT."""
    size, joins, factor = block.whole.form.size, block.joins, block.whole.factor
    mode, gradient, root = block.vectors[MODE], block.vectors[MODE_BAR], block.matrices[ROOT]
    prior, total, starts = splat(0.0), (splat(0.0), splat(1.0)), joins.pattern.starts
    for effect in range(block.effects[0], block.effects[1]):
        prior -= 0.5 * mode[effect] * mode[effect]
        gradient[effect], root[starts[effect]] = -mode[effect], splat(1.0)
        for entry in range(starts[effect] + 1, starts[effect + 1]):
            root[entry] = splat(0.0)
    for index in range(block.cells[0], block.cells[1]):
        u, by_b, by_u = local(splat(0.0), size), local(splat(0.0), size), local(splat(0.0), size)
        information, half = local(splat(0.0), size, size), local(splat(0.0), size, size)
        curvature = local(splat(0.0), size, size)
        total = cells.expand(cell_at(block, index, u), u, total, by_b, information)
        add_times(factor.T, by_b, by_u, size)
        add_product(information, factor, half, size)
        add_product(factor.T, half, curvature, size)
        add_part(by_u, joins.effects[index], gradient, size)
        for k in range(size):
            for j in range(k + 1):
                root[np.uint64(joins.places[index, k, j])] += curvature[k, j]
    return prior + total[0] - log(total[1])


@inline
def find_mode(block: Block) -> Lanes:
    """Newton's method with halving, from the last mode. Returns g there, or NaN, and leaves L.

    It takes a step even where it starts at the mode, so that lanes differ smoothly.
    """
    mode, step, root = block.vectors[MODE], block.vectors[SPARE], block.matrices[ROOT]
    gradient, (start, stop) = block.vectors[MODE_BAR], block.effects
    for effect in range(start, stop):
        # If the start is impossible, halving leads back towards 0.
        step[effect] = mode[effect] = where(abs(mode[effect]) < 1e3, mode[effect], 0.0)
    floor = splat(-1e300)
    for count in range(MOST_STEPS):
        value = _expand(block)
        halve = where(value >= floor, 0.0, 0.5)
        if any_lane(halve > 0.0) and start < stop:
            for effect in range(start, stop):
                step[effect] -= halve * step[effect]
                mode[effect] -= 2.0 * halve * step[effect]
            continue
        factorize(block.joins.pattern, root, start, stop)
        for effect in range(start, stop):
            step[effect] = gradient[effect]
        solve(block.joins.pattern, root, step, start, stop)
        gain = splat(0.0)
        for effect in range(start, stop):
            gain += step[effect] * gradient[effect]
        if (count or start == stop) and not any_lane(gain > SETTLED):
            return value
        for effect in range(start, stop):
            mode[effect] += step[effect]
        floor = value - 1e-9 * (1.0 + abs(value))
    return splat(math.nan)


@inline
def log_determinant(block: Block) -> Lanes:
    """Of L."""
    total, starts = (splat(0.0), splat(1.0)), block.joins.pattern.starts
    for effect in range(block.effects[0], block.effects[1]):
        total = add_row(total, (splat(0.0), block.matrices[ROOT, starts[effect]]))
    return log(total[1]) - total[0]


@inline
def clear_bars(block: Block) -> None:
    (start, stop), starts = block.effects, block.joins.pattern.starts
    for effect in range(start, stop):
        block.vectors[MODE_BAR, effect] = block.vectors[SPARE, effect] = splat(0.0)
    for entry in range(starts[start], starts[stop]):
        block.matrices[ROOT_BAR, entry] = splat(0.0)


@inline
def pull_curvature(block: Block, scale: Lanes, share: float, factor_bar: LaneArray) -> None:
    """Pass back ROOT_BAR, -scale log det L, and a `share` of g at the mode."""
    size, joins, factor = block.whole.form.size, block.joins, block.whole.factor
    root, root_bar = block.matrices[ROOT], block.matrices[ROOT_BAR]
    for effect in range(block.effects[0], block.effects[1]):
        diagonal = joins.pattern.starts[effect]
        root_bar[diagonal] -= scale / root[diagonal]
        block.vectors[MODE_BAR, effect] -= share * block.vectors[MODE, effect]
    reverse(joins.pattern, root, root_bar, block.effects[0], block.effects[1])
    for index in range(block.cells[0], block.cells[1]):
        u, b_bar, u_bar = local(splat(0.0), size), local(splat(0.0), size), local(splat(0.0), size)
        curvature_bar, half = local(splat(0.0), size, size), local(splat(0.0), size, size)
        information_bar, information = local(splat(0.0), size, size), local(splat(0.0), size, size)
        for k in range(size):
            gather(root_bar, joins.places[index, k], curvature_bar[k], size)
            for j in range(size):
                # One entry of the lower triangle stands for two of the matrix.
                curvature_bar[k, j] *= 1.0 if k == j else 0.5
        add_product(factor, curvature_bar, half, size)
        add_product(half, factor.T, information_bar, size)
        cell = cell_at(block, index, u)
        cells.pull_information(cell, information_bar, share, b_bar, information)
        # F stands on both sides of the information.
        add_product(information, half, factor_bar, size)
        add_product(information, half, factor_bar, size)
        add_outer(b_bar, u, factor_bar, size)
        add_times(factor.T, b_bar, u_bar, size)
        add_part(u_bar, joins.effects[index], block.vectors[MODE_BAR], size)


@inline
def pull_mode(block: Block, factor_bar: LaneArray) -> None:
    """Pass MODE_BAR back: the mode moves by H^-1 times the change in the gradient of g."""
    size, joins, gradient_bar = block.whole.form.size, block.joins, block.vectors[MODE_BAR]
    solve(joins.pattern, block.matrices[ROOT], gradient_bar, block.effects[0], block.effects[1])
    for index in range(block.cells[0], block.cells[1]):
        u, by_u_bar, by_b_bar = (
            local(splat(0.0), size),
            local(splat(0.0), size),
            local(splat(0.0), size),
        )
        b_bar, by_b = local(splat(0.0), size), local(splat(0.0), size)
        gather(gradient_bar, joins.effects[index], by_u_bar, size)
        add_times(block.whole.factor, by_u_bar, by_b_bar, size)
        cells.pull_scores(cell_at(block, index, u), by_b_bar, b_bar, by_b)
        add_outer(by_b, by_u_bar, factor_bar, size)
        add_outer(b_bar, u, factor_bar, size)
