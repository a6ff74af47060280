"""The gradient and Hessian of eight subjects at a time, by the identities of Fisher and Louis.

The gradient is the posterior mean of the score given v, and the Hessian the mean of its Hessian
plus the score's variance. Both are taken for a few statistics first, and only then spread over
the coefficients.
"""

import numpy as np

from simstudy.fit.location_scale.arrays import (
    LOG_BETWEEN,
    LOG_VARIANCE,
    MEAN,
    TILE,
    Columns,
    Nodes,
    Shape,
    Work,
)
from simstudy.fit.location_scale.block import Block, fill_sums, row_precision
from simstudy.fit.location_scale.given_v import add_moments, write_information
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import WIDTH, LaneArray, Lanes, aligned_zeros, as_lanes, local, splat
from simstudy.numeric.unrolled import Memory, Number, Numbers, mirrored, slopes, unrolled


def work_for(shape: Shape, columns: Columns, depth: int) -> Work:
    """A tile holds coefficients of one predictor."""
    ends = 0, columns.tau, columns.gamma, columns.delta, columns.loadings
    tiles: list[tuple[int, int]] = []
    places: list[int] = []
    for kind, predictor in enumerate((MEAN, LOG_VARIANCE, LOG_BETWEEN, LOG_VARIANCE)):
        places += [TILE * len(tiles) + index for index in range(ends[kind + 1] - ends[kind])]
        tiles += [(first, predictor) for first in range(ends[kind], ends[kind + 1], TILE)]
    size = TILE * len(tiles) + shape.statistics - shape.sums
    return Work(
        np.array(tiles),
        np.array([*places, *range(TILE * len(tiles), size)]),
        slopes=aligned_zeros(depth, shape.predictors, shape.sums + 1, WIDTH),
        bends=aligned_zeros(depth, shape.predictors, shape.predictors, WIDTH),
        jacobian=aligned_zeros(size, shape.sums, WIDTH),
        scores=aligned_zeros(2, size, WIDTH),
        totals=aligned_zeros(size + 1, size, WIDTH),
    )


@inline
def add_derivatives(
    shape: Shape, block: Block, rows: LaneArray, columns: Columns, nodes: Nodes, work: Work
) -> None:
    """Add the block's share to `work.totals`, after `integrate`."""
    totals, shares = as_lanes(work.totals), as_lanes(nodes.shares)
    score, mean_score = as_lanes(work.scores)[0], as_lanes(work.scores)[1]
    # The nodes of a group share the rows' sums.
    group = 1 if shape.by_row else len(shares)
    for start in range(0, len(shares), group):
        weight, v = shares[start] if shape.by_row else splat(1.0), as_lanes(nodes.v)[start]
        mean = local(splat(0.0), shape.statistics)
        hessian = local(splat(0.0), shape.statistics, shape.statistics)
        _average(shape, block, nodes, start, group, weight, mean, hessian)
        if shape.by_row:
            _fill_scale_columns(shape, block, rows, columns, v)
        for row in range(block.depth):
            precision = row_precision(shape, block, row, v)
            count = rows[columns.stands_for, block.first + row]
            out = as_lanes(work.slopes)[row], as_lanes(work.bends)[row]
            _differentiate_row(shape, block.terms[row], precision, count, mean, weight, out)
        _spread(shape, block, rows, mean, hessian, work)
        for place in range(len(score)):
            totals[-1, place] += weight * score[place]
        if shape.by_row:
            _add_curvature_of_delta(block, rows, columns, weight, work)
            _add_square(totals, score, weight)
            for place in range(len(score)):
                mean_score[place] += weight * score[place]
    if shape.by_row:
        _add_square(totals, mean_score, splat(-1.0))
        for place in range(len(score)):
            mean_score[place] = splat(0.0)


@inline
def _add_square(totals: LaneArray, score: LaneArray, weight: Lanes) -> None:
    for a in range(len(score)):
        for b in range(a + 1):
            totals[a, b] += weight * score[a] * score[b]


@inline
def _average(
    shape: Shape,
    block: Block,
    nodes: Nodes,
    start: int,
    count: int,
    weight: Lanes,
    mean: LaneArray,
    hessian: LaneArray,
) -> None:
    """Fill the statistics' score and their weighted Hessian, over a group of nodes."""
    sums, size = local(splat(0.0), shape.sums), shape.statistics
    moments = local(splat(0.0), size), local(splat(0.0), size, size)
    for index in range(np.uint64(start), np.uint64(start + count)):
        v, root = as_lanes(nodes.v)[index], as_lanes(nodes.roots)[index]
        share = splat(1.0) if shape.by_row else as_lanes(nodes.shares)[index]
        fill_sums(shape, block, v, sums)
        add_moments(shape, block.factor, sums, v, root, block.loadings, share, moments)
    write_information(shape, moments, weight, mean, hessian)


@inline
def _fill_scale_columns(
    shape: Shape, block: Block, rows: LaneArray, columns: Columns, v: LaneArray
) -> None:
    """At a node, delta and K are further coefficients of the log variance: fill their columns."""
    for row in range(block.depth):
        own, column = rows[:, block.first + row], columns.scale_factor
        for effect in range(shape.scale):
            for source in range(effect + 1):
                own[column] = block.terms[row, shape.width + 1 + effect] * v[source]
                column += 1
        half = 0.5 * block.factor[0, 0] * own[columns.scale_factor]
        for index in range(columns.scale_factor - columns.delta):
            own[columns.delta + index] = half * own[columns.scale_between + index]


@unrolled
def _differentiate_row(
    shape: Shape,
    term: Memory,
    precision: Number,
    count: Number,
    mean: Memory,
    weight: Number,
    out: tuple[Memory, Memory],
) -> None:
    """Write the row's slopes and its weighted bends; see `Work`."""
    u = term.read(shape.width)

    def by_predictors(numbers: Numbers) -> Numbers:
        found = slopes(numbers, [u[-1], precision, u[0]]) * [-1, -precision, 0.5 * u[0]]
        return found[:, : shape.predictors]

    sums = np.outer(precision * u, u)[np.tril_indices(shape.width)]
    moves = by_predictors(sums).T
    own = moves @ mean.read(shape.sums)
    out[1].write(mirrored(weight * by_predictors(own)))
    own[LOG_VARIANCE] -= 0.5 * count
    out[0].write(np.column_stack([moves, own]))


@inline
def _spread(
    shape: Shape, block: Block, rows: LaneArray, mean: LaneArray, hessian: LaneArray, work: Work
) -> None:
    """The chain rule, from the statistics to the coefficients. Fills the score."""
    score, totals, jacobian = (
        as_lanes(work.scores)[0],
        as_lanes(work.totals),
        as_lanes(work.jacobian),
    )
    direct = TILE * len(work.tiles) - shape.sums
    for tile in range(len(work.tiles)):
        _sum_slopes(shape, block, rows, tile, work)
        carried = local(splat(0.0), TILE, shape.statistics)
        _carry(shape, jacobian[TILE * tile :], hessian, carried)
        for other in range(tile + 1):
            _add_tile(shape, block, rows, tile, other, carried, work)
        for a in range(shape.sums, shape.statistics):
            for b in range(TILE):
                totals[direct + a, TILE * tile + b] += carried[b, a]
    for a in range(shape.sums, shape.statistics):
        score[direct + a] = mean[a]
        for b in range(shape.sums, a + 1):
            totals[direct + a, direct + b] += hessian[a, b]


@inline
def _sum_slopes(shape: Shape, block: Block, rows: LaneArray, tile: int, work: Work) -> None:
    """Fill a tile's rows of the Jacobian, and its score."""
    column, predictor = work.tiles[tile, 0], work.tiles[tile, 1]
    moves, score = local(splat(0.0), TILE, shape.sums), local(splat(0.0), TILE)
    for row in range(block.depth):
        own = as_lanes(work.slopes)[row, predictor]
        for a in range(TILE):
            value = rows[np.uint64(column + a), np.uint64(block.first + row)]
            score[a] += value * own[shape.sums]
            for index in range(shape.sums):
                moves[a, index] += value * own[index]
    for a in range(TILE):
        as_lanes(work.scores)[0, TILE * tile + a] = score[a]
        for index in range(shape.sums):
            as_lanes(work.jacobian)[TILE * tile + a, index] = moves[a, index]


@unrolled
def _carry(shape: Shape, jacobian: Memory, hessian: Memory, carried: Memory) -> None:
    carried.write(jacobian.read(TILE, shape.sums) @ hessian.read(shape.sums, shape.statistics))


@inline
def _add_tile(
    shape: Shape,
    block: Block,
    rows: LaneArray,
    tile: int,
    other: int,
    carried: LaneArray,
    work: Work,
) -> None:
    """Add the Hessian between two tiles: what passes through the sums, then the rows' bends."""
    down, across = work.tiles[tile, 0], work.tiles[other, 0]
    bends = as_lanes(work.bends)[:, work.tiles[tile, 1], work.tiles[other, 1]]
    found = local(splat(0.0), TILE, TILE)
    _through_sums(shape, carried, as_lanes(work.jacobian)[TILE * other :], found)
    for row in range(block.depth):
        level = np.uint64(block.first + row)
        for a in range(TILE):
            bent = rows[np.uint64(down + a), level] * bends[row]
            for b in range(TILE):
                found[a, b] += bent * rows[np.uint64(across + b), level]
    for a in range(TILE):
        for b in range(TILE):
            as_lanes(work.totals)[TILE * tile + a, TILE * other + b] += found[a, b]


@unrolled
def _through_sums(shape: Shape, carried: Memory, jacobian: Memory, out: Memory) -> None:
    out.write(
        carried.read(TILE, shape.statistics)[:, : shape.sums] @ jacobian.read(TILE, shape.sums).T
    )


@inline
def _add_curvature_of_delta(
    block: Block, rows: LaneArray, columns: Columns, weight: Lanes, work: Work
) -> None:
    """The log variance is itself curved in delta, and in delta with K's first entry."""
    totals, places = as_lanes(work.totals), work.places
    for row in range(block.depth):
        own = rows[:, block.first + row]
        slope = 0.5 * weight * as_lanes(work.slopes)[row, LOG_VARIANCE, -1]
        for b in range(columns.delta, columns.scale_factor):
            predictor = own[columns.scale_between + b - columns.delta]
            for a in range(b, columns.scale_factor + 1):
                totals[places[a], places[b]] += slope * predictor * own[a]
