"""Wald's tests, which set estimates against their standard errors: t, F and Z."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, located
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import COEFFICIENTS, Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.hypotheses import (
    Hypothesis,
    contrast_hypothesis,
    effect_hypothesis,
    parse_contrast,
)
from simstudy.infer.tests.spec import Keys, Known, TestSpec, Truth, all_zero
from simstudy.infer.tests.tails import FTest, f_test
from simstudy.infer.uncertainty.intervals import credible, limits
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import match_name
from simstudy.numeric.arrays import Floats
from simstudy.numeric.linalg import inverses
from simstudy.numeric.student import two_sided_p

NO_TEST = "the data leave a coefficient without a standard error or without degrees of freedom"


def parameter_tests(fitted: Fitted, alpha: float) -> dict[str, Floats]:
    """The six measures of each parameter: (sets, parameters)."""
    fits, se = fitted.fits, np.sqrt(np.linalg.diagonal(fitted.covariance))
    return _measures(fitted.spec, fitted.names, fits.estimate, se, fitted.df, fits.draws, alpha)


def row_tests(fitted: Fitted, hypothesis: Hypothesis, alpha: float) -> dict[str, Floats]:
    """The six measures of each row less its null: (sets, rows)."""
    rows, draws = hypothesis.rows, fitted.fits.draws
    estimate, covariance = _combined(fitted, hypothesis)
    df = fitted.row_df(rows)
    se = np.where(np.isnan(df), np.nan, np.sqrt(np.linalg.diagonal(covariance)))
    if draws is not None:
        draws = (draws.take(hypothesis.used, axis=3) @ rows[:, hypothesis.used].T) - hypothesis.null
    return _measures(fitted.spec, [""] * len(rows), estimate, se, df, draws, alpha)


def joint_test(fitted: Fitted, hypothesis: Hypothesis) -> FTest:
    """The F test of all the rows together."""
    estimate, covariance = _combined(fitted, hypothesis)
    chi_square = (estimate[:, None, :] @ inverses(covariance) @ estimate[:, :, None])[:, 0, 0]
    den_df, scale = fitted.joint_df(hypothesis.rows, hypothesis.own or hypothesis.used)
    return f_test(scale * chi_square / len(hypothesis.rows), len(hypothesis.rows), den_df)


def wald_z(fitted: Fitted, column: int) -> tuple[Floats, Floats]:
    """Z and its p-value, which has one side for a parameter that cannot be negative."""
    z = fitted.fits.estimate[:, column] / np.sqrt(fitted.covariance[:, column, column])
    sides = 2 if fitted.fits.parameters[column].kind == Kind.CORRELATION else 1
    return z, two_sided_p(z, np.inf) * sides / 2


def _measures(
    spec: ModelSpec,
    terms: Sequence[str],
    estimate: Floats,
    se: Floats,
    df: Floats,
    draws: Floats | None,
    alpha: float,
) -> dict[str, Floats]:
    """The interval and the p-value come from posterior draws if there are any."""
    if draws is None:
        lower, upper = limits(spec, terms, estimate, se, df, alpha)
        p = two_sided_p(estimate / se, df)
    else:
        lower, upper, p = credible(draws, alpha)
        p[np.isnan(df)] = np.nan
    return {"estimate": estimate, "se": se, "df": df, "lower": lower, "upper": upper, "p": p}


def _combined(fitted: Fitted, hypothesis: Hypothesis) -> tuple[Floats, Floats]:
    """Each row's estimate less its null, and the rows' covariance."""
    # Leaving out unused parameters keeps out the NaN of a correlation on the boundary.
    used = hypothesis.used
    rows = hypothesis.rows.take(used, axis=1)
    estimate = (rows @ fitted.fits.estimate.take(used, axis=1)[..., None])[..., 0]
    covariance = fitted.covariance.take(used, axis=1).take(used, axis=2)
    return estimate - hypothesis.null, rows @ covariance @ rows.T


def true_values(hypothesis: Hypothesis, known: Known) -> list[float | None]:
    """Each row's true value less its null, which is exactly 0 where only rounding keeps it off."""
    truths = np.array([known.truths.get(p.name) for p in known.designs[-1].parameters], np.float64)
    products = np.where(hypothesis.rows == 0, 0, hypothesis.rows * truths)
    values = products.sum(axis=1) - hypothesis.null
    values[np.abs(values) <= 1e-12 * np.abs(products).sum(axis=1)] = 0
    return [None if np.isnan(value) else value for value in values.tolist()]


class Effect(TestSpec):
    """The Type III test of a term: F and its denominator df."""

    KEYS: ClassVar[tuple[str, ...]] = ("effect", "model")
    FAULT = NO_TEST

    def check(self, designs: list[Design]) -> None:
        effect_hypothesis(self.target, self.specs[0], designs[0])

    def truth(self, known: Known) -> Truth:
        hypothesis = effect_hypothesis(self.target, self.specs[0], known.designs[0])
        return None, all_zero(true_values(hypothesis, known))

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fitted = cache.fitted(self.model)
        hypothesis = effect_hypothesis(self.target, fitted.spec, fitted.design)
        return self.outcome([fitted], **joint_test(fitted, hypothesis).measures)


class Contrast(TestSpec):
    """One row gives an estimate and its interval. Several give F and its denominator df."""

    KEYS = ("contrast", "model")
    FAULT = NO_TEST
    # The sums count, not how they were written.
    UNKEYED = ("target",)

    def read(self, keys: Keys) -> None:
        given = keys["contrast"]
        texts = given if isinstance(given, list | tuple) and given else [given]
        with located("contrast"):
            texts = given.split(";") if isinstance(given, str) else texts
            self.sums = [parse_contrast(text) for text in texts]

    def needs_refit(self) -> bool:
        return self.specs[0].method == "mcmc"

    def check(self, designs: list[Design]) -> None:
        contrast_hypothesis(self.sums, designs[0])

    def truth(self, known: Known) -> Truth:
        values = true_values(contrast_hypothesis(self.sums, known.designs[0]), known)
        return values[0] if len(values) == 1 else None, all_zero(values)

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fitted = cache.fitted(self.model)
        hypothesis = contrast_hypothesis(self.sums, fitted.design)
        if len(hypothesis.rows) == 1:
            return self.outcome([fitted], **row_tests(fitted, hypothesis, alpha))
        return self.outcome([fitted], **joint_test(fitted, hypothesis).measures)


class WaldZ(TestSpec):
    """The test that a variance or a correlation is 0. The estimate is Z."""

    KEYS = ("wald_z", "model")
    FAULT = "the parameter has no estimate or no standard error on this boundary"

    def check(self, designs: list[Design]) -> None:
        if self.specs[0].method == "mcmc":
            raise InputError("it needs a fit by likelihood: compare models by dic or waic")
        self._parameter(designs[0])

    def truth(self, known: Known) -> Truth:
        return None, all_zero([known.truths.get(self._parameter(known.designs[0]))])

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fitted = cache.fitted(self.model)
        z, p = wald_z(fitted, fitted.names.index(self._parameter(fitted.design)))
        return self.outcome([fitted], estimate=z, p=p)

    def _parameter(self, design: Design) -> str:
        valid = (p.name for p in design.parameters if p.kind not in COEFFICIENTS)
        return match_name(self.target, valid)
