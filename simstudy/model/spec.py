"""A model as its user states it, checked and with its defaults filled in."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from simstudy.model.data import Levels
from simstudy.model.expression import names_in
from simstudy.model.formula import Bar, Formula, Variable


class Residual(NamedTuple):
    """Without a `time`, a row's occasion is its position among its subject's rows."""

    structure: str
    time: str | None
    subject: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.subject, self.time) if self.time else self.subject


@dataclass(frozen=True)
class ModelSpec:
    """Outside the Gaussian family, `ml` is quadrature where effects nest, or else Laplace."""

    formula: Formula
    scale: Formula | None = None
    between: Formula | None = None
    scale_between: Formula | None = None
    correlated: bool = True
    family: str = "gaussian"
    weights: str | None = None
    residual: Residual | None = None
    levels: Levels = ()
    method: str = "ml"
    # None lets the estimator choose.
    nagq: int | None = None
    se: str = "model"
    cluster: tuple[str, ...] | None = None
    df: str = "normal"
    interval: str = "transformed"
    priors: tuple[tuple[str, str], ...] = ()
    chains: int | None = None
    draws: int | None = None

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        keys = ("formula", "scale", "between", "scale_between")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @cached_property
    def predictors(self) -> tuple[Variable, ...]:
        """The variables to the right of any formula's `~`."""
        return tuple(dict.fromkeys(v for part in self.formulas.values() for v in part.predictors))

    @property
    def variables(self) -> list[Variable]:
        return list(filter(None, [self.formula.outcome, *self.predictors]))

    @cached_property
    def value_columns(self) -> frozenset[str]:
        """The columns whose values can shape the parameters, as a grouping factor's do not."""
        names = {self.residual.time} if self.residual and self.residual.time else set()
        for variable in self.variables:
            names.update(names_in(variable.expression, units=False))
        return frozenset(names)

    @property
    def residual_structure(self) -> str:
        return self.residual.structure if self.residual else "iid"

    @property
    def scale_random(self) -> tuple[Bar, ...]:
        return self.scale.random if self.scale else ()

    @cached_property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The columns of each distinct grouping factor."""
        return tuple(dict.fromkeys(bar.group for bar in (*self.formula.random, *self.scale_random)))

    @property
    def is_location_scale(self) -> bool:
        """Whether it has a random scale or a model of a random effect's variance."""
        return bool(self.scale_random or self.between)

    @property
    def is_regression(self) -> bool:
        """Whether it is Gaussian with independent errors whose variance is known up to a factor."""
        return self.family == "gaussian" and not (self.groups or self.scale or self.residual)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column of the data that it reads."""
        names = [name for variable in self.variables for name in names_in(variable.expression)]
        names += [name for group in (*self.groups, self.cluster or ()) for name in group]
        names += self.residual.columns if self.residual else ()
        return tuple(dict.fromkeys(filter(None, [*names, self.weights])))

    def content(self) -> dict[str, Any]:
        """All that decides a fit, as plain data."""
        formulas = {key: formula.content() for key, formula in self.formulas.items()}
        return {key: getattr(self, key) for key in KEYS} | formulas


KEYS = tuple(field.name for field in fields(ModelSpec))
# The keys that describe the data rather than how they are fitted.
PROCESS_KEYS = KEYS[: KEYS.index("method")]
