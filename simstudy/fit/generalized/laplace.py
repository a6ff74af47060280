"""The mode of one block's integrand, and the gradient of Laplace's approximation.

The log integrand is g(u) = sum of the rows' log densities - |u|^2 / 2. Its curvature at the mode
is H = I + V'WV = L L', where V = Z F. Laplace's approximation is g - log det L. A name that ends
in `_bar` is its derivative by what it names.
"""

import math

import numpy as np

from simstudy.fit.generalized.block import Block, add_row, exps
from simstudy.model.families.family import Expansion
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, any_lane, where
from simstudy.numeric.sparse_cholesky import factorize, reverse, solve
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import Array, attempts, call, loop, summed, variable, when

MOST_STEPS = 200
# The mode is found when Newton's step would gain less than this share of g.
SETTLED = 1e-20


def _expand(block: Block) -> Number:
    """g at the present u. Leaves its gradient in `mode_bar` and its curvature in `root`."""
    total, starts, size = variable([0, 1]), block.model.joins.pattern.starts, block.size
    for effect in loop(*block.effects):
        total[()] -= [0.5 * block.mode[effect] * block.mode[effect], 0]
        block.mode_bar[effect], block.root[starts[effect]] = -block.mode[effect], 1
        for entry in loop(starts[effect] + 1, starts[effect + 1]):
            block.root[entry] = 0
    for cell in block.cells():
        (effects, places), lower = block.joins(cell), np.tril_indices(size)
        slope, curvature = variable(np.zeros(size)), variable(np.zeros((size, size)))

        def moved(z: Numbers, u: Numbers = block.mode[effects]) -> Numbers:
            v = z @ block.factor
            return v, v @ u, exps(v @ u)

        for row, (v, shift, growth) in block.rows(block.span(cell), moved):
            block.centre[row] = eta, t = block.fixed[row][0] + shift, block.fixed[row][1] * growth
            here = block.expand(row, eta, t)
            total[()] = call(add_row, tuple(total[()]), here.log)
            slope[()] += here.score @ v
            curvature[()] += np.tril(v.T @ (here.weight @ v))
        block.mode_bar[effects] += slope[()]
        block.root[places[lower]] += curvature[()][lower]
    return total[()][0] - call(log, total[()][1])


def _solve(block: Block) -> None:
    """Turn the curvature into L, and the gradient into Newton's step."""
    if block.single and block.size == 1:
        block.mode_bar[block.effects[0]] *= 1 / block.root[block.effects[0]]
        block.root[block.effects[0]] = block.root[block.effects[0]].sqrt()
    else:
        call(factorize, block.model.joins.pattern, block.root, *block.effects)
        call(solve, block.model.joins.pattern, block.root, block.mode_bar, *block.effects)


@inline
def _judge(value: Lanes, floor: Lanes, gain: Lanes) -> tuple:
    """Where g has not fallen, the next floor, g where it has settled, and whether all have."""
    rose, scale = value >= floor, 1.0 + abs(value)
    excess = where(rose, gain - SETTLED * scale, 1.0)
    floor, peak = where(rose, value - 1e-9 * scale, floor), where(excess <= 0.0, value, math.nan)
    return rose, floor, peak, not any_lane(excess > 0.0)


@inline
def _sane(mode: Lanes) -> Lanes:
    return where(abs(mode) < 1e3, mode, 0.0)


def find_mode(block: Block, step: Array, slope: Array) -> Number:
    """Newton's method with halving, from the last mode. Returns g there, or NaN, and leaves L."""
    if not block.size:
        return _expand(block)
    mode, newton = block.mode, block.mode_bar
    for effect in loop(*block.effects):
        # If the start is impossible, halving leads back towards 0.
        step[effect] = mode[effect] = call(_sane, mode[effect])
    floor, peak = variable(-1e300), variable(0)
    for finish in attempts(MOST_STEPS):
        value = _expand(block)
        for effect in loop(*block.effects):
            slope[effect] = newton[effect]
        _solve(block)
        gain = summed(newton[effect] * slope[effect] for effect in loop(*block.effects))
        rose, floor[()], peak[()], settled = call(_judge, value, floor[()], gain)
        with when(settled):
            finish()
        for effect in loop(*block.effects):
            step[effect] = call(where, rose, newton[effect], 0.5 * step[effect])
            mode[effect] += call(where, rose, step[effect], -step[effect])
    return peak[()]


def log_determinant(block: Block) -> Number:
    """Of L."""
    total, starts = variable([0, 1]), block.model.joins.pattern.starts
    for effect in loop(*block.effects):
        total[()] = call(add_row, tuple(total[()]), (0.0, block.root[starts[effect]]))
    return call(log, total[()][1]) - total[()][0]


def invert(block: Block) -> None:
    """Leave in `root_bar` the bar of H: minus its inverse, with the diagonal halved."""
    pattern = block.model.joins.pattern
    for effect in loop(*block.effects):
        diagonal = pattern.starts[effect]
        block.mode_bar[effect], block.root_bar[diagonal] = 0, -1 / block.root[diagonal]
        for entry in loop(diagonal + 1, pattern.starts[effect + 1]):
            block.root_bar[entry] = 0
    call(reverse, pattern, block.root, block.root_bar, *block.effects)


def _through_curvature(block: Block, places: Numbers, here: Expansion, v: Numbers) -> Numbers:
    """The parts of the bars of a row's predictors and of V that come through H."""
    half = v @ (block.root_bar[places] * (1 + np.eye(block.size)))
    parts = (here.skew(own) @ other for own, other in zip(v.T, half.T, strict=True))
    return 0.5 * sum(parts, np.zeros(block.width)), here.weight @ half


def add_gradient(block: Block) -> None:
    """After `invert`. The mode moves by H^-1 times the change in the gradient of g."""
    columns = block.columns - block.size
    for cell in block.cells():
        effects, places = block.joins(cell)
        for row, v in block.rows(block.span(cell), lambda z: z @ block.factor):
            eta_bar, _ = _through_curvature(block, places, block.at_mode(row), v)
            block.mode_bar[effects] += eta_bar @ v
    call(solve, block.model.joins.pattern, block.root, block.mode_bar, *block.effects)
    for cell in block.cells():
        effects, places = block.joins(cell)
        for row, z in block.rows(block.span(cell)):
            here, v, slope_bar = block.at_mode(row), z @ block.factor, block.mode_bar[effects]
            eta_bar, v_bar = _through_curvature(block, places, here, v)
            eta_bar = eta_bar + here.score - here.weight @ (v @ slope_bar)
            v_bar = v_bar + np.outer(here.score, slope_bar) + np.outer(eta_bar, block.mode[effects])
            x = block.data.after(block.size).T[row]
            for a, bar in enumerate(eta_bar):
                for column in loop(columns):
                    block.gradient[columns * a + column] += x[column] * bar
            for place, (k, j) in enumerate(block.form.free):
                block.gradient[columns * block.width + place] += z[:, k] @ v_bar[:, j]
