"""Passes through data sets of any structure, each at eight parameter points in lanes."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.general.elimination import (
    Block,
    Entries,
    Space,
    clear,
    eliminate,
    restore,
    solve_corner,
)
from simstudy.fit.linear_mixed.general.layout import Layout, lay_out, subject_codes
from simstudy.fit.linear_mixed.general.pools import MOST_POOLS, Pools, add_pools, pool, pull_pools
from simstudy.fit.linear_mixed.general.residuals import Desk, add_subjects, pull_subjects
from simstudy.fit.linear_mixed.general.subjects import Subjects, arrange
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import WIDTH, LaneArray, aligned_zeros, as_lanes, load_some, splat
from simstudy.numeric.sparse_cholesky import Pattern, column_of

# What a pass gives beyond log det V and M.
NOTHING, GRADIENT, EFFECTS = range(3)


class Request(NamedTuple):
    """One row for each point. A run of equal sets shares passes."""

    sets: Ints
    entries: Floats
    anchors: Floats
    # 0 leaves the outcome's term out of the gradient.
    outcome_weights: Floats
    # For each data set; 0 where there is no dispersion to profile out.
    df: Ints
    restricted: bool
    wanted: int


class Answer(NamedTuple):
    """One row for each point, but for `effects`."""

    # log det V, and M's part of the deviance.
    terms: Floats
    # M's lower triangle, column by column.
    products: Floats
    gradient: Floats
    # With one pass for each data set, and K = I for A: each column's entries with A, and then those
    # from its diagonal on. (columns, m + q, lanes).
    effects: Floats


class Passes:
    """With `reduce`, what can be is integrated out ahead of the sparse matrix.

    Like units are then pooled, and the residual's subject keeps its own effects in its covariance,
    which so stays positive definite where a residual variance is 0.
    """

    def __init__(self, problem: Problem, reduce: bool = True) -> None:
        self.problem, design = problem, problem.design
        subject = design.occasions.subject.name if reduce and design.occasions else None
        own = [level.effects for level in problem.levels if level.group.name == subject]
        levels = [level for level in problem.levels if level.group.name != subject]
        independent = problem.residual.structure.pattern == "none" and not own
        codes = None if independent else subject_codes(design)
        self.layout = layout = lay_out(problem, levels, codes)
        self.pairs = layout.m * (layout.m + 1) // 2
        self.pools = self.subjects = self.desk = None
        if design.occasions or design.scale:
            self.subjects = arrange(problem, codes, own[0] if own else slice(0, 0), not levels)
            self.desk = self._desk(self.subjects.sizes.max(initial=0))
        else:
            self.pools = pool(layout, problem.data, design.bounds, reduce)
        self.space = self._space(layout.bounds[:-1] if self.pools is None else self.pools.starts)

    def _desk(self, n: int) -> Desk:
        c = self.layout.m + n * len(self.layout.effects) + 1
        shapes = (n, n), (4, n), (n * (n + 1) // 2,), (n * (n + 1) // 2,)
        root, vectors, weights, slopes = (aligned_zeros(*shape, WIDTH) for shape in shapes)
        return Desk(root, vectors, weights, slopes, np.empty((c, n)), np.empty(c, np.int64))

    def _space(self, starts: Ints) -> Space:
        layout, entries = self.layout, self.layout.pattern.starts
        q = layout.sizes.max(initial=1)
        at, anchor, gradient = (
            Entries(flat, *(np.moveaxis(part, 0, -1) for part in self.problem.split(flat.T)))
            for flat in aligned_zeros(3, self.problem.entry_spans[-1].stop, WIDTH)
        )
        largest = (entries[layout.bounds[1:]] - entries[starts]).max(initial=0)
        return Space(
            at,
            anchor,
            gradient,
            matrix=aligned_zeros(largest, WIDTH),
            root=aligned_zeros(self.pairs, WIDTH),
            factors=aligned_zeros(len(layout.sizes), q, q, WIDTH),
            small=aligned_zeros(4, q, q, WIDTH),
            vectors=aligned_zeros(q + 1, np.diff(entries).max(initial=MOST_POOLS), WIDTH),
        )

    def run(
        self,
        wanted: int,
        sets: Ints,
        entries: Floats,
        anchors: Floats | None = None,
        outcome_weights: Floats | None = None,
    ) -> Answer:
        problem, layout, space, count = self.problem, self.layout, self.space, len(sets)
        sets, entries = np.ascontiguousarray(sets), np.ascontiguousarray(entries)
        anchors = entries if anchors is None else np.ascontiguousarray(anchors)
        weights = np.ones(count) if outcome_weights is None else outcome_weights
        df, restricted = problem.dispersion_df, problem.restricted
        request = Request(sets, entries, anchors, weights, df, restricted, wanted)
        shape = layout.bounds[-1] * (wanted == EFFECTS), layout.m + space.small.shape[1], WIDTH
        products, gradient = np.empty((count, self.pairs)), np.empty(entries.shape)
        answer = Answer(np.empty((count, 2)), products, gradient, np.zeros(shape))
        _run(layout, self.pools, self.subjects, self.desk, space, request, answer)
        return answer

    def square(self, products: Floats) -> Floats:
        """The whole matrices (..., m, m) of an answer's `products`."""
        columns, rows = np.triu_indices(self.layout.m)
        places = np.empty((self.layout.m, self.layout.m), np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        return products.take(places, -1)


@lean_kernel
def _run(
    layout: Layout,
    pools: Pools | None,
    subjects: Subjects | None,
    desk: Desk | None,
    space: Space,
    request: Request,
    answer: Answer,
) -> None:
    """Either `pools` or `subjects` is None, and its code is then not compiled."""
    terms, stop = as_lanes(space.vectors)[0], 0
    while stop < len(request.sets):
        first, index = stop, request.sets[stop]
        while stop < min(len(request.sets), first + WIDTH) and request.sets[stop] == index:
            stop += 1
        _copy(request.entries[first:stop], space.at.flat.T[: stop - first])
        if pools is not None:
            block = _block(layout, index, pools.starts[index], space.matrix)
            log_determinant = add_pools(layout, pools, block, space)
        if subjects is not None and desk is not None:
            _copy(request.anchors[first:stop], space.anchor.flat.T[: stop - first])
            block = _block(layout, index, layout.bounds[index], space.matrix)
            log_determinant = add_subjects(layout, subjects, block, space, desk)
        log_determinant += eliminate(layout, block, space)
        _, corner = column_of(block.pattern, space.matrix, block.corner)
        _copy(corner.T, answer.products[first:stop])
        rest = splat(0.0)
        if request.wanted != NOTHING:
            df, weight = request.df[index], load_some(request.outcome_weights, first, stop - first)
            rest = solve_corner(block, as_lanes(space.root), df, request.restricted, weight)
        if request.wanted == EFFECTS:
            _find_effects(layout, block, space, as_lanes(answer.effects))
        if request.wanted == GRADIENT:
            clear(as_lanes(space.gradient.flat))
            restore(layout, block, space)
            if pools is not None:
                pull_pools(layout, pools, block, space)
            if subjects is not None and desk is not None:
                pull_subjects(layout, subjects, block, space, desk)
            _copy(space.gradient.flat.T, answer.gradient[first:stop])
        terms[0], terms[1] = log_determinant, rest
        _copy(space.vectors[0].T, answer.terms[first:stop])


@inline
def _block(layout: Layout, index: int, start: int, room: Floats) -> Block:
    starts, stop = layout.pattern.starts, layout.bounds[index + 1]
    matrix = as_lanes(room)[: starts[stop] - starts[start]]
    pattern = Pattern(starts, layout.pattern.rows, starts[start])
    return Block(index, pattern, matrix, start, stop - layout.m)


@inline
def _copy(source: Floats, target: Floats) -> None:
    """Fill the target from the source's leading rows and columns."""
    for row in range(len(target)):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


@routine
def _find_effects(layout: Layout, block: Block, space: Space, out: LaneArray) -> None:
    m = layout.m
    clear(column_of(block.pattern, block.matrix, block.corner)[1])
    for column in range(block.corner, block.corner + m):
        column_of(block.pattern, block.matrix, column)[1][0] = splat(1.0)
    restore(layout, block, space)
    for column in range(block.start, block.corner):
        rows, entries = column_of(block.pattern, block.matrix, column)
        for a in range(min(out.shape[1], m + len(rows))):
            out[column, a] = entries[len(rows) - m + a if a < m else a - m]
