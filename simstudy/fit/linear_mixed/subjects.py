"""Rows whose residuals are correlated or unequal, sorted so that like subjects come together.

A row's traits are its occasion, its scale predictors and its subject's own random effects'
columns. Subjects with the same traits are a group, and share one covariance matrix. Groups that are
a longer one cut short, as by dropout, are its family, and share its Cholesky factor.
"""

from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.problem import Problem
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row, bounds_of, unit_rows
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, aligned_zeros, as_lanes, splat, total
from simstudy.numeric.linalg import dot
from simstudy.numeric.sparse_cholesky import unsigned

# A group's pooled products may take at most this many times the memory of its rows.
POOLED_GROWTH = 8


class Subjects(NamedTuple):
    # Bounds: each data set's families, and each family's groups, which are shortest first.
    sets: Ints
    families: Ints
    # Group `i` has `counts[i]` subjects of `sizes[i]` rows each, from `rows[starts[i]]` on.
    counts: Ints
    sizes: Ints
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
    start = subjects.starts[group] + subject * subjects.sizes[group]
    return slice(start, start + subjects.sizes[group])


def arrange(problem: Problem, codes: Ints | None, own: slice, pool: bool) -> Subjects:
    """Without `codes`, each row is a subject. `own` are the effects to count into its matrix."""
    design, m, n_rows = problem.design, problem.n_fixed + 1, len(problem.design.outcome)
    times = design.occasions.times.astype(np.int64) if design.occasions else np.zeros(n_rows, int)
    scale, effects = map(np.ascontiguousarray, (problem.scale, problem.effect_columns[own]))
    codes = np.arange(n_rows) if codes is None else codes
    keys, rows, starts = _sort(np.vstack([scale, effects, times + 1]), codes, design.bounds)
    groups = _runs(keys[1:] == keys[:-1], len(keys))
    keys, sizes, counts = keys[groups[:-1]], np.diff(starts)[groups[:-1]], np.diff(groups)
    families = _runs(np.strings.startswith(keys[1:], keys[:-1]), len(keys))
    sets = np.searchsorted(starts[groups[families]], design.bounds)
    worthwhile = pool & ((sizes + 1) * (m + 1) <= 4 * POOLED_GROWTH * counts)
    places = bounds_of(worthwhile * sizes * (sizes + 1) // 2)
    pooled = np.empty((places[-1], m * (m + 1) // 2))
    nesting = sets, families, counts, sizes, starts[groups], rows
    subjects = Subjects(*nesting, problem.data, times, scale, effects, own.start, places, pooled)
    if len(pooled):
        _pool(subjects, m, aligned_zeros(m * (sizes * (counts + WIDTH)).max()))
    return subjects


def _sort(traits: Floats, codes: Ints, bounds: Ints) -> tuple[np.ndarray, Ints, Ints]:
    """The subjects' keys in order, their rows, and the bounds of these.

    A key is the data set and each row's traits, as bytes. So a subject cut short comes just before
    the longer ones. The last trait must not be 0, which pads the keys.
    """
    rows, starts = unit_rows(codes)
    sizes = np.diff(starts)
    table = np.zeros((len(sizes), 1 + len(traits) * sizes.max(initial=0)))
    table[:, 0].view(">i8")[:] = block_of_row(np.searchsorted(starts, bounds))
    filled = np.arange(table.shape[1] - 1) < len(traits) * sizes[:, None]
    table[:, 1:][filled] = traits.take(rows, 1).T.ravel()
    keys = table.view(f"S{table.shape[1] * table.itemsize}")[:, 0]
    order = np.argsort(keys, kind="stable")
    moved = bounds_of(sizes[order])
    shifts = np.repeat(starts[order] - moved[:-1], sizes[order])
    return keys[order], rows[shifts + np.arange(len(rows))], moved


def _runs(continues: Bools, count: int) -> Ints:
    """The bounds of the runs among `count` items, given which go on from the one before."""
    leads = np.ones(count + 1, np.bool_)
    leads[1:-1] = ~continues
    return np.flatnonzero(leads)


@lean_kernel
def _pool(subjects: Subjects, m: int, spare: Floats) -> None:
    """Lanes are subjects."""
    for group, count in enumerate(subjects.counts):
        pooled = subjects.pooled[subjects.places[group] : subjects.places[group + 1]]
        if not len(pooled):
            continue
        size, blocks = subjects.sizes[group], -(-count // WIDTH)
        flat = spare[: size * m * blocks * WIDTH].reshape(size, m, blocks * WIDTH)
        lanes = as_lanes(flat.reshape(size, m, blocks, WIDTH))
        for i in range(size):
            rows = subjects.rows[subjects.starts[group] + i :: size]
            for a in range(m):
                lanes[i, a, blocks - 1] = splat(0.0)
                for subject in range(count):
                    flat[i, a, subject] = subjects.data[a, unsigned(rows[subject])]
            for j in range(i + 1):
                out, pair = pooled[i * (i + 1) // 2 + j], 0
                for a in range(m):
                    for b in range(a, m):
                        one = dot(lanes[i, a], lanes[j, b], blocks)
                        out[pair] = total(one + dot(lanes[j, a], lanes[i, b], blocks))
                        pair += 1
