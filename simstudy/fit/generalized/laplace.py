"""The mode of one block's integrand, and the derivatives that pass through it.

The log integrand is g(u) = sum of the rows' log densities - |u|^2 / 2. Its curvature at the mode
is H = I + V'WV = L L'. Laplace's approximation is g - log det L, and quadrature puts its nodes at
the mode + L'^-1 z. Both depend on the parameters through the mode and through L.
"""

import math

from simstudy.fit.generalized import block as rows
from simstudy.fit.generalized.block import MODE, MODE_BAR, ROOT, ROOT_BAR, STEP, Block
from simstudy.fit.generalized.densities import add_row
from simstudy.fit.generalized.layout import span
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, any_lane, local, splat, where
from simstudy.numeric.linalg import add_outer, add_product, add_times
from simstudy.numeric.sparse_cholesky import factorize, reverse, solve, unsigned

MOST_STEPS = 200
# The mode is found when Newton's step would gain less than this share of g.
SETTLED = 1e-20


@inline
def _expand(block: Block) -> Lanes:
    """g at the present u. Leaves its gradient in MODE_BAR and its curvature in ROOT."""
    size, width, zero = block.form.size, block.form.width, splat(0.0)
    joins, known = block.joins, block.row
    mode, gradient, root = block.vectors[MODE], block.vectors[MODE_BAR], block.matrices[ROOT]
    prior, total = zero, (zero, splat(1.0))
    for effect in range(*block.effects):
        prior -= 0.5 * mode[effect] * mode[effect]
        gradient[effect], (diagonal, end) = -mode[effect], span(joins.pattern.starts, effect)
        for entry in range(diagonal, end):
            root[entry] = splat(entry == diagonal)
    for cell in range(*block.cells):
        u, by_u, curvature = local(zero, size), local(zero, size), local(zero, size, size)
        rows.gather(mode, joins.effects[cell], u)
        for row in range(*span(block.rows, cell)):
            half = local(zero, width, size)
            rows.take_at(block, row, u)
            total = add_row(total, rows.density(block, row))
            add_times(known.loading.T, known.score, by_u)
            add_product(known.weight, known.loading, half)
            add_product(known.loading.T, half, curvature)
        rows.add_part(by_u, joins.effects[cell], gradient)
        for k in range(size):
            for j in range(k + 1):
                root[unsigned(joins.places[cell, k, j])] += curvature[k, j]
    return prior + total[0] - log(total[1])


@inline
def find_mode(block: Block) -> Lanes:
    """Newton's method with halving, from the last mode. Returns g there, or NaN, and leaves L."""
    mode, step, root = block.vectors[MODE], block.vectors[STEP], block.matrices[ROOT]
    gradient, (start, stop) = block.vectors[MODE_BAR], block.effects
    for effect in range(start, stop):
        # If the start is impossible, halving leads back towards 0.
        step[effect] = mode[effect] = where(abs(mode[effect]) < 1e3, mode[effect], 0.0)
    floor = splat(-1e300)
    for _ in range(MOST_STEPS):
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
        if not any_lane(gain > SETTLED * (1.0 + abs(value))):
            return value
        for effect in range(start, stop):
            mode[effect] += step[effect]
        floor = value - 1e-9 * (1.0 + abs(value))
    return splat(math.nan)


@inline
def log_determinant(block: Block) -> Lanes:
    """Of L. The bars start here, as the derivatives of its negative."""
    total, root, root_bar = (splat(0.0), splat(1.0)), block.matrices[ROOT], block.matrices[ROOT_BAR]
    for effect in range(*block.effects):
        diagonal, end = span(block.joins.pattern.starts, effect)
        total = add_row(total, (splat(0.0), root[diagonal]))
        for entry in range(diagonal, end):
            root_bar[entry] = splat(0.0)
        block.vectors[MODE_BAR, effect], root_bar[diagonal] = splat(0.0), -1.0 / root[diagonal]
    return log(total[1]) - total[0]


@inline
def pull_curvature(block: Block) -> None:
    """Pass ROOT_BAR back."""
    size, width, zero = block.form.size, block.form.width, splat(0.0)
    joins, known = block.joins, block.row
    reverse(joins.pattern, block.matrices[ROOT], block.matrices[ROOT_BAR], *block.effects)
    for cell in range(*block.cells):
        u, u_bar, doubled = local(zero, size), local(zero, size), local(zero, size, size)
        rows.gather(block.vectors[MODE], joins.effects[cell], u)
        # Twice the bar of H. An entry below its diagonal already counts for two.
        for k in range(size):
            rows.gather(block.matrices[ROOT_BAR], joins.places[cell, k], doubled[k])
            doubled[k, k] *= 2.0
        for row in range(*span(block.rows, cell)):
            half, loading_bar = local(zero, width, size), local(zero, width, size)
            weight_bar, eta_bar = local(zero, width, width), local(zero, width)
            rows.take(block, row)
            rows.density(block, row)
            add_product(known.loading, doubled, half)
            add_product(known.weight, half, loading_bar)
            add_product(half, known.loading.T, weight_bar)
            rows.pull_weight(block, row, weight_bar, eta_bar)
            for a in range(width):
                eta_bar[a] *= 0.5
            add_times(known.loading.T, eta_bar, u_bar)
            rows.pull_row(block, row, u, eta_bar, loading_bar)
        rows.add_part(u_bar, joins.effects[cell], block.vectors[MODE_BAR])


@inline
def pull_mode(block: Block, share: float) -> None:
    """Pass back MODE_BAR, and a `share` of g at the mode.

    The mode moves by H^-1 times the change in the gradient of g.
    """
    size, width, zero = block.form.size, block.form.width, splat(0.0)
    joins, known = block.joins, block.row
    solve(joins.pattern, block.matrices[ROOT], block.vectors[MODE_BAR], *block.effects)
    for cell in range(*block.cells):
        u, by_u_bar = local(zero, size), local(zero, size)
        rows.gather(block.vectors[MODE], joins.effects[cell], u)
        rows.gather(block.vectors[MODE_BAR], joins.effects[cell], by_u_bar)
        for row in range(*span(block.rows, cell)):
            score_bar, eta_bar = local(zero, width), local(zero, width)
            loading_bar = local(zero, width, size)
            rows.take(block, row)
            rows.density(block, row)
            add_outer(known.score, by_u_bar, loading_bar)
            add_times(known.loading, by_u_bar, score_bar)
            add_times(known.weight, score_bar, eta_bar)
            for a in range(width):
                eta_bar[a] = share * known.score[a] - eta_bar[a]
            rows.pull_row(block, row, u, eta_bar, loading_bar)
