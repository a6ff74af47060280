"""Independent priors: the stated ones, and weak defaults that follow the data's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.model.design import Design, Matrix
from simstudy.model.evaluate import substitute
from simstudy.model.expression import Call, parse_expression
from simstudy.model.naming import category_prefixes, effect_names
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums


class Distribution(NamedTuple):
    """An argument with `+` must be positive; `support` is real, positive or unit."""

    arguments: tuple[str, ...]
    support: str
    log_density: Callable[..., Floats]


def _student(x: Floats, df: Any, centre: Any, scale: Any) -> Floats:
    return -(df + 1) / 2 * np.log1p(((x - centre) / scale) ** 2 / df)


# Densities lack their constants, so a real one on a positive parameter is cut at 0.
DISTRIBUTIONS = {
    "normal": Distribution(("mean", "+sd"), "real", lambda x, m, s: -0.5 * ((x - m) / s) ** 2),
    "student_t": Distribution(("+df", "centre", "+scale"), "real", _student),
    "cauchy": Distribution(("centre", "+scale"), "real", lambda x, m, s: _student(x, 1, m, s)),
    "uniform": Distribution(
        ("low", "high"), "real", lambda x, a, b: np.log(1.0 * ((a <= x) & (x <= b)))
    ),
    "flat": Distribution((), "real", np.zeros_like),
    "half_normal": Distribution(("+sd",), "positive", lambda x, s: -0.5 * (x / s) ** 2),
    "half_t": Distribution(("+df", "+scale"), "positive", lambda x, df, s: _student(x, df, 0, s)),
    "half_cauchy": Distribution(("+scale",), "positive", lambda x, s: _student(x, 1, 0, s)),
    "exponential": Distribution(("+rate",), "positive", lambda x, rate: -rate * x),
    "gamma": Distribution(
        ("+shape", "+rate"), "positive", lambda x, a, b: (a - 1) * np.log(x) - b * x
    ),
    "inverse_gamma": Distribution(
        ("+shape", "+scale"), "positive", lambda x, a, b: -(a + 1) * np.log(x) - b / x
    ),
    "lognormal": Distribution(
        ("mean", "+sd"), "positive", lambda x, m, s: -np.log(x) - 0.5 * ((np.log(x) - m) / s) ** 2
    ),
    "lkj": Distribution(("+eta",), "unit", lambda x, eta: (eta - 1) * np.log1p(-x * x)),
}
# A key that names no parameter sets all those of a kind.
CLASSES = {
    "location": Kind.LOCATION,
    "threshold": Kind.THRESHOLD,
    "scale": Kind.SCALE,
    "between": Kind.BETWEEN,
    "scale_between": Kind.SCALE_BETWEEN,
    "sd": Kind.VARIANCE,
    "var": Kind.VARIANCE,
    "cor": Kind.CORRELATION,
}
SUPPORTS = {Kind.VARIANCE: "positive", Kind.POSITIVE: "positive", Kind.CORRELATION: "unit"}
# Default standard deviations: of a Gaussian mean in the outcome's, and on a log or logit scale.
MEAN_SPREAD, LOG_SPREAD = 10.0, 5.0


@dataclass(frozen=True)
class Prior:
    """Each argument is a number, or one for each data set."""

    distribution: str
    arguments: tuple[Any, ...]
    # Whether it is stated for the square root of the parameter.
    on_root: bool = False

    def log_density(self, sets: Ints, values: Floats) -> Floats:
        """Of the parameter itself, with each value for its own data set."""
        arguments = (a[sets] if np.ndim(a) else a for a in self.arguments)
        density = DISTRIBUTIONS[self.distribution].log_density
        if not self.on_root:
            return density(values, *arguments)
        return density(np.sqrt(values), *arguments) - 0.5 * np.log(values)

    def describe(self, index: int) -> str:
        arguments = ", ".join(f"{a[index] if np.ndim(a) else a:.4g}" for a in self.arguments)
        return f"{'sd ~ ' * self.on_root}{self.distribution}({arguments})"


def priors_of(spec: ModelSpec, design: Design) -> list[Prior]:
    """One for each parameter."""
    stated, defaults = stated_priors(spec, design.parameters), default_priors(spec, design)
    return [
        stated.get(own.name, default)
        for own, default in zip(design.parameters, defaults, strict=True)
    ]


def stated_priors(spec: ModelSpec, parameters: tuple[Parameter, ...]) -> dict[str, Prior]:
    """By parameter. One that is named takes precedence over its class."""
    names = [parameter.name for parameter in parameters]
    by_class: dict[str, Prior] = {}
    by_name: dict[str, Prior] = {}
    for key, text in spec.priors:
        with located("priors", key):
            name = find_name(key, names) or find_name(key.replace("sd", "var", 1), names)
            on_root = key.replace(" ", "").startswith("sd(") or (key == "sd" and not name)
            of_class = [own for own in parameters if own.kind == CLASSES.get(key)]
            chosen = [parameters[names.index(name)]] if name else of_class
            if not chosen:
                kinds = {own.kind for own in parameters}
                present = [word for word, kind in CLASSES.items() if kind in kinds]
                raise unknown("parameter or class", key, [*names, *present])
            prior = _parse(text, SUPPORTS.get(chosen[0].kind, "real"), on_root)
            given = by_name if name else by_class
            if chosen[0].name in given:
                raise InputError(f"'{chosen[0].name}' has two priors")
            given.update({parameter.name: prior for parameter in chosen})
    return by_class | by_name


def _parse(text: str, support: str, on_root: bool) -> Prior:
    call = parse_expression("flat()" if text == "flat" else text, DISTRIBUTIONS)
    if not isinstance(call, Call) or call.function not in DISTRIBUTIONS:
        raise unknown("prior", text, DISTRIBUTIONS)
    name, known = call.function, DISTRIBUTIONS[call.function]
    values = tuple(substitute(argument, {}) for argument in call.arguments)
    numbers = [value for value in values if isinstance(value, float) and np.isfinite(value)]
    if call.keywords or not len(known.arguments) == len(values) == len(numbers):
        usage = f"{name}({', '.join(known.arguments).replace('+', '')})"
        raise InputError(
            f"expected {usage} with numbers, not '{text}'. Write a factor as ${{factors.NAME}}"
        )
    for argument, value in zip(known.arguments, numbers, strict=True):
        if argument.startswith("+") and value <= 0:
            raise InputError(f"the {argument[1:]} of '{text}' must be above 0")
    if name == "uniform" and numbers[0] >= numbers[1]:
        raise InputError(f"'{text}' is empty: the low end comes first")
    if known.support not in ("real", support):
        suited = (key for key, own in DISTRIBUTIONS.items() if own.support in ("real", support))
        raise InputError(f"{name} does not suit this parameter. Use one of: {', '.join(suited)}")
    return Prior(name, values, on_root)


def default_priors(spec: ModelSpec, design: Design) -> list[Prior]:
    offset = np.zeros_like(design.outcome) if design.offset is None else design.offset
    weights = np.ones_like(offset) if design.weights is None else design.weights
    means, sds = _moments(np.stack([design.outcome - offset, offset, weights]), design.bounds)
    if spec.family == "gaussian":
        centre, unit, spread, widening = means[:, 0], sds[:, 0], MEAN_SPREAD * sds[:, 0], 1.0
    else:
        centre, unit, spread, widening = (
            -means[:, 1],
            np.ones(len(design)),
            np.array(LOG_SPREAD),
            2.5,
        )
    residual_unit = unit * np.sqrt(means[:, 2])
    found: dict[str, Prior] = {}
    prefixes = category_prefixes(spec, design)
    for prefix, matrix, middle, width in (
        *((prefix, design.location, centre, spread) for prefix in prefixes),
        ("scale.", design.scale, 2 * np.log(residual_unit), LOG_SPREAD),
        ("between.", design.between, 0, LOG_SPREAD / 2),
        ("scale_between.", design.scale_between, 0, LOG_SPREAD / 2),
    ):
        if matrix:
            found |= _coefficients(prefix, matrix, design.bounds, middle, width)
    # How large a change in each random effect is, by its name and its group.
    sizes: dict[tuple[str, str], Floats] = {}
    for terms, own, size in ((design.random, prefixes, unit), (design.scale_random, ["scale."], 1)):
        for term in terms:
            steps = _steps(term.effects, design.bounds)[0].T
            named = zip(effect_names(term, own), [*steps] * len(own), strict=True)
            sizes |= {(name, term.group.name): size * step for name, step in named}
    reach = LOG_SPREAD * _steps(design.location, design.bounds)[1]

    def default(parameter: Parameter) -> Prior:
        if parameter.kind == Kind.THRESHOLD:
            return Prior("normal", (0.0, reach))
        if parameter.kind == Kind.CORRELATION:
            return Prior("lkj", (1.0,))
        if parameter.name == "theta":
            return Prior("lognormal", (1.5, 2.0))
        size = sizes.get((parameter.effects[0], parameter.group), residual_unit)
        return Prior("half_t", (3.0, size * widening), on_root=True)

    return [found.get(parameter.name) or default(parameter) for parameter in design.parameters]


def _moments(values: Floats, bounds: Ints) -> tuple[Floats, Floats]:
    """Each data set's means and standard deviations: (sets, columns)."""
    rows = np.diff(bounds)
    mean = block_sums(values, bounds) / rows[:, None]
    squares = block_sums((values - np.repeat(mean.T, rows, axis=1)) ** 2, bounds)
    return mean, np.sqrt(squares / rows[:, None])


def _steps(matrix: Matrix, bounds: Ints) -> tuple[Floats, Floats]:
    """The size of each coefficient when the predictor has size 1, and that of an intercept.

    An intercept is the value at zero, so it is the vaguer the further the data are from there.
    """
    mean, sd = _moments(matrix.values, bounds)
    varies = sd > 1e-12 * np.abs(mean)
    reach = np.sqrt(1 + (np.where(varies, mean / sd, 0) ** 2).sum(axis=1))
    return np.where(varies, 1 / sd, reach[:, None] / np.abs(mean)), reach


def _coefficients(
    prefix: str, matrix: Matrix, bounds: Ints, centre: Any, spread: Any
) -> dict[str, Prior]:
    if "Intercept" not in matrix.names:
        # The other columns then carry the level too.
        centre, spread = 0.0, np.hypot(centre, spread)
    steps = _steps(matrix, bounds)[0].T
    return {
        prefix + name: Prior("normal", (centre if name == "Intercept" else 0.0, spread * step))
        for name, step in zip(matrix.names, steps, strict=True)
    }
