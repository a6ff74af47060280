"""All the random terms of a model as one vector of effects for each row, innermost first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.generalized.layout import Blocks, Joins, lay_out
from simstudy.fit.random_effects import Effects, spans
from simstudy.model.design import Design, Grouping, RandomTerm
from simstudy.model.families.family import Rows
from simstudy.model.naming import effect_names
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.complex_step import slopes

# The kernel keeps a row's matrices on the stack.
MOST_EFFECTS = 30


class RandomPart:
    """`prefixes` name the predictors that each have their own effects, and `rows` are fitted."""

    def __init__(self, design: Design, prefixes: Sequence[str], rows: Rows) -> None:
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
        self.targets = np.zeros(self.size, np.int64)
        # Standardised, over the design's rows.
        self.columns = np.empty((self.size, len(design.outcome)))
        self.groups: list[Grouping] = []
        for term, span, columns in zip(self.terms, self.spans, self.effects.columns, strict=True):
            size, group = len(columns), term.group
            self.targets[span] = np.arange(size) * width // size
            self.columns[span] = sum(columns[:, a::width] for a in range(width))
            if rows.source is not None:
                group = replace(group, codes=group.codes[rows.source])
            self.groups[:0] = [group] * size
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
        return self._factor_of(points[..., self.span])

    def pull_back(self, points: Floats, by_factor: Floats) -> Floats:
        """A gradient by the terms' parameters, from one by the rows of F, end to end."""
        turns = slopes(self._factor_of, points[..., self.span])
        return np.moveaxis((turns.reshape(len(turns), *by_factor.shape) * by_factor).sum(-1), 0, -1)

    def _factor_of(self, own: Floats) -> Floats:
        return self.factor(self.effects.factors(own), own.shape[:-1])

    @cached_property
    def layout(self) -> tuple[Blocks, Joins]:
        return lay_out(self.groups, self.bounds, self.source)

    def nested(self) -> Bools:
        """The sets in which each innermost unit is one cell, and so lies inside the other units."""
        blocks, _ = self.layout
        return np.diff(blocks.cells[blocks.of_set]) == self.groups[0].counts


def _for_each_predictor(term: RandomTerm, prefixes: Sequence[str]) -> RandomTerm:
    """With a row for each predictor of each row, in which only that predictor's effects act."""
    if prefixes == [""]:
        return term
    own, columns = np.eye(len(prefixes)), term.effects.values
    values = (own[:, None, None, :] * columns[:, :, None]).reshape(len(own) * len(columns), -1)
    names = tuple(effect_names(term, prefixes))
    return replace(term, effects=replace(term.effects, names=names, values=values))
