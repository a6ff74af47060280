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
from simstudy.numeric.linalg import semidefinite_factors

# The kernel keeps a row's matrices on the stack.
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
        self.targets = np.zeros(self.size, np.int64)
        self.groups: list[Grouping] = []
        for term, span, size in zip(self.terms, self.spans, sizes, strict=True):
            self.targets[span], group = np.arange(size) * width // size, term.group
            if rows.source is not None:
                group = replace(group, codes=group.codes[rows.source])
            self.groups[:0] = [group] * size
        # The places above the diagonal of each unstructured term's factor.
        pairs = zip(self.terms, sizes, strict=True)
        self.mirror = self.factor([np.tri(q, k=-1).T * (t.structure == "un") for t, q in pairs], ())
        self.levels = len({group.name for group in self.groups})
        # How many effects the innermost grouping has.
        self.inner = sum(group.name == self.groups[0].name for group in self.groups)

    def factor(self, factors: Sequence[Floats], shape: tuple[int, ...]) -> Floats:
        """The terms' factors, each (*shape, q, q), along one diagonal."""
        whole = np.zeros((*shape, self.size, self.size), np.result_type(0.0, *factors))
        for span, factor in zip(self.spans, factors, strict=True):
            whole[..., span, span] = factor
        return whole

    def factor_at(self, points: Floats) -> Floats:
        """F, for working points (..., parameters)."""
        return self.factor_of(points[..., self.span], mirrored=False)

    def factor_of(self, own: Floats, mirrored: bool) -> Floats:
        """F, for the terms' own parameters.

        Where a triangular F has a small first entry, the likelihood has a long curved ridge. It
        has none if the points are `mirrored` to give a symmetric F, but then it has no edges.
        """
        factor = self.factor(self.effects.factors(own), own.shape[:-1])
        return factor + self.mirror * factor.mT if mirrored else factor

    def unmirrored(self, points: Floats) -> Floats:
        """Change mirrored points to the usual ones of the same covariance."""
        own = points[:, self.span]
        factor = self.factor_of(own, mirrored=True)
        for span, place in zip(self.spans, self.effects.spans, strict=True):
            if self.mirror[span].any():
                lower = semidefinite_factors(factor[:, span] @ factor[:, span].mT)
                own[:, place] = lower[:, np.tri(lower.shape[1], dtype=np.bool_)]
        return points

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
