"""Counts whose variance is their mean, with the log link."""

from dataclasses import replace

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.family import (
    Density,
    Drawing,
    Family,
    Four,
    Linearised,
    Pair,
    Rows,
    each_row,
    log_factorial,
    plain_rows,
)
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, splat


@inline
def poisson(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> Pair:
    return y * eta - n * t, splat(1.0)


@inline
def poisson_derivatives(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> Four:
    return y - n * t, n * t, n * t, n * t


POISSON = Density(poisson, poisson_derivatives)


class Poisson(Family):
    outcome = "count"
    densities: tuple[Density, ...] = (POISSON,)

    def draw(self, drawing: Drawing) -> Floats:
        return drawing.sample("poisson", np.exp(drawing.predictor()))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta[..., 0])
        return mean, self.variance(mean, own)

    def variance(self, mean: Floats, own: Floats) -> Floats:
        return mean

    def rows(self, design: Design) -> Rows:
        rows = plain_rows(design, POISSON)
        return replace(rows, constant=-log_factorial(design.outcome))

    def counts(self, design: Design) -> Floats:
        return block_sums(design.outcome[None], design.bounds)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        exposure = np.exp(rows.offset)
        rate = each_row(counts[:, 0] / block_sums(exposure, rows.bounds), rows)
        return np.log(0.7 * rows.outcome / exposure + 0.3 * rate)[None]

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        mean = np.exp(eta)
        return Linearised(mean, design.outcome / mean - 1)
