"""Unordered categories, by the log odds of each against the first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.binomial import bernoulli
from simstudy.model.families.family import (
    Drawing,
    Expansion,
    Family,
    Linearised,
    Rows,
    chosen,
    plain_rows,
    same,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import call


def multinomial(y: Number, n: Number, eta: Numbers, t: Numbers, shape: Number) -> Expansion:
    """A row of no trials has probabilities of 0."""
    total = 1 + n * t.sum()
    p, places = t * (n * (1 / total)), range(1, len(t) + 1)
    weight = np.diag(p) - np.outer(p, p)

    def change(by_p: Numbers) -> Numbers:
        """In the weight, for a change in the probabilities."""
        return np.diag(by_p) - np.outer(by_p, p) - np.outer(p, by_p)

    def kurtosis(u: Numbers, v: Numbers) -> Numbers:
        both = np.outer(weight @ u, weight @ v)
        return change(change(weight @ u) @ v) - both - both.T

    own = sum(call(same, y, a, eta[a - 1]) for a in places)
    score = [call(same, y, a, 1.0) for a in places] - p
    return Expansion((own, total), score, weight, lambda v: change(weight @ v), kurtosis)


class Multinomial(Family):
    outcome = "category"
    by_category = True

    def draw(self, drawing: Drawing) -> Floats:
        others = drawing.predictors()
        predictors = [np.zeros_like(others[0]), *others]
        odds = np.cumsum(np.exp(predictors - np.max(predictors, axis=0)), axis=0)
        point = drawing.uniform() * odds[-1]
        return (point > odds[:-1]).sum(axis=0) + point * 0

    def logit_labels(self, levels: Sequence[str]) -> list[str]:
        return [f"{level} against {levels[0]}" for level in levels[1:]]

    def describe(self, levels: Sequence[str]) -> str:
        return f"each category against '{levels[0]}'"

    def rows(self, design: Design) -> Rows:
        width = len(design.categories) - 1
        return replace(plain_rows(design, multinomial if width > 1 else bernoulli), width=width)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        return rows.each(np.log(counts[:, 1:] / counts[:, :1]).T)

    def predictors(self, design: Design) -> tuple[Floats, Floats]:
        own, x = np.eye(len(design.categories) - 1), design.location.values
        return (own[:, :, None, None] * x).reshape(len(own), len(own) * len(x), -1), own

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        p = self.probabilities(eta.T, np.zeros(0)).T
        return Linearised(p, chosen(design) / p - 1, np.eye(len(p))[:, 1:, None] - p[1:])

    def recession(self, y: Floats, n: Floats, width: int) -> Floats:
        own = np.eye(width + 1)[:, 1:]
        return own[y.astype(np.int64), None] - own
