"""The distributions that expressions draw from, and that shape errors and random effects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.generate import samplers
from simstudy.generate.random import Stream
from simstudy.model.expression import Call, Expression, Name, is_call
from simstudy.model.functions import expit
from simstudy.numeric.arrays import Floats, Ints


class Range(NamedTuple):
    """What a parameter may be."""

    holds: Callable[[Any], Any]
    words: str


ANY = Range(np.isfinite, "finite")
POSITIVE = Range(lambda value: value > 0, "above 0")
SIZE = Range(lambda value: value >= 0, "0 or more")
COUNT = Range(lambda value: (value >= 0) & (value % 1 == 0), "a whole number")
CHANCE = Range(lambda value: (value >= 0) & (value <= 1), "from 0 to 1")


class Distribution(NamedTuple):
    """`sample(stream, bounds, *parameters)` takes numbers, or one value for each draw."""

    parameters: dict[str, Range]
    sample: Callable[..., Floats]
    # The mean and the variance.
    moments: Callable[..., tuple[float, float]]
    # For the last parameters.
    defaults: tuple[float, ...] = ()


@lru_cache(maxsize=1024)
def bind(call: Call, others: tuple[str, ...] = ("per",)) -> dict[str, Expression]:
    """The argument for each parameter, checked if it is a number. `others` may be named too."""
    distribution = DISTRIBUTIONS[call.function]
    names = list(distribution.parameters)
    given = dict(zip(names, call.arguments, strict=False))
    for key, value in call.keywords:
        if key not in (rest := [name for name in (*names, *others) if name not in given]):
            raise unknown(f"argument of {call.function}()", key, rest)
        given[key] = value
    given = dict(zip(names[::-1], distribution.defaults[::-1], strict=False)) | given
    if len(call.arguments) > len(names) or not given.keys() >= set(names):
        raise InputError(f"write {call.function}({', '.join(names)})")
    for name in names:
        if isinstance(given[name], float):
            check_parameter(call.function, name, np.array([given[name]]))
    return {name: given[name] for name in names}


def check_parameter(function: str, name: str, values: Floats) -> None:
    holds, words = DISTRIBUTIONS[function].parameters[name]
    if len(wrong := values[~holds(values) & ~np.isnan(values)]):
        raise InputError(f"the {name} of {function}() must be {words}, not {wrong[0]:g}")


def _by_kernel(sampler: Callable[..., None]) -> Callable[..., Floats]:
    def sample(stream: Stream, bounds: Ints, *parameters: Any) -> Floats:
        draws = stream.uniform(bounds)
        each = (value if np.ndim(value) else np.full(len(draws), value) for value in parameters)
        sampler(draws, *each)
        return draws

    return sample


def _gamma(stream: Stream, bounds: Ints, shape: Any, scale: Any = 1.0) -> Floats:
    return _by_kernel(samplers.gamma)(stream, bounds, shape) * scale


def _normal(stream: Stream, bounds: Ints, mean: Any, sd: Any) -> Floats:
    if np.ndim(mean) or np.ndim(sd):
        return mean + sd * stream.normal(bounds)
    return stream.normal(bounds, mean, sd)


def _uniform(stream: Stream, bounds: Ints, low: Any, high: Any) -> Floats:
    return low + (high - low) * stream.uniform(bounds)


def _bernoulli(stream: Stream, bounds: Ints, chance: Any) -> Floats:
    # Unlike a comparison, this keeps a missing chance missing.
    draws = stream.uniform(bounds)
    np.ceil(np.subtract(chance, draws, out=draws), out=draws)
    return np.abs(draws, out=draws)


def _t(stream: Stream, bounds: Ints, df: Any) -> Floats:
    return stream.normal(bounds) / np.sqrt(_gamma(stream.child("df"), bounds, df / 2, 2 / df))


def _beta(stream: Stream, bounds: Ints, a: Any, b: Any) -> Floats:
    # In logs, since a gamma of a small shape underflows.
    first, second = (
        np.log(_gamma(stream.child(side), bounds, shape + 1))
        + np.log(stream.child(f"{side} boost").uniform(bounds)) / shape
        for side, shape in (("a", a), ("b", b))
    )
    return expit(first - second)


DISTRIBUTIONS = {
    "normal": Distribution({"mean": ANY, "sd": SIZE}, _normal, lambda m, s: (m, s * s), (0.0, 1.0)),
    "uniform": Distribution(
        {"a": ANY, "b": ANY}, _uniform, lambda a, b: ((a + b) / 2, (b - a) ** 2 / 12), (0.0, 1.0)
    ),
    "bernoulli": Distribution({"p": CHANCE}, _bernoulli, lambda p: (p, p * (1 - p))),
    "poisson": Distribution({"mean": SIZE}, _by_kernel(samplers.poisson), lambda m: (m, m)),
    "binomial": Distribution(
        {"n": COUNT, "p": CHANCE},
        _by_kernel(samplers.binomial),
        lambda n, p: (n * p, n * p * (1 - p)),
    ),
    "t": Distribution({"df": POSITIVE}, _t, lambda df: (0, df / (df - 2) if df > 2 else np.inf)),
    "chisq": Distribution(
        {"df": POSITIVE},
        lambda stream, bounds, df: _gamma(stream, bounds, df / 2, 2.0),
        lambda df: (df, 2 * df),
    ),
    "lognormal": Distribution(
        {"mean": ANY, "sd": SIZE},
        lambda *arguments: np.exp(_normal(*arguments)),
        lambda m, s: (np.exp(m + s * s / 2), np.expm1(s * s) * np.exp(2 * m + s * s)),
        (0.0, 1.0),
    ),
    "gamma": Distribution(
        {"shape": POSITIVE, "scale": POSITIVE}, _gamma, lambda k, s: (k * s, k * s * s), (1.0,)
    ),
    "exponential": Distribution(
        {"mean": POSITIVE},
        lambda stream, bounds, mean: -mean * np.log(stream.uniform(bounds)),
        lambda mean: (mean, mean * mean),
        (1.0,),
    ),
    "beta": Distribution(
        {"a": POSITIVE, "b": POSITIVE},
        _beta,
        lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    ),
}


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
