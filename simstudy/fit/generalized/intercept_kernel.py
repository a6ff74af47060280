"""One random intercept: the log-likelihood with its exact gradient and Hessian.

Lanes hold eight clusters. A row's predictor is x'beta + sigma u, and g(u) is the sum of the log
densities - u^2 / 2. With m its mode, H = -g''(m) and tau = H^-1/2, a cluster's log-likelihood is
log tau + log sum_k w_k exp g(m + tau z_k). The derivatives follow m and tau as they move with
the parameters, so they are exact for any number of nodes, and one node is Laplace's method.
"""

import math
from typing import NamedTuple

from simstudy.fit.generalized.densities import add_row, derivatives, log_density
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import (
    LaneArray,
    Lanes,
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

MOST_STEPS = 300
# Halley's method cubes the error, so a step this small in the predictor is the last.
LAST_STEP = 5e-4
LONGEST_STEP = 3.0

# The arrays of the data; the columns of x come last.
OUTCOME, TRIALS, OFFSET, COLUMNS = range(4)
# Work arrays over a pack's rows, over the nodes, and over the parameters (sigma is the last).
FIXED, EXP_FIXED, WEIGHT, SKEW, KURTOSIS, SCORE, MEAN_WEIGHT, TILT = range(8)
SHARE, GROWTH = range(2)
# BY_ is the gradient of what it names: the shift is sigma m, and the spread sigma tau. WITH_ is the
# vector whose symmetric product with that gradient enters the Hessian.
BY_MODE, BY_SHIFT, BY_SPREAD, BY_LOG_TAU, BY_SCORE, BY_WEIGHT = range(6)
WITH_SHIFT, WITH_SPREAD, AT_NODE, MEAN, GRADIENT = range(6, 11)


class Packs(NamedTuple):
    """Bounds of each set's packs of eight clusters, and of each pack's rows in `data`.

    `data` is (arrays, rows, lanes). `modes` is (2, packs, lanes): m, where the next search for
    it starts, and tau.
    """

    of_set: Ints
    rows: Ints
    data: Floats
    modes: Floats


class Work(NamedTuple):
    rows: LaneArray
    nodes: LaneArray
    vectors: LaneArray
    hessian: LaneArray


class Query(NamedTuple):
    """The kernel adds to `values`, (queries, 1 or packs, lanes). `gradients` may be empty."""

    sets: Ints
    points: Floats
    values: Floats
    gradients: Floats
    hessians: Floats


class Pack(NamedTuple):
    density: int
    data: LaneArray
    rows: LaneArray
    start: int
    depth: int
    sigma: float


class Moments(NamedTuple):
    """Posterior means over the nodes, of functions of z, the score sum S and the slope g'."""

    z: Lanes
    z_squared: Lanes
    score: Lanes
    z_score: Lanes
    slope: Lanes
    z_slope: Lanes
    z_squared_weight: Lanes


@lean_kernel
def evaluate(density: int, packs: Packs, rule: Rule, arrays: Work, query: Query) -> None:
    data, modes, values = as_lanes(packs.data), as_lanes(packs.modes), as_lanes(query.values)
    work = Work(
        as_lanes(arrays.rows),
        as_lanes(arrays.nodes),
        as_lanes(arrays.vectors),
        as_lanes(arrays.hessian),
    )
    size = query.points.shape[1]
    for index in range(len(query.sets)):
        point, first = query.points[index], packs.of_set[query.sets[index]]
        for b in range(first, packs.of_set[query.sets[index] + 1]):
            # `max` tells the compiler that no index from here is negative.
            start, depth = max(packs.rows[b], 0), packs.rows[b + 1] - packs.rows[b]
            pack = Pack(density, data, work.rows, start, depth, point[size - 1])
            _start_rows(pack, point)
            mode = modes[0, b] = _find_mode(pack, modes[0, b])
            sums = _expand(pack, mode)
            tau = modes[1, b] = 1.0 / sqrt(1.0 + pack.sigma**2 * sums[1])
            value = _weigh_nodes(pack, rule, mode, tau, work.nodes)
            values[index, min(b - first, values.shape[1] - 1)] += value
            if len(query.gradients):
                _follow_mode(pack, mode, tau, sums, work.vectors)
                moments = _add_nodes(pack, rule, mode, tau, work)
                _add_curvature(pack, tau, sums, moments, work)
        for i in range(size if len(query.gradients) else 0):
            query.gradients[index, i] = total(work.vectors[GRADIENT, i])
            work.vectors[GRADIENT, i] = splat(0.0)
            for j in range(i + 1):
                query.hessians[index, i, j] = query.hessians[index, j, i] = total(
                    work.hessian[i, j]
                )
                work.hessian[i, j] = splat(0.0)


@inline
def _start_rows(pack: Pack, point: Floats) -> None:
    for row in range(pack.depth):
        fixed = pack.data[OFFSET, pack.start + row]
        for i in range(len(point) - 1):
            fixed += pack.data[COLUMNS + i, pack.start + row] * point[i]
        pack.rows[FIXED, row], pack.rows[EXP_FIXED, row] = fixed, exp(fixed)


@inline
def _row(pack: Pack, row: int, shift: Lanes, growth: Lanes) -> tuple:
    """The arguments of a density."""
    y, n = pack.data[OUTCOME, pack.start + row], pack.data[TRIALS, pack.start + row]
    return y, n, pack.rows[FIXED, row] + shift, pack.rows[EXP_FIXED, row] * growth, 0.0


@inline
def _expand(pack: Pack, u: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Keep the rows' weights and their derivatives; sum the scores, weights and skews."""
    shift, rows = pack.sigma * u, pack.rows
    growth, scores, weights, skews = exp(shift), splat(0.0), splat(0.0), splat(0.0)
    for row in range(pack.depth):
        y, n, eta, t, shape = _row(pack, row, shift, growth)
        score, weight, skew, kurtosis = derivatives(pack.density, y, n, eta, t, shape)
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
    peak, mass = splat(-1e300), splat(0.0)
    for node in range(len(rule.nodes)):
        u = mode + tau * rule.nodes[node, 0]
        growth = nodes[GROWTH, node] = exp(pack.sigma * u)
        value = rule.log_adaptive[node] - 0.5 * u * u, splat(1.0)
        for row in range(pack.depth):
            y, n, eta, t, shape = _row(pack, row, pack.sigma * u, growth)
            value = add_row(value, log_density(pack.density, y, n, eta, t, shape))
        # A node so far out that its density overflows has no weight.
        nodes[SHARE, node] = maximum(splat(-1e300), value[0] - log(value[1]))
        peak = maximum(peak, nodes[SHARE, node])
    for node in range(len(rule.nodes)):
        nodes[SHARE, node] = exp(nodes[SHARE, node] - peak)
        mass += nodes[SHARE, node]
    reciprocal = 1.0 / mass
    for node in range(len(rule.nodes)):
        nodes[SHARE, node] *= reciprocal
    return where(peak > -1e300, peak + log(mass * tau), math.nan)


@inline
def _column_sum(pack: Pack, source: int, column: int) -> Lanes:
    """The sum of a work array times a column of x; sigma has no column."""
    product = splat(0.0)
    for row in range(pack.depth if COLUMNS + column < len(pack.data) else 0):
        product += pack.rows[source, row] * pack.data[COLUMNS + column, pack.start + row]
    return product


@inline
def _follow_mode(pack: Pack, mode: Lanes, tau: Lanes, sums: tuple, vectors: LaneArray) -> None:
    """The gradients of m, of sigma m, of the sums of scores and weights at m, and of log tau."""
    sigma, (scores, weights, skews), size = pack.sigma, sums, vectors.shape[1]
    for i in range(size):
        own, direct = 1.0 if i == size - 1 else 0.0, _column_sum(pack, WEIGHT, i)
        by_mode = (own * (scores - sigma * weights * mode) - sigma * direct) * tau * tau
        by_shift = own * mode + sigma * by_mode
        by_weight = _column_sum(pack, SKEW, i) + skews * by_shift
        vectors[BY_MODE, i], vectors[BY_SHIFT, i] = by_mode, by_shift
        vectors[BY_SCORE, i], vectors[BY_WEIGHT, i] = -direct - weights * by_shift, by_weight
        vectors[BY_LOG_TAU, i] = -sigma * (own * weights + 0.5 * sigma * by_weight) * tau * tau
        vectors[MEAN, i] = splat(0.0)
    for row in range(pack.depth):
        pack.rows[MEAN_WEIGHT, row] = pack.rows[TILT, row] = splat(0.0)


@inline
def _add_nodes(pack: Pack, rule: Rule, mode: Lanes, tau: Lanes, work: Work) -> Moments:
    """Average over the nodes. Adds the mean square of the gradient of g to the Hessian."""
    sigma, rows, vectors, size = pack.sigma, pack.rows, work.vectors, len(work.hessian)
    z1 = z2 = score0 = score1 = slope0 = slope1 = weight2 = splat(0.0)
    for node in range(len(rule.nodes)):
        z, share = rule.nodes[node, 0], work.nodes[SHARE, node]
        if not any_lane(share > 1e-15):
            continue
        growth = where(share > 0.0, work.nodes[GROWTH, node], 1.0)
        u, scores, weights = mode + tau * z, splat(0.0), splat(0.0)
        for row in range(pack.depth):
            y, n, eta, t, shape = _row(pack, row, sigma * u, growth)
            score, weight, _, _ = derivatives(pack.density, y, n, eta, t, shape)
            rows[SCORE, row] = score
            rows[MEAN_WEIGHT, row] += share * weight
            rows[TILT, row] += share * z * weight
            scores, weights = scores + score, weights + weight
        slope = sigma * scores - u
        for i in range(size):
            direct = scores * u if i == size - 1 else _column_sum(pack, SCORE, i)
            at_node = direct + slope * (vectors[BY_MODE, i] + tau * z * vectors[BY_LOG_TAU, i])
            vectors[AT_NODE, i] = at_node
            vectors[MEAN, i] += share * at_node
            for j in range(i + 1):
                work.hessian[i, j] += share * at_node * vectors[AT_NODE, j]
        z1, z2, weight2 = z1 + share * z, z2 + share * z * z, weight2 + share * z * z * weights
        score0, score1 = score0 + share * scores, score1 + share * z * scores
        slope0, slope1 = slope0 + share * slope, slope1 + share * z * slope
    return Moments(z1, z2, score0, score1, slope0, slope1, weight2)


@inline
def _add_curvature(pack: Pack, tau: Lanes, sums: tuple, mean: Moments, work: Work) -> None:
    """Add the gradient, and the rest of the Hessian: see the manual's page on the methods."""
    sigma, rows, vectors, size = pack.sigma, pack.rows, work.vectors, len(work.hessian)
    _, weights, skews = sums
    # The multipliers of the second derivatives of H and of the mode's equation.
    stretch = tau * mean.z_slope
    of_curvature = -0.5 * (1.0 + stretch) * tau * tau
    of_mode = (mean.slope + of_curvature * sigma**3 * skews) * tau * tau
    omegas, tilts = splat(0.0), splat(0.0)
    for row in range(pack.depth):
        omega = rows[MEAN_WEIGHT, row] + sigma * of_mode * rows[SKEW, row]
        omega = rows[MEAN_WEIGHT, row] = omega - sigma**2 * of_curvature * rows[KURTOSIS, row]
        omegas, tilts = omegas + omega, tilts + rows[TILT, row]
    with_mode = sigma**2 * of_curvature * skews - sigma * of_mode * weights + mean.score
    tau_square = 2.0 + 3.0 * stretch - tau * tau * mean.z_squared
    for i in range(size):
        own = 1.0 if i == size - 1 else 0.0
        by_mode, by_shift = vectors[BY_MODE, i], vectors[BY_SHIFT, i]
        by_log_tau = vectors[BY_LOG_TAU, i]
        by_spread = tau * (own + sigma * by_log_tau)
        vectors[GRADIENT, i] += by_log_tau + vectors[MEAN, i]
        with_sigma = of_curvature * (own * weights + 2.0 * sigma * vectors[BY_WEIGHT, i])
        with_sigma += of_mode * vectors[BY_SCORE, i] + with_mode * by_mode
        work.hessian[size - 1, i] += (1.0 + own) * (with_sigma + tau * mean.z_score * by_log_tau)
        with_shift = _column_sum(pack, MEAN_WEIGHT, i) + 0.5 * omegas * by_shift
        with_spread = _column_sum(pack, TILT, i) + tilts * by_shift
        with_spread += 0.5 * mean.z_squared_weight * by_spread
        vectors[WITH_SHIFT, i], vectors[WITH_SPREAD, i] = with_shift, with_spread
        vectors[BY_SPREAD, i] = by_spread
        for row in range(pack.depth if i < size - 1 else 0):
            rows[SCORE, row] = rows[MEAN_WEIGHT, row] * pack.data[COLUMNS + i, pack.start + row]
        for j in range(i + 1):
            entry = vectors[MEAN, i] * vectors[MEAN, j]
            entry += (by_mode + tau * mean.z * by_log_tau) * vectors[BY_MODE, j]
            entry += (tau * mean.z * by_mode - tau_square * by_log_tau) * vectors[BY_LOG_TAU, j]
            entry += with_shift * vectors[BY_SHIFT, j] + by_shift * vectors[WITH_SHIFT, j]
            entry += with_spread * vectors[BY_SPREAD, j] + by_spread * vectors[WITH_SPREAD, j]
            work.hessian[i, j] -= entry + _column_sum(pack, SCORE, j) if i < size - 1 else entry
