"""One random intercept: the log-likelihood with its exact gradient and Hessian.

Lanes hold eight clusters. A row's predictor is x'beta + sigma u, and g(u) is the sum of the log
densities - u^2 / 2. With m its mode, H = -g''(m) and tau = H^-1/2, a cluster's log-likelihood is
log tau + log sum_k w_k exp g(m + tau z_k). The derivatives follow m and tau as they move with
the parameters, so they are exact for any number of nodes, and one node is Laplace's method.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized.densities import add_row, derivatives, log_density, node_weight
from simstudy.fit.generalized.layout import COLUMNS, OFFSET, OUTCOME, TRIALS, Query, span
from simstudy.fit.packing import Packing
from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    aligned_zeros,
    any_lane,
    as_lanes,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
    where,
)
from simstudy.numeric.quadrature import Rule
from simstudy.numeric.sparse_cholesky import unsigned

MOST_STEPS = 300
# Halley's method cubes the error, so a step this small in the predictor is the last.
LAST_STEP = 5e-4
LONGEST_STEP = 3.0

# Arrays over a pack's rows. Those from WEIGHT on, with a SCORE for each node, are summed against x.
FIXED, EXP_FIXED, KURTOSIS, WEIGHT, SKEW, MEAN_WEIGHT, TILT, SCORE = range(8)
# Arrays over the nodes. The slope is g', and BY_SIGMA is g's own derivative by sigma.
SHARE, DIVISOR, GROWTH, SLOPE, BY_SIGMA = range(5)
# Beyond one for each node, a cluster adds so many outer products to the Hessian.
MORE_TERMS = 5


class Packs(NamedTuple):
    packing: Packing
    data: Floats
    # (2, packs, lanes): m, where the next search for it starts, and tau.
    modes: Floats


class Work(NamedTuple):
    """Arrays of lanes. Sigma is the last parameter, and zeros make their number even."""

    rows: LaneArray
    nodes: LaneArray
    # (arrays over the rows, parameters)
    sums: LaneArray
    # (2, parameters, terms): the two sides of the outer products.
    terms: LaneArray
    # (parameters + 1, parameters): the Hessian, and then the gradient.
    found: LaneArray


class Pack(NamedTuple):
    density: int
    # The data's columns end with zeros for sigma.
    data: LaneArray
    rows: LaneArray
    start: int
    depth: int
    sigma: float


def work_for(size: int, depth: int, nodes: int) -> Work:
    arrays, terms = SCORE + nodes + nodes % 2, max(depth, nodes + MORE_TERMS)
    shapes = (arrays, depth), (5, nodes), (arrays, size), (2, size, terms), (size + 1, size)
    return Work(*(aligned_zeros(*shape, WIDTH) for shape in shapes))


@lean_kernel
def evaluate(density: int, packs: Packs, rule: Rule, arrays: Work, query: Query) -> None:
    """A point has no lanes. `query.gradients` is like `Work.found`, without lanes."""
    rows, nodes, sums, terms, found = arrays
    work = Work(as_lanes(rows), as_lanes(nodes), as_lanes(sums), as_lanes(terms), as_lanes(found))
    packing, kept, values = packs.packing, as_lanes(packs.modes), as_lanes(query.values)
    for index, point in enumerate(query.points):
        first, end = span(packing.blocks, query.sets[index])
        for b in range(first, end):
            start, stop = span(packing.levels, b)
            pack = Pack(density, as_lanes(packs.data), work.rows, start, stop - start, point[-1])
            _start_rows(pack, point)
            mode = kept[0, b] = _find_mode(pack, kept[0, b])
            scores, weights, skews = _expand(pack, mode)
            tau = kept[1, b] = 1.0 / sqrt(1.0 + pack.sigma**2 * weights)
            value = _weigh_nodes(pack, rule, mode, tau, work.nodes)
            values[index, min(np.int64(b - first), values.shape[1] - 1)] += value
            if len(query.gradients):
                _add_derivatives(pack, rule, (mode, tau, scores, weights, skews), work, len(point))
        for i in range(len(work.found) if len(query.gradients) else 0):
            for j in range(len(point)):
                query.gradients[index, i, j], work.found[i, j] = total(work.found[i, j]), splat(0.0)


@inline
def _start_rows(pack: Pack, point: Floats) -> None:
    for row in range(pack.depth):
        fixed = pack.data[OFFSET, pack.start + row]
        for i in range(len(point) - 1):
            fixed += pack.data[COLUMNS + i, pack.start + row] * point[i]
        pack.rows[FIXED, row] = fixed
    for row in range(pack.depth):
        pack.rows[EXP_FIXED, row] = exp(pack.rows[FIXED, row])
        pack.rows[MEAN_WEIGHT, row] = pack.rows[TILT, row] = splat(0.0)


@inline
def _row(pack: Pack, row: int, shift: Lanes, growth: Lanes) -> tuple:
    """The arguments of a density."""
    y, n = pack.data[OUTCOME, pack.start + row], pack.data[TRIALS, pack.start + row]
    return (
        pack.density,
        y,
        n,
        pack.rows[FIXED, row] + shift,
        pack.rows[EXP_FIXED, row] * growth,
        0.0,
    )


@inline
def _expand(pack: Pack, u: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Keep the rows' weights and their derivatives; sum the scores, weights and skews."""
    shift, rows = pack.sigma * u, pack.rows
    growth, scores, weights, skews = exp(shift), splat(0.0), splat(0.0), splat(0.0)
    for row in range(pack.depth):
        score, weight, skew, kurtosis = derivatives(*_row(pack, row, shift, growth))
        rows[WEIGHT, row], rows[SKEW, row], rows[KURTOSIS, row] = weight, skew, kurtosis
        scores, weights, skews = scores + score, weights + weight, skews + skew
    return scores, weights, skews


@inline
def _find_mode(pack: Pack, u: Lanes) -> Lanes:
    """Halley's method, with bisection where it would leave the bracket."""
    sigma, low, high = pack.sigma, splat(-math.inf), splat(math.inf)
    longest, u = LONGEST_STEP / abs(sigma), where(abs(sigma * u) < 50.0, u, 0.0)
    for _ in range(MOST_STEPS):
        scores, weights, skews = _expand(pack, u)
        slope, curvature = sigma * scores - u, 1.0 + sigma**2 * weights
        square = curvature * curvature
        bent = square + maximum(0.5 * sigma**3 * slope * skews, -0.5 * square)
        step = minimum(maximum(slope * curvature / minimum(bent, 2.0 * square), -longest), longest)
        if not any_lane(abs(sigma * step) > LAST_STEP):
            return u + step
        low, high = where(slope > 0.0, u, low), where(slope < 0.0, u, high)
        room = 0.7 * (high - low)
        u = where(abs(step) > room, 0.5 * (low + high), u + step)
    return splat(math.nan)


@inline
def _weigh_nodes(pack: Pack, rule: Rule, mode: Lanes, tau: Lanes, nodes: LaneArray) -> Lanes:
    """The clusters' log-likelihoods, and each node's share of them."""
    count, mass = len(rule.nodes), splat(0.0)
    for node in range(count):
        nodes[GROWTH, node] = exp(pack.sigma * (mode + tau * rule.nodes[node, 0]))
    for node in range(count):
        u, growth = mode + tau * rule.nodes[node, 0], nodes[GROWTH, node]
        value = rule.log_adaptive[node] - 0.5 * u * u, splat(1.0)
        for row in range(pack.depth):
            value = add_row(value, log_density(*_row(pack, row, pack.sigma * u, growth)))
        nodes[SHARE, node], nodes[DIVISOR, node] = value
    central = nodes[SHARE, count // 2] - log(nodes[DIVISOR, count // 2])
    for node in range(count):
        nodes[SHARE, node] = node_weight(nodes[SHARE, node] - central, nodes[DIVISOR, node])
        mass += nodes[SHARE, node]
    for node in range(count):
        nodes[SHARE, node] *= 1.0 / mass
    return central + log(mass * tau)


@inline
def _average_nodes(pack: Pack, rule: Rule, mode: Lanes, tau: Lanes, nodes: LaneArray) -> tuple:
    """Means over the nodes of z, z^2, S, z S, g', z g' and z^2 W, for the sums S and W of the rows.

    Also fills the rows' scores at each node, and the means of their weights and of z times those.
    """
    sigma, rows = pack.sigma, pack.rows
    z1 = z2 = score0 = score1 = slope0 = slope1 = weight2 = splat(0.0)
    for node in range(len(rule.nodes)):
        z, share = rule.nodes[node, 0], nodes[SHARE, node]
        growth = where(share > 0.0, nodes[GROWTH, node], 1.0)
        u, scores, weights = mode + tau * z, splat(0.0), splat(0.0)
        for row in range(pack.depth):
            rows[SCORE + node, row], weight, _, _ = derivatives(*_row(pack, row, sigma * u, growth))
            scores, weights = scores + rows[SCORE + node, row], weights + weight
            rows[MEAN_WEIGHT, row] += share * weight
            rows[TILT, row] += share * z * weight
        slope = nodes[SLOPE, node] = sigma * scores - u
        nodes[BY_SIGMA, node] = scores * u
        z1, z2, weight2 = z1 + share * z, z2 + share * z * z, weight2 + share * z * z * weights
        score0, score1 = score0 + share * scores, score1 + share * z * scores
        slope0, slope1 = slope0 + share * slope, slope1 + share * z * slope
    return z1, z2, score0, score1, slope0, slope1, weight2


@inline
def _multiply(
    left: LaneArray, right: LaneArray, start: int, depth: int, out: LaneArray, lower: bool
) -> None:
    """Set `out` to left[:, :depth] right[:, start:start + depth]', or add its `lower` triangle."""
    for i in range(0, len(left), 2):
        for j in range(0, i + 2 if lower else len(right), 2):
            a = b = c = d = splat(0.0)
            if lower:
                a, b, c, d = out[i, j], out[i, j + 1], out[i + 1, j], out[i + 1, j + 1]
            for k in range(depth):
                first, second = right[j, start + k], right[j + 1, start + k]
                a, b = a + left[i, k] * first, b + left[i, k] * second
                c, d = c + left[i + 1, k] * first, d + left[i + 1, k] * second
            out[i, j], out[i, j + 1], out[i + 1, j], out[i + 1, j + 1] = a, b, c, d


@inline
def _add_derivatives(pack: Pack, rule: Rule, at_mode: tuple, work: Work, size: int) -> None:
    """See the manual's page on the methods. `by_` is the gradient of what it names."""
    sigma, rows, x, count = pack.sigma, pack.rows, pack.data[COLUMNS:], len(rule.nodes)
    mode, tau, scores, weights, skews = at_mode
    left, right, sums = work.terms[0], work.terms[1], work.sums
    means = _average_nodes(pack, rule, mode, tau, work.nodes)
    z, z_squared, score, z_score, slope, z_slope, z_squared_weight = means
    # The multipliers of the second derivatives of H and of the mode's equation.
    of_curvature = -0.5 * (1.0 + tau * z_slope) * tau * tau
    of_mode = (slope + of_curvature * sigma**3 * skews) * tau * tau
    omegas, tilts = splat(0.0), splat(0.0)
    for row in range(pack.depth):
        omega = rows[MEAN_WEIGHT, row] + sigma * of_mode * rows[SKEW, row]
        omega = rows[MEAN_WEIGHT, row] = omega - sigma**2 * of_curvature * rows[KURTOSIS, row]
        omegas, tilts = omegas + omega, tilts + rows[TILT, row]
        for i in range(size):
            left[i, row] = -omega * x[i, pack.start + row]
    _multiply(left, x, pack.start, pack.depth, work.found, True)
    _multiply(rows[WEIGHT:], x, pack.start, pack.depth, sums[WEIGHT:], False)
    of_shift = sigma**2 * of_curvature * skews - sigma * of_mode * weights + score
    of_log_tau = 1.0 + 1.5 * tau * z_slope - 0.5 * tau * tau * z_squared
    for i in range(size):
        own, mean = 1.0 if i == size - 1 else 0.0, splat(0.0)
        by_mode = (own * (scores - sigma * weights * mode) - sigma * sums[WEIGHT, i]) * tau * tau
        by_shift = own * mode + sigma * by_mode
        by_weight = sums[SKEW, i] + skews * by_shift
        by_log_tau = -sigma * (own * weights + 0.5 * sigma * by_weight) * tau * tau
        for node in range(count):
            by_node = by_mode + tau * by_log_tau * rule.nodes[node, 0]
            by_g = sums[SCORE + node, i] + own * work.nodes[BY_SIGMA, node]
            by_g += work.nodes[SLOPE, node] * by_node
            left[i, node], right[i, node] = by_g * work.nodes[SHARE, node], by_g
            mean += left[i, node]
        work.found[-1, i] += by_log_tau + mean
        # `with_` is the vector whose symmetric product with that gradient enters the Hessian.
        with_shift = sums[MEAN_WEIGHT, i] + 0.5 * omegas * by_shift
        with_spread = tau * (sums[TILT, i] + tilts * by_shift)
        with_spread += 0.5 * z_squared_weight * tau * tau * (own + sigma * by_log_tau)
        with_mode = -sigma * with_shift - 0.5 * by_mode - tau * z * by_log_tau
        with_log_tau = of_log_tau * by_log_tau - sigma * with_spread
        with_sigma = of_curvature * (own * weights + 2.0 * sigma * by_weight) + of_shift * by_mode
        with_sigma += tau * z_score * by_log_tau - of_mode * (sums[WEIGHT, i] + weights * by_shift)
        work.found[size - 1, i] += (1.0 + own) * (with_sigma - mode * with_shift - with_spread)
        left[i, count], right[i, count] = -mean, mean
        left[i, count + 1] = right[i, count + 2] = with_mode
        left[i, count + 2] = right[i, count + 1] = by_mode
        left[i, count + 3] = right[i, count + 4] = with_log_tau
        left[i, count + 4] = right[i, count + 3] = by_log_tau
    _multiply(left, right, unsigned(0), unsigned(count + MORE_TERMS), work.found, True)
