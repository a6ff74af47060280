"""Entries that test one model's parameters by their standard errors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simstudy.errors import InputError, located
from simstudy.infer.analyse import NO_TEST
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.terms import match_term
from simstudy.infer.tests.hypotheses import contrast_rows, effect_rows, effects, parse_contrast
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth, all_zero
from simstudy.infer.uncertainty.intervals import limits
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import match_name
from simstudy.numeric.arrays import Floats
from simstudy.numeric.student import two_sided_p


def true_values(rows: Floats, null: Floats | float, model: str, known: Known) -> list[float | None]:
    """Each row's true value less its null, which is exactly 0 where only rounding keeps it off."""
    names = (parameter.name for parameter in known.designs[model].parameters)
    truths = np.array([known.truths[model].get(name) for name in names], np.float64)
    products = np.where(rows == 0, 0, rows * truths)
    values = products.sum(axis=1) - null
    values[np.abs(values) <= 1e-12 * np.abs(products).sum(axis=1)] = 0
    return [None if np.isnan(value) else value for value in values.tolist()]


def contrast_measures(fitted: Fitted, rows: Floats, null: Any, alpha: float) -> dict[str, Floats]:
    """The six measures of each row less its null: (sets, rows)."""
    estimate, se, df = fitted.contrast(rows)
    estimate = estimate - null
    se = np.where(np.isnan(df), np.nan, se)
    lower, upper = limits(fitted.spec, [""] * len(rows), estimate, se, df, alpha)
    p = two_sided_p(estimate / se, df)
    if (draws := fitted.fits.draws) is not None:
        from simstudy.infer.uncertainty.posterior import credible

        sums = sum(draws[..., [j]] * rows[:, j] for j in np.flatnonzero(rows.any(axis=0)))
        lower, upper, p = credible(sums - null, alpha)
    return {"estimate": estimate, "se": se, "df": df, "lower": lower, "upper": upper, "p": p}


@dataclass(frozen=True)
class Contrast(TestSpec):
    """One row gives an estimate and its interval. Several give F and its denominator df."""

    rows: tuple[tuple[tuple[str, float], ...], ...]

    OPTIONS = ("model",)

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        given = keys["contrast"]
        texts = given.split(";") if isinstance(given, str) else given
        with located("contrast"):
            texts = texts if isinstance(texts, list | tuple) and texts else [given]
            return cls(name, chosen, tuple(map(parse_contrast, texts)))

    def needs_refit(self, models: Models) -> bool:
        return models[self.model].method == "mcmc"

    def check(self, models: Models, designs: Designs) -> None:
        with located("contrast"):
            contrast_rows(self.rows, designs[self.model])

    def truth(self, known: Known) -> Truth:
        values = true_values(
            *contrast_rows(self.rows, known.designs[self.model]), self.model, known
        )
        return values[0] if len(values) == 1 else None, all_zero(values)

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        fitted = fitter.fitted(self.model)
        rows, null = contrast_rows(self.rows, fitted.design)
        if len(rows) == 1:
            measures = contrast_measures(fitted, rows, null, alpha)
        else:
            test = fitted.joint(rows, null)
            measures = {"estimate": test.statistic, "df": test.den_df, "p": test.p}
        return self.outcome([fitted.fits.ending], NO_TEST, None, **measures)


@dataclass(frozen=True)
class Effect(TestSpec):
    """The Type III test of a term: F and its denominator df."""

    term: str

    OPTIONS = ("model",)

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        return cls(name, chosen, str(keys["effect"]))

    def _rows(self, spec: ModelSpec, design: Design) -> tuple[Floats, list[int]]:
        with located("effect"):
            return effect_rows(match_term(self.term, list(effects(spec, design))), spec, design)

    def check(self, models: Models, designs: Designs) -> None:
        self._rows(models[self.model], designs[self.model])

    def truth(self, known: Known) -> Truth:
        rows, _ = self._rows(known.models[self.model], known.designs[self.model])
        return None, all_zero(true_values(rows, 0.0, self.model, known))

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        fitted = fitter.fitted(self.model)
        rows, columns = self._rows(fitted.spec, fitted.design)
        statistic, _, den_df, p = fitted.joint(rows, columns=columns)
        return self.outcome([fitted.fits.ending], NO_TEST, estimate=statistic, df=den_df, p=p)


def wald_z(fitted: Fitted, column: int) -> tuple[Floats, Floats]:
    """Z and its p-value, which has one side for a parameter that cannot be negative."""
    z = fitted.fits.estimate[:, column] / np.sqrt(fitted.covariance[:, column, column])
    sides = 2 if fitted.fits.parameters[column].kind == Kind.CORRELATION else 1
    return z, two_sided_p(z, np.inf) * sides / 2


@dataclass(frozen=True)
class WaldZ(TestSpec):
    """The test that a variance or a correlation is 0. The estimate is Z."""

    parameter: str

    OPTIONS = ("model",)

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        if models[chosen[0]].method == "mcmc":
            raise InputError("wald_z needs a fit by likelihood: compare models by dic or waic")
        return cls(name, chosen, str(keys["wald_z"]))

    def _name(self, design: Design) -> str:
        kinds = (Kind.VARIANCE, Kind.CORRELATION, Kind.POSITIVE)
        with located("wald_z"):
            return match_name(
                self.parameter, (p.name for p in design.parameters if p.kind in kinds)
            )

    def check(self, models: Models, designs: Designs) -> None:
        self._name(designs[self.model])

    def truth(self, known: Known) -> Truth:
        return None, all_zero([known.truths[self.model].get(self._name(known.designs[self.model]))])

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        fitted = fitter.fitted(self.model)
        z, p = wald_z(fitted, fitted.names.index(self._name(fitted.design)))
        fault = "the parameter has no estimate or no standard error on this boundary"
        return self.outcome([fitted.fits.ending], fault, estimate=z, p=p)
