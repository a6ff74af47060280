"""Where each unit's effects stand in the sparse matrix [Z A]' R^-1 [Z A], with A = [X y].

The batch has one block-diagonal matrix. In each data set the units of the factor with most units
come first and A comes last, so nested factors cause no fill, and crossed ones little.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.linear_mixed.problem import Level, Problem
from simstudy.model.design import Design
from simstudy.model.grouping import batch_codes
from simstudy.numeric.arrays import Ints
from simstudy.numeric.blocks import block_of_row, bounds_of, joined_ranges
from simstudy.numeric.sparse_cholesky import Pattern, fill_in

# About 2 GB of lanes, which a factor of 7,700 units fills when a larger one crosses it.
MOST_ENTRIES = 30_000_000


class Layout(NamedTuple):
    pattern: Pattern
    # Data set `i` has the columns `bounds[i]:bounds[i + 1]`, and the last `m` are A's.
    bounds: Ints
    m: int
    # Each column's level; A's have the number after the last.
    levels: Ints
    # For each level: its first effect in G, and how many it has.
    firsts: Ints
    sizes: Ints
    # For each effect of these levels: its place in G, and its column for each data row.
    effects: Ints
    columns: Ints


def subject_codes(design: Design) -> Ints | None:
    """Each row's subject, numbered through the batch, if residuals have a structure."""
    return batch_codes(design.occasions.subject, design.bounds) if design.occasions else None


def lay_out(problem: Problem, levels: Sequence[Level], subjects: Ints | None) -> Layout:
    """`subjects` numbers the sets of rows whose residuals are correlated."""
    m, n_sets = problem.n_fixed + 1, len(problem.design)
    firsts = np.array([level.effects.start for level in levels], np.int64)
    sizes = np.array([level.effects.stop for level in levels], np.int64) - firsts
    # As (sets, levels + 1): A counts as a last level, of no units and m columns.
    counts = np.stack([*(level.group.counts for level in levels), np.zeros(n_sets, np.int64)], 1)
    widths = counts * np.append(sizes, 0)
    widths[:, -1] = m
    order = np.argsort(-counts, kind="stable")
    edges = bounds_of(np.take_along_axis(widths, order, 1).ravel())
    starts = np.take_along_axis(edges[:-1].reshape(order.shape), np.argsort(order), 1)
    effects = joined_ranges(firsts, sizes)
    columns = np.empty((len(effects), len(problem.design.outcome)), np.int64)
    for index, own in enumerate(np.split(columns, np.cumsum(sizes))[:-1]):
        np.multiply(levels[index].group.codes, len(own), out=own)
        own += np.repeat(starts[:, index] + np.arange(len(own))[:, None], problem.n_rows, 1)
    bounds, column_levels = edges[:: order.shape[1]].copy(), order.ravel()[block_of_row(edges)]
    pattern = _pattern(bounds, m, columns, subjects)
    return Layout(pattern, bounds, m, column_levels, firsts, sizes, effects, columns)


def _pattern(bounds: Ints, m: int, columns: Ints, subjects: Ints | None) -> Pattern:
    """Every column meets A, and the first column of a row or subject meets its others."""
    first = columns.min(0, initial=bounds[-1])
    if subjects is not None and len(columns):
        earliest = np.full(len(subjects), bounds[-1])
        np.minimum.at(earliest, subjects, first)
        first = earliest[subjects]
    every, ends = np.arange(bounds[-1]), np.repeat(bounds[1:], np.diff(bounds))
    entries = [(every, np.maximum(ends - 1 - a, every)) for a in range(m)]
    entries += [(first, own) for own in columns]
    try:
        pattern = fill_in(entries, bounds[-1], longest=math.isqrt(2 * MOST_ENTRIES))
        if np.diff(pattern.starts[bounds]).max(initial=0) > MOST_ENTRIES:
            raise OverflowError
    except OverflowError:
        raise InputError(
            f"the crossed random effects need more than the limit of {MOST_ENTRIES:,} matrix "
            "entries: use fewer units in the smaller factors"
        ) from None
    return pattern
