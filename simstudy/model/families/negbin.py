"""Counts with the variance mean + mean^2 / theta: Poisson, at a rate that is gamma."""

from dataclasses import replace

import numpy as np

from simstudy.model.design import Design
from simstudy.model.families.family import Drawing, Rows, one_predictor
from simstudy.model.families.poisson import Poisson
from simstudy.numeric.arrays import Floats
from simstudy.numeric.elementary import log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, any_lane, maximum, splat, where

# Below this count, the negative binomial's gamma functions are a plain product.
FEW = 16


@inline
def _log1p_over(x: Lanes) -> Lanes:
    """log(1 + x) / x, accurate down to x = 0."""
    rounded = 1.0 + x
    return where(rounded == 1.0, 1.0, log(rounded) / (rounded - 1.0))


@one_predictor
def negbin(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> tuple:
    """The shape is 1 / theta, so that 0 gives the Poisson."""
    q, scaled = 1.0 / (1.0 + shape * t), (n + y * shape) * t
    p, weight, value = shape * t * q, scaled * q * q, y * eta - scaled * _log1p_over(shape * t)
    bends = weight * (q - p), weight * (1.0 - 6.0 * p * q)
    return (value, splat(1.0)), (y - n * t) * q, weight, *bends


@inline
def negbin_normaliser(y: Lanes, n: Lanes, shape: Lanes) -> Lanes:
    """The sum of log(1 + j shape) over j < y."""
    product, count = splat(1.0), 1
    while count < FEW and any_lane(y > count):
        product, count = product * where(y > count, 1.0 + count * shape, 1.0), count + 1
    if not any_lane(y > FEW):
        return log(product)
    return log(product) + _euler_maclaurin(maximum(y, FEW), shape) - _euler_maclaurin(FEW, shape)


@inline
def _euler_maclaurin(end: Lanes, shape: Lanes) -> Lanes:
    x = end * shape
    slope = shape / (1.0 + x)
    series = slope * (1 / 12 - slope * slope * (1 / 360 - slope * slope / 1260))
    return (end * (1.0 + x) - 0.5 * x) * _log1p_over(x) - end + series


class NegativeBinomial(Poisson):
    """Its working model is the Poisson's, with 1 / theta added to each row's variance."""

    parameters = ("theta",)
    special_case = "poisson"

    def draw(self, drawing: Drawing) -> Floats:
        theta = drawing.truth["theta"]
        rates = drawing.sample("gamma", theta, 1 / theta, purpose="dispersion")
        return drawing.sample("poisson", rates * np.exp(drawing.predictor()))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta[..., 0])
        return mean, mean * (1 + mean / own[-1])

    def rows(self, design: Design) -> Rows:
        return replace(super().rows(design), density=negbin, normaliser=negbin_normaliser)
