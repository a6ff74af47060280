"""Degrees of freedom that are counted from the design: residual, between-within, containment."""

from dataclasses import replace

import numpy as np

from simstudy.fit.basis import DEPENDENT, orthonormal
from simstudy.infer.terms import term_variables, varies_within, with_intercept
from simstudy.model.design import Design, Grouping, Matrix, RandomTerm
from simstudy.model.grouping import batch_codes, first_rows, is_inside
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums, bounds_of, unit_rows


def counted_df(spec: ModelSpec, design: Design, size: int) -> Floats:
    """For the `size` location coefficients, broadcasting to (sets, size); NaN for none left."""
    df = (design.bounds[1:] - design.bounds[:-1])[:, None] - float(size)
    if size and spec.df in ("containment", "between_within"):
        whole, own = replace(design, location=with_intercept(design)), len(design.location.names)
        counted = _containment(whole) if spec.df == "containment" else _between_within(spec, whole)
        df = np.tile(counted[:, -own:], size // own)
    return np.where(df > 0, df, np.nan)


def _between_within(spec: ModelSpec, design: Design) -> Floats:
    """A term belongs to the outermost grouping within whose units it is constant."""
    groups = design.random_groupings
    if design.occasions:
        groups.setdefault(design.occasions.subject.name, design.occasions.subject)
    ordered = sorted(groups.values(), key=lambda group: group.counts.sum())
    matrix, bounds = design.location, design.bounds
    df = np.full((len(design), len(matrix.names)), np.nan)
    left = np.diff(bounds) - float(len(matrix.names))
    levels: list[tuple[Grouping, Floats]] = []
    for group in ordered:
        constant = ~varies_within(matrix.values, group, bounds)
        for columns in matrix.terms.values():
            constant[:, columns] = constant[:, columns].all(axis=1, keepdims=True)
        # The df already given to each grouping that this one lies inside.
        above = sum(own * ~varies_within(outer.codes, group, bounds) for outer, own in levels)
        levels.append((group, group.counts - constant.sum(axis=1) - above))
        df = np.where(constant & np.isnan(df), levels[-1][1][:, None], df)
        left -= levels[-1][1]
    if spec.residual and spec.residual.structure == "un" and not design.random:
        # As in SAS: the multivariate tests of this model rest on the subjects alone.
        left = levels[0][1]
    return np.where(np.isnan(df), left[:, None], df)


def _containment(design: Design) -> Floats:
    """The least rank that a random effect which contains the term adds to [X Z], in turn."""
    matrix = design.location
    df = np.full((len(design), len(matrix.names)), np.inf)
    included: list[RandomTerm] = []
    rank = np.full(len(design), len(matrix.names))
    for term in design.random:
        for effect, columns in term.effects.terms.items():
            values = term.effects.values[list(columns)]
            included.append(RandomTerm(term.group, Matrix((), values, {})))
            before, rank = rank, _joint_rank(design, included)
            holds = term_variables(term.effects, effect)
            for name, fixed in matrix.terms.items():
                wanted = term_variables(matrix, name)
                # A random slope does not contain the intercept.
                if wanted <= holds | set(term.group.name.split(":")) and (wanted or not holds):
                    df[:, fixed] = np.minimum(df[:, fixed], (rank - before)[:, None])
    return np.where(np.isinf(df), (np.diff(design.bounds) - rank)[:, None], df)


def _joint_rank(design: Design, terms: list[RandomTerm]) -> Ints:
    """The rank of [X Z]. Nested groupings are swept out unit by unit, from the innermost."""
    chain: list[tuple[Grouping, list[Floats]]] = []
    dense = [design.location.values]
    for term in reversed(terms):
        if chain and chain[-1][0].name == term.group.name:
            chain[-1][1].append(term.effects.values)
        elif not chain or is_inside(chain[-1][0], term.group, design.bounds):
            chain.append((term.group, [term.effects.values]))
        else:
            each = range(term.group.counts.max(initial=0))
            dense += [term.effects.values * (term.group.codes == unit) for unit in each]
    columns = np.vstack([*(part for _, parts in chain for part in parts), *dense])
    rank, rows = np.zeros(len(design)), np.arange(design.bounds[-1])
    for group, parts in chain:
        size, codes = sum(map(len, parts)), batch_codes(group, design.bounds)[rows]
        order, units = unit_rows(codes)
        factor = orthonormal(np.ascontiguousarray(columns[:, order]), units).factor
        found = (np.linalg.diagonal(factor)[:, :size] > 0).sum(axis=1)
        rank += block_sums(found, bounds_of(group.counts))
        # The rest of each unit's factor has the cross-products of what is left of its rows.
        factor[np.abs(factor) <= DEPENDENT * np.linalg.norm(factor, axis=2, keepdims=True)] = 0
        rest = factor[:, size:, size:]
        columns = rest.transpose(1, 0, 2).reshape(rest.shape[1], len(rest) * rest.shape[2])
        rows = rows[first_rows(codes, len(rest))].repeat(rest.shape[2])
    sets = bounds_of(np.bincount(block_of_row(design.bounds)[rows], minlength=len(design)))
    factor = orthonormal(np.ascontiguousarray(columns), sets).factor
    return (rank + (np.linalg.diagonal(factor) > 0).sum(axis=1)).astype(np.int64)
