"""Events, or successes out of trials, with the logit link."""

from collections.abc import Sequence

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.family import (
    Drawing,
    Family,
    Rows,
    expit,
    log_factorial,
    one_predictor,
    plain_rows,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, minimum, splat, where

# Above this, log(1 + exp(eta)) is eta.
SATURATED = 36.0


@inline
def _derivatives(y: Lanes, n: Lanes, t: Lanes) -> tuple:
    odds = minimum(t, 1e100)
    q = 1.0 / (1.0 + odds)
    p = odds * q
    weight = n * p * q
    return y - n * p, weight, weight * (q - p), weight * (1.0 - 6.0 * p * q)


@one_predictor
def bernoulli(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> tuple:
    sure = eta > SATURATED
    return (where(sure, y - n, y) * eta, where(sure, 1.0, 1.0 + n * t)), *_derivatives(y, n, t)


@one_predictor
def binomial(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> tuple:
    value = y * eta - n * where(eta > SATURATED, eta, log(1.0 + t))
    return (value, splat(1.0)), *_derivatives(y, n, t)


class Binomial(Family):
    outcome = "binary"

    def draw(self, drawing: Drawing) -> Floats:
        chance = expit(drawing.predictor())
        if (trials := drawing.trials()) is None:
            return drawing.sample("bernoulli", chance)
        return drawing.sample("binomial", trials, chance)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        p, q = expit(eta[..., 0]), expit(-eta[..., 0])
        return p, p * q

    def describe(self, levels: Sequence[str]) -> str:
        return f"the event is '{levels[-1]}', against '{levels[0]}'"

    def rows(self, design: Design) -> Rows:
        if (n := design.trials) is None:
            return plain_rows(design, bernoulli)
        y = design.outcome
        constant = log_factorial(n) - log_factorial(y) - log_factorial(n - y)
        return plain_rows(design, binomial, constant)

    def counts(self, design: Design) -> Floats:
        bounds, n = design.bounds, design.trials
        successes = block_sums(design.outcome, bounds)
        trials = np.diff(bounds) if n is None else block_sums(n, bounds)
        return np.stack([trials - successes, successes], axis=1)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        # One step of scoring from the overall rate, shortened where that is near 0 or 1.
        p = counts[:, 1] / counts.sum(axis=1)
        slope = 1.2 / np.maximum(p * (1 - p), 0.08)
        base = rows.each(np.log(p / (1 - p)) - p * slope) - rows.offset
        return (base + rows.each(slope) * rows.outcome / rows.trials)[None]
