"""Rows whose residuals are correlated or unequal, sorted so that like subjects come together.

A row's traits are its occasion, its scale predictors and its subject's own random effects'
columns. Subjects with the same traits are a group, and share one covariance matrix. Groups that are
a longer one cut short, as by dropout, are its family, and share its Cholesky factor.

In a chain, a residual depends on the earlier ones only through the last. Each pair of successive
rows is then a family by itself, in which only the second row counts.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.fit.linear_mixed.problem import Problem
from simstudy.model.sorting import sort_rows
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_of_row, unit_rows
from simstudy.numeric.jit import inline, lean_kernel
from simstudy.numeric.lanes import WIDTH, LaneArray, aligned_zeros, as_lanes, local, splat, total
from simstudy.numeric.sparse_cholesky import unsigned

# A group's pooled products may take at most this many times the memory of its rows.
POOLED_GROWTH = 8
SLOTS = 1 << 14


class Group(NamedTuple):
    """`size` rows from `offset` on, in each of `n_subjects` subjects from the `first` on."""

    first: int
    n_subjects: int
    offset: int
    size: int
    # The rows that the family's shorter groups have, or that do not count.
    known: int
    # Where its products begin in `pooled`, or -1.
    place: int


class Subjects(NamedTuple):
    # Bounds: each data set's families, and each family's groups, which are shortest first.
    sets: Ints
    families: Ints
    groups: Ints
    # Subject `i` has the data rows from `rows[starts[i]]` on.
    starts: Ints
    rows: Ints
    traits: Floats
    # Where in G the subject's own effects begin.
    first_own: int
    data: Floats
    # For two rows j <= i and columns a <= b of A, the subjects' sum of A_ia A_jb + A_ja A_ib.
    pooled: Floats


@inline
def group_of(subjects: Subjects, index: int) -> Group:
    own = subjects.groups[index]
    return Group(own[0], own[1], own[2], own[3], own[4], own[5])


@inline
def span_of(subjects: Subjects, group: Group, subject: int) -> slice:
    """Where one of a group's subjects lies in `rows`."""
    start = subjects.starts[group.first + subject] + group.offset
    return slice(start, start + group.size)


def arrange(
    problem: Problem, codes: Ints | None, own: slice, chains: Bools, pool: bool
) -> Subjects:
    """Without `codes`, each row is a subject. `chains` says which data sets' subjects are chains.

    `own` are the effects to count into a subject's covariance.
    """
    design, m = problem.design, problem.n_fixed + 1
    times = design.occasions.times if design.occasions else np.zeros(len(design.outcome))
    traits: Floats = np.vstack([times, problem.scale, problem.effect_columns[own]])
    rows, starts = unit_rows(np.arange(len(times)) if codes is None else codes)
    bounds, sizes = np.searchsorted(starts, design.bounds), np.diff(starts)
    shortfalls, heads = sizes.max(initial=0) - sizes, np.empty_like(sizes)
    _find_heads(
        traits, rows, starts, bounds, sort_rows([shortfalls], bounds), np.full(SLOTS, -1), heads
    )
    owners = block_of_row(bounds)
    order = sort_rows([heads - bounds[owners], shortfalls], bounds)
    groups, leads = (
        np.empty((len(rows), len(Group._fields)), np.int64),
        np.empty(len(rows), np.bool_),
    )
    count = _find_groups(heads[order], sizes[order], chains[owners], groups, leads)
    groups, families = groups[:count], np.append(np.flatnonzero(leads[:count]), count)
    first, n_subjects, _, size, _, place = groups.T
    entries = size * (size + 1) * m * (m + 1) // 4
    entries *= pool & (entries <= POOLED_GROWTH * size * m * n_subjects)
    place[:] = np.where(entries > 0, np.cumsum(entries) - entries, -1)
    sets, pooled = np.searchsorted(first[families[:-1]], bounds), np.empty(entries.sum())
    subjects = Subjects(
        sets, families, groups, starts[order], rows, traits, own.start, problem.data, pooled
    )
    if len(pooled):
        _pool(subjects, m, aligned_zeros(m * (size * -(-n_subjects // WIDTH)).max(), WIDTH))
    return subjects


@lean_kernel
def _find_heads(
    traits: Floats,
    rows: Ints,
    starts: Ints,
    bounds: Ints,
    longest_first: Ints,
    table: Ints,
    heads: Ints,
) -> None:
    """Each subject's head is one whose rows begin like its own, or else itself.

    A head is entered in a hash table under each of its beginnings. A clash only splits a family.
    """
    for index in range(len(bounds) - 1):
        for subject in longest_first[bounds[index] : bounds[index + 1]]:
            own, mark = rows[starts[subject] : starts[subject + 1]], 0.0
            for row in own:
                mark += _mark(traits, row)
            head = table[_slot(mark)]
            same = head >= bounds[index]
            for trait in traits[: len(traits) * same]:
                for position, row in enumerate(own):
                    same &= (
                        trait[unsigned(row)]
                        == trait[unsigned(rows[unsigned(starts[head] + position)])]
                    )
            heads[subject], mark = head if same else subject, 0.0
            for row in own[: 0 if same else len(own)]:
                mark += _mark(traits, row)
                table[_slot(mark)] = subject


@inline
def _mark(traits: Floats, row: int) -> float:
    mixed = math.pi
    for trait in range(len(traits)):
        mixed = math.e * mixed + traits[trait, unsigned(row)]
    return 1 / (1 + mixed * mixed)


@inline
def _slot(mark: float) -> int:
    return int(mark * 1e12) & (SLOTS - 1)


@lean_kernel
def _find_groups(heads: Ints, sizes: Ints, chained: Bools, groups: Ints, leads: Bools) -> int:
    """The subjects come by head, longest first. A group leads if it starts a family."""
    count = first = stop = 0
    while stop < len(heads):
        first, known = stop, 0
        while stop < len(heads) and heads[stop] == heads[first]:
            stop += 1
        longer = stop
        for size in range(1, sizes[first] + 1):
            present = longer
            while longer > first and sizes[longer - 1] == size:
                longer -= 1
            if chained[first]:
                given = min(size - 1, 1)
                group = Group(first, present - first, size - 1 - given, given + 1, given, -1)
            else:
                group = Group(longer, present - longer, 0, size, known, -1)
            if group.n_subjects:
                for field, value in enumerate(group):
                    groups[count, field] = value
                leads[count], count, known = chained[first] or not known, count + 1, size
    return count


@lean_kernel
def _pool(subjects: Subjects, m: int, spare: Floats) -> None:
    """Lanes are subjects."""
    for index in range(len(subjects.groups)):
        group, across = group_of(subjects, index), as_lanes(spare)
        if group.place < 0:
            continue
        size, blocks = group.size, -(-group.n_subjects // WIDTH)
        for column in range(size * m):
            across[(column + 1) * blocks - 1] = splat(0.0)
        for subject in range(group.n_subjects):
            for i, row in enumerate(subjects.rows[span_of(subjects, group, subject)]):
                for a in range(m):
                    block = unsigned((a * size + i) * blocks + subject // WIDTH)
                    spare[block, unsigned(subject % WIDTH)] = subjects.data[a, unsigned(row)]
        # Two columns at a time stay in the nearest cache.
        place = group.place
        for a in range(m):
            for b in range(a, m):
                first, second = across[a * size * blocks :], across[b * size * blocks :]
                _pool_pair(first, second, size, blocks, subjects.pooled[place :: m * (m + 1) // 2])
                place += 1


@inline
def _pool_pair(first: LaneArray, second: LaneArray, size: int, blocks: int, out: Floats) -> None:
    """Rows i and j are taken two at a time, which halves the loads."""
    for i in range(0, size, 2):
        for j in range(0, i + 1, 2):
            sums = local(splat(0.0), 2, 2, 2)
            for block in range(blocks):
                for down in range(2):
                    own = unsigned(min(i + down, size - 1) * blocks + block)
                    for along in range(2):
                        partner = unsigned(min(j + along, size - 1) * blocks + block)
                        sums[down, along, 0] += first[own] * second[partner]
                        sums[down, along, 1] += first[partner] * second[own]
            for down in range(2):
                for along in range(2):
                    if j + along <= i + down < size:
                        place = unsigned((i + down) * (i + down + 1) // 2 + j + along)
                        out[place] = total(sums[down, along, 0] + sums[down, along, 1])
