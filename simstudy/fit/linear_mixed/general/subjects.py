"""Rows whose residuals are correlated or unequal, sorted so that like subjects come together.

A row's traits are its occasion, its scale predictors and its subject's own random effects'
columns. Subjects with the same traits are a group, and share one covariance matrix. Groups that are
a longer one cut short, as by dropout, are its family, and share its Cholesky factor.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.cross_products import add_strip
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row, bounds_of, unit_rows
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.sparse_cholesky import unsigned

# A group's pooled products may take at most this many times the memory of its rows.
POOLED_GROWTH = 8
# Subjects that are pooled at a time. Their columns would collide in the cache at a power of 2.
STRIP = 136


class Subjects(NamedTuple):
    # Bounds: each data set's families, and each family's groups, which are shortest first.
    sets: Ints
    families: Ints
    # Group `i` has `counts[i]` subjects of `sizes[i]` rows each, from `firsts[i]` on in `starts`,
    # which says where each one's `rows` begin.
    counts: Ints
    sizes: Ints
    firsts: Ints
    starts: Ints
    rows: Ints
    data: Floats
    # The traits. The subject's own effects stand in G from `first_own` on.
    times: Ints
    scale: Floats
    own: Floats
    first_own: int
    # Each group's bounds in `pooled`, which are equal if it has too few subjects.
    places: Ints
    # For two rows j <= i and columns a <= b of A, the subjects' sum of A_ia A_jb + A_ja A_ib:
    # (pairs of rows, pairs of columns).
    pooled: Floats


@inline
def span_of(subjects: Subjects, group: int, subject: int) -> slice:
    """Where one of a group's subjects lies in `rows`."""
    start = subjects.starts[subjects.firsts[group] + subject]
    return slice(start, start + subjects.sizes[group])


def arrange(problem: Problem, codes: Ints | None, own: slice, pool: bool) -> Subjects:
    """Without `codes`, each row is a subject. `own` are the effects to count into its matrix."""
    design, m, n_rows = problem.design, problem.n_fixed + 1, len(problem.design.outcome)
    times = design.occasions.times if design.occasions else np.zeros(n_rows, np.int64)
    scale, effects = map(np.ascontiguousarray, (problem.scale, problem.effect_columns[own]))
    rows, starts = unit_rows(np.arange(n_rows) if codes is None else codes)
    sets = np.searchsorted(starts, design.bounds)
    keys = _keys((*scale, *effects, times + 1), rows, starts, sets)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    groups = _runs(keys[1:] == keys[:-1], len(keys))
    keys, sizes, counts = keys[groups[:-1]], np.diff(starts)[order[groups[:-1]]], np.diff(groups)
    families = _runs(np.strings.startswith(keys[1:], keys[:-1]), len(keys))
    worthwhile = pool & ((sizes + 1) * (m + 1) <= 4 * POOLED_GROWTH * counts)
    places = bounds_of(worthwhile * sizes * (sizes + 1) // 2)
    pooled, width = np.empty((places[-1], m * (m + 1) // 2)), m * sizes[worthwhile].max(initial=0)
    sets = np.searchsorted(groups[families], sets)
    nesting = sets, families, counts, sizes, groups, starts[order], rows
    subjects = Subjects(*nesting, problem.data, times, scale, effects, own.start, places, pooled)
    if width:
        _pool(subjects, m, np.empty((width, STRIP)), np.empty((width, width)))
    return subjects


def _keys(traits: tuple[np.ndarray, ...], rows: Ints, starts: Ints, sets: Ints) -> np.ndarray:
    """Each subject's data set and the traits of each of its rows, as bytes.

    So a subject cut short sorts just before the longer ones. The last trait must not be 0, which
    pads the keys.
    """
    sizes = np.diff(starts)
    table = np.zeros((len(sizes), 1 + len(traits) * sizes.max(initial=0)))
    table[:, 0].view(">i8")[:] = block_of_row(sets)
    filled = np.arange(sizes.max(initial=0)) < sizes[:, None]
    for index, trait in enumerate(traits):
        table[:, 1 + index :: len(traits)][filled] = trait.take(rows)
    return table.view(f"S{table.shape[1] * table.itemsize}")[:, 0]


def _runs(continues: Bools, count: int) -> Ints:
    """The bounds of the runs among `count` items, given which go on from the one before."""
    leads = np.ones(count + 1, np.bool_)
    leads[1:-1] = ~continues
    return np.flatnonzero(leads)


@lean_kernel
def _pool(subjects: Subjects, m: int, strip: Floats, room: Floats) -> None:
    """All of a subject's entries of A make one row of a table, whose cross-products are summed."""
    for group, count in enumerate(subjects.counts):
        pooled = subjects.pooled[subjects.places[group] : subjects.places[group + 1]]
        size = subjects.sizes[group] if len(pooled) else 0
        sums = room[: size * m]
        sums[:, : size * m] = 0.0
        for first in range(0, count if size else 0, STRIP):
            for subject in range(min(STRIP, count - first)):
                for i, row in enumerate(subjects.rows[span_of(subjects, group, first + subject)]):
                    for a in range(m):
                        strip[unsigned(i * m + a), subject] = subjects.data[a, unsigned(row)]
            add_strip((strip, strip[0]), 0, min(STRIP, count - first), 1.0, sums)
        for i in range(size):
            for j in range(i + 1):
                out, block, pair = pooled[i * (i + 1) // 2 + j], sums[i * m :, j * m :], 0
                for a in range(m):
                    for b in range(a, m):
                        out[pair] = block[b, a] + (block[a, b] if j < i else block[b, a])
                        pair += 1
