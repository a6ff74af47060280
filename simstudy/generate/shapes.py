"""The shapes of errors and of random effects."""

from dataclasses import dataclass

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.generate.distributions import DISTRIBUTIONS, bind
from simstudy.generate.random import Stream
from simstudy.model.expression import Call, Expression, Name, is_call
from simstudy.numeric.arrays import Floats, Ints


@dataclass(frozen=True)
class Shape:
    """A distribution, standardised to mean 0 and variance 1. A sign of -1 mirrors it."""

    name: str = "normal"
    parameters: tuple[float, ...] = ()
    sign: float = 1.0

    def sample(self, stream: Stream, bounds: Ints, sd: float = 1.0) -> Floats:
        if self.name == "normal":
            return stream.normal(bounds, 0.0, sd)
        distribution = DISTRIBUTIONS[self.name]
        mean, variance = distribution.moments(*self.parameters)
        draws = distribution.sample(stream, bounds, *self.parameters)
        return (draws - mean) * (self.sign * sd / np.sqrt(variance))


def shape_of(expression: Expression) -> Shape:
    """The shape that `t(5)`, `-chisq(3)` or `uniform` states."""
    sign = 1.0
    if is_call(expression, "negative"):
        sign, expression = -1.0, expression.arguments[0]
    call = Call(expression.name, ()) if isinstance(expression, Name) else expression
    if not is_call(call, *DISTRIBUTIONS):
        raise unknown("distribution", getattr(call, "function", call), DISTRIBUTIONS)
    values = []
    for name, value in bind(call, others=()).items():
        if not isinstance(value, float):
            raise InputError(f"the {name} of a shape must be a number or a factor, not {value}")
        values.append(value)
    with np.errstate(all="ignore"):
        if not 0 < DISTRIBUTIONS[call.function].moments(*values)[1] < np.inf:
            raise InputError(f"{call} has no finite, positive variance to standardise by")
    return Shape() if call.function == "normal" else Shape(call.function, tuple(values), sign)
