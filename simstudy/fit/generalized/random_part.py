"""All the random terms of a model as one vector of effects for each row, innermost first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.random_effects import Effects, spans
from simstudy.model.design import Design, Grouping, RandomTerm
from simstudy.model.families.family import Rows
from simstudy.model.naming import effect_names
from simstudy.numeric.arrays import Bools, Floats, Ints

# The kernel writes out the algebra of a row's matrices.
MOST_EFFECTS = 30


class RandomPart:
    """`prefixes` name the predictors that each have their own effects, and `rows` are fitted.

    `default_rule` says that the user has not stated the number of nodes.
    """

    def __init__(
        self, design: Design, prefixes: Sequence[str], rows: Rows, default_rule: bool = False
    ) -> None:
        width, self.bounds, self.source = len(prefixes), rows.bounds, rows.source
        self.size = width * sum(len(term.effects.names) for term in design.random)
        if self.size > MOST_EFFECTS:
            raise InputError(
                f"a row has {self.size} random effects, but this family takes up to {MOST_EFFECTS}"
            )
        self.terms = [_for_each_predictor(term, prefixes) for term in design.random]
        self.effects = Effects(self.terms, design.bounds * width)
        # Where their parameters stand in a working point.
        self.span = slice(rows.located, rows.located + self.effects.size)
        sizes = [len(term.effects.names) for term in self.terms]
        # Where each term's effects stand in the vector.
        self.spans = spans(sizes[::-1])[::-1]
        self.flat = all(term.effects.names == ("Intercept",) for term in design.random)
        self.width, self.count, self.default_rule = width, len(design.outcome), default_rule
        # The predictor that each effect adds to, and its grouping.
        self.targets = tuple(k * width // size for size in sizes[::-1] for k in range(size))
        self.groups: list[Grouping] = []
        for term, size in zip(self.terms, sizes, strict=True):
            codes = term.group.codes if rows.source is None else term.group.codes[rows.source]
            self.groups[:0] = [replace(term.group, codes=codes)] * size
        # The entries of F that may not be 0, and whether the parameters are just those, in turn.
        self.free: tuple[tuple[int, int], ...] = ()
        some: Floats = np.linspace(0.3, 0.9, self.effects.size)
        for span, own in zip(self.spans, self.effects.factors(some), strict=True):
            places = np.argwhere((own != 0) | (np.tril(own @ own.T) != 0)) + span.start
            self.free += tuple(map(tuple, places.tolist()))
        self.free_rows, self.free_columns = np.array(self.free, np.int64).reshape(-1, 2).T
        self.by_entries = np.array_equal(self.entries(some), some)
        self.levels = len({group.name for group in self.groups})
        # How many effects the innermost grouping has.
        self.inner = sum(group.name == self.groups[0].name for group in self.groups)

    def free_entries(self, factors: Sequence[Floats], shape: tuple[int, ...]) -> Floats:
        """Of F, which has the terms' factors, each (*shape, q, q), along its diagonal."""
        whole = np.zeros((*shape, self.size, self.size), np.result_type(0.0, *factors))
        for span, factor in zip(self.spans, factors, strict=True):
            whole[..., span, span] = factor
        return whole[..., self.free_rows, self.free_columns]

    def entries(self, own: Floats) -> Floats:
        """The free entries of F, for the terms' own parameters."""
        return self.free_entries(self.effects.factors(own), own.shape[:-1])

    def factor_at(self, points: Floats) -> Floats:
        """F, for working points."""
        whole = np.zeros((len(points), self.size, self.size))
        whole[:, self.free_rows, self.free_columns] = self.entries(points[:, self.span])
        return whole

    @cached_property
    def columns(self) -> Floats:
        """Standardised, over the design's rows."""
        each = np.vstack([np.empty((0, self.count * self.width)), *self.effects.columns[::-1]])
        return each.reshape(self.size, self.count, self.width).sum(axis=2)

    @cached_property
    def cells(self) -> Ints:
        """Bounds of the runs of rows that have the same units, or else the same source."""
        fresh = np.zeros(self.bounds[-1] + 1, np.bool_)
        source = np.arange(self.bounds[-1]) if self.source is None else self.source
        for codes in [group.codes for group in self.groups] or [source]:
            fresh[1:-1] |= codes[1:] != codes[:-1]
        fresh[self.bounds] = True
        return np.flatnonzero(fresh)

    def nested(self) -> Bools:
        """The sets in which each innermost unit is one cell, and so lies inside the other units."""
        return np.diff(np.searchsorted(self.cells, self.bounds)) == self.groups[0].counts


def _for_each_predictor(term: RandomTerm, prefixes: Sequence[str]) -> RandomTerm:
    """With a row for each predictor of each row, in which only that predictor's effects act."""
    if prefixes == [""]:
        return term
    own, columns = np.eye(len(prefixes)), term.effects.values
    values = (own[:, None, None, :] * columns[:, :, None]).reshape(len(own) * len(columns), -1)
    names = tuple(effect_names(term, prefixes))
    return replace(term, effects=replace(term.effects, names=names, values=values))
