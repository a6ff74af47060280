"""Counts whose variance is their mean, with the log link."""

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.family import (
    Drawing,
    Family,
    Rows,
    log_factorial,
    one_predictor,
    plain_rows,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.lanes import Lanes, splat


@one_predictor
def poisson(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> tuple:
    return (y * eta - n * t, splat(1.0)), y - n * t, n * t, n * t, n * t


class Poisson(Family):
    outcome = "count"

    def draw(self, drawing: Drawing) -> Floats:
        return drawing.sample("poisson", np.exp(drawing.predictor()))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta[..., 0])
        return mean, mean

    def rows(self, design: Design) -> Rows:
        return plain_rows(design, poisson, -log_factorial(design.outcome))

    def counts(self, design: Design) -> Floats:
        return block_sums(design.outcome[None], design.bounds)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        exposure = np.exp(rows.offset)
        rate = rows.each(counts[:, 0] / block_sums(exposure, rows.bounds))
        return np.log(0.7 * rows.outcome / exposure + 0.3 * rate)[None]
