"""Unordered categories, by the log odds of each against the first.

There is a predictor for each category but the first, so the density's functions take arrays.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.binomial import BERNOULLI
from simstudy.model.families.family import (
    Drawing,
    Family,
    Linearised,
    Pair,
    Rows,
    chosen,
    each_row,
    plain_rows,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray, Lanes, splat, where


@inline
def _odds_total(n: Lanes, t: LaneArray) -> Lanes:
    total = splat(1.0)
    for a in range(len(t)):
        total += n * t[a]
    return total


@inline
def expand(
    y: Lanes, n: Lanes, eta: LaneArray, t: LaneArray, score: LaneArray, weight: LaneArray
) -> Pair:
    """The log density, as a `Density` gives it. Sets the score and the weight."""
    own, total = splat(0.0), _odds_total(n, t)
    share = n / total
    for a in range(len(t)):
        own, p = where(y == a + 1, eta[a], own), t[a] * share
        score[a] = where(y == a + 1, 1.0, 0.0) - p
        for b in range(len(t)):
            weight[a, b] = p * ((1.0 if a == b else 0.0) - t[b] * share)
    return own, total


@inline
def weight_slopes(n: Lanes, t: LaneArray, form: LaneArray, bend: LaneArray) -> None:
    """The derivative by each predictor of sum(form * weight), for a symmetric form."""
    share, mean = n / _odds_total(n, t), splat(0.0)
    for a in range(len(t)):
        bend[a] = form[a, a]
        for b in range(len(t)):
            bend[a] -= 2.0 * form[a, b] * t[b] * share
        mean += bend[a] * t[a] * share
    for a in range(len(t)):
        bend[a] = (bend[a] - mean) * t[a] * share


class Multinomial(Family):
    outcome = "category"
    by_category = True
    densities = (BERNOULLI,)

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
        # The density serves only where there are two categories.
        return replace(plain_rows(design, BERNOULLI), width=len(design.categories) - 1)

    def counts(self, design: Design) -> Floats:
        return block_sums(chosen(design), design.bounds)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        return each_row(np.log(counts[:, 1:] / counts[:, :1]).T, rows)

    def predictors(self, design: Design) -> tuple[Floats, Floats]:
        own, x = np.eye(len(design.categories) - 1), design.location.values
        return (own[:, :, None, None] * x).reshape(len(own), len(own) * len(x), -1), own

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        odds = np.exp(np.concatenate([np.zeros_like(eta[:1]), eta]))
        p = odds / odds.sum(axis=0)
        return Linearised(p, chosen(design) / p - 1, np.eye(len(p))[:, 1:, None] - p[1:])

    def recession(self, y: Floats, n: Floats, width: int) -> Floats:
        own = np.eye(width + 1)[:, 1:]
        return own[y.astype(np.int64), None] - own
