"""Passes through data sets of any structure, each at eight parameter points in lanes."""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.elimination import (
    SPARE,
    Space,
    eliminate,
    factor_levels,
    restore,
    solve_root,
)
from simstudy.fit.linear_mixed.layout import Layout, lay_out, subject_codes
from simstudy.fit.linear_mixed.pools import Pools, add_pools, pool, pull_pools
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.linear_mixed.residuals import Desk, Entries, add_subjects, pull_subjects
from simstudy.fit.linear_mixed.subjects import Subjects, arrange
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.jit import inline, lean_kernel, routine
from simstudy.numeric.lanes import WIDTH, LaneArray, aligned_zeros, as_lanes, splat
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

    log_determinant: Floats
    products: Floats
    deviance: Floats
    gradient: Floats
    # With one pass for each data set, and K = I for A: each column's K with A, and then with its
    # unit's effects from its own on. (columns, m + q, lanes).
    effects: Floats


class Tray(NamedTuple):
    """One pass's share of the request and of the answer, in lanes."""

    entries: Floats
    anchors: Floats
    gradient: Floats
    # Views of those.
    at: Entries
    slopes: Entries
    # One number: (1, lanes).
    number: Floats


class Passes:
    """With `reduce`, what can be is integrated out ahead of the sparse matrix.

    Like units are then pooled, and the residual's subject keeps its own effects in its covariance,
    which so stays positive definite where a residual variance is 0. `chains` is `arrange`'s.
    """

    def __init__(self, problem: Problem, chains: Bools | None = None, reduce: bool = True) -> None:
        self.problem, design, m = problem, problem.design, problem.n_fixed + 1
        subject = design.occasions.subject.name if reduce and design.occasions else None
        levels = [level for level in problem.levels if level.group.name != subject]
        own = next(
            (level.effects for level in problem.levels if level.group.name == subject), slice(0, 0)
        )
        independent = problem.residual.structure.pattern == "none" and own.start == own.stop
        codes = None if independent else subject_codes(design)
        self.layout = layout = lay_out(problem, levels, codes)
        flat = aligned_zeros(3, problem.entry_spans[-1].stop, WIDTH)
        at, anchor, slopes = (
            Entries(*(np.moveaxis(part, 0, -1) for part in problem.split(lanes.T)))
            for lanes in flat
        )
        self.tray = Tray(flat[0], flat[1], flat[2], at, slopes, aligned_zeros(1, WIDTH))
        self.pools = self.subjects = self.desk = None
        if design.occasions or design.scale:
            chains = np.zeros(len(design), np.bool_) if chains is None else chains
            self.subjects = arrange(problem, codes, own, chains, pool=not levels)
            n = self.subjects.groups[:, 3].max(initial=0)
            c = m + n * layout.sizes.sum() + 1
            squares, vectors = aligned_zeros(3, n, n, WIDTH), aligned_zeros(4, n, WIDTH)
            self.desk = Desk(at, anchor, squares, vectors, np.empty((c, n)), np.empty(c, np.int64))
        else:
            self.pools = pool(layout, problem.data, design.bounds, reduce)
        self.starts = layout.bounds[:-1] if self.pools is None else self.pools.starts
        entries, q = layout.pattern.starts, layout.sizes.max(initial=0)
        self.space = Space(
            matrix=aligned_zeros(
                (entries[layout.bounds[1:]] - entries[self.starts]).max(initial=0), WIDTH
            ),
            root=aligned_zeros(m * (m + 1) // 2, WIDTH),
            factors=aligned_zeros(len(levels), q, q, WIDTH),
            small=aligned_zeros(SPARE + 1, q + 1, q + 1, WIDTH),
            vectors=aligned_zeros(q, np.diff(entries).max(initial=0), WIDTH),
        )

    def run(
        self,
        wanted: int,
        sets: Ints,
        entries: Floats,
        anchors: Floats,
        outcome_weights: Floats | None = None,
    ) -> Answer:
        problem, layout, count = self.problem, self.layout, len(sets)
        sets, entries, anchors = map(np.ascontiguousarray, (sets, entries, anchors))
        weights = np.ones(count) if outcome_weights is None else outcome_weights
        df, restricted = problem.dispersion_df, problem.restricted
        request = Request(sets, entries, anchors, weights, df, restricted, wanted)
        columns = layout.bounds[-1] if wanted == EFFECTS else 0
        answer = Answer(
            log_determinant=np.empty(count),
            products=np.empty((count, layout.m, layout.m)),
            deviance=np.empty(count),
            gradient=np.empty(entries.shape),
            effects=np.zeros((columns, layout.m + len(self.space.vectors), WIDTH)),
        )
        _run(
            layout,
            self.starts,
            self.pools,
            self.subjects,
            self.desk,
            self.space,
            self.tray,
            request,
            answer,
        )
        return answer


@lean_kernel
def _run(
    layout: Layout,
    starts: Ints,
    pools: Pools | None,
    subjects: Subjects | None,
    desk: Desk | None,
    space: Space,
    tray: Tray,
    request: Request,
    answer: Answer,
) -> None:
    """Either `pools` or `subjects` is None, and its code is then not compiled."""
    matrix, number, last = as_lanes(space.matrix), as_lanes(tray.number), 0
    while last < len(request.sets):
        first, index = last, request.sets[last]
        while last < min(len(request.sets), first + WIDTH) and request.sets[last] == index:
            last += 1
        points, start, stop = slice(first, last), starts[index], layout.bounds[index + 1]
        pattern, corner = (
            Pattern(layout.pattern.starts, layout.pattern.rows, layout.pattern.starts[start]),
            stop - layout.m,
        )
        _transpose(request.entries[points], tray.entries, last - first, len(tray.entries))
        factor_levels(layout, as_lanes(tray.at.effects), space)
        if pools is not None:
            number[0] = add_pools(layout, pools, index, space)
        if subjects is not None and desk is not None:
            _transpose(request.anchors[points], tray.anchors, last - first, len(tray.anchors))
            number[0] = add_subjects(layout, pattern, subjects, index, desk, matrix)
        number[0] += eliminate(layout, pattern, start, corner, space)
        for point in range(first, last):
            answer.log_determinant[point] = tray.number[0, point - first]
            tray.number[0, point - first] = request.outcome_weights[point]
            _copy_products(
                column_of(pattern, space.matrix, corner)[1][:, point - first],
                answer.products[point],
            )
        if request.wanted == NOTHING:
            continue
        number[0] = solve_root(
            pattern, corner, stop, space, request.df[index], request.restricted, number[0]
        )
        for column in range(corner, stop if request.wanted == EFFECTS else corner):
            for entry in range(stop - column):
                column_of(pattern, matrix, column)[1][entry] = splat(0.0 if entry else 1.0)
        for entry in range(len(tray.gradient)):
            as_lanes(tray.gradient)[entry] = splat(0.0)
        restore(layout, pattern, start, corner, space, as_lanes(tray.slopes.effects))
        if request.wanted == EFFECTS:
            _copy_effects(layout, pattern, start, corner, matrix, as_lanes(answer.effects))
            continue
        if pools is not None:
            pull_pools(layout, pools, index, space, as_lanes(tray.slopes.effects))
        if subjects is not None and desk is not None:
            pull_subjects(layout, pattern, subjects, index, desk, matrix, tray.slopes)
        for point in range(first, last):
            answer.deviance[point] = answer.log_determinant[point] + tray.number[0, point - first]
        _transpose(tray.gradient, answer.gradient[points], len(tray.gradient), last - first)


@inline
def _transpose(source: Floats, target: Floats, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            target[column, row] = source[row, column]


@inline
def _copy_products(triangle: Floats, out: Floats) -> None:
    entry = 0
    for a in range(len(out)):
        for b in range(a, len(out)):
            out[a, b] = out[b, a] = triangle[entry]
            entry += 1


@routine
def _copy_effects(
    layout: Layout, pattern: Pattern, start: int, stop: int, matrix: LaneArray, out: LaneArray
) -> None:
    m, unit = layout.m, start
    while unit < stop:
        size = layout.sizes[layout.levels[unit]]
        for i in range(size):
            rows, entries = column_of(pattern, matrix, unit + i)
            for a in range(m):
                out[unit + i, a] = 0.5 * entries[len(rows) - m + a]
            for j in range(i, size):
                out[unit + i, m + j] = entries[j - i] * (1.0 if i == j else 0.5)
        unit += size
