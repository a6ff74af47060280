"""The result of `simstudy.fit`. Each table is computed when it is asked for."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis import checks, comparisons, generalized, posterior, tables, text
from simstudy.errors import InputError
from simstudy.fit.result import STATUSES, Ending
from simstudy.fit.two_step import left_out
from simstudy.infer.analyse import model_outcome
from simstudy.infer.explained import intraclass_correlations, r_squared
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import MEASURES
from simstudy.infer.tests.criteria import (
    COUNTS,
    CRITERIA,
    POSTERIOR_CRITERIA,
    criterion,
    require_likelihood,
)
from simstudy.model.data import Batch
from simstudy.model.keys import one_of
from simstudy.model.spelling import find_name

if TYPE_CHECKING:
    from simstudy.report.figure import Figure

quietly = np.errstate(all="ignore")


class Fit:
    """One fitted model.

    `terms` has a row for each parameter: estimate, se, df, lower, upper and p. `status` is
    `converged`, `boundary`, `not_converged` or `failed`, and `reason` says why. `data` is the
    table that was given, and `dropped` counts the rows left out of it, by cause.
    """

    def __init__(
        self, data: pd.DataFrame, batch: Batch, fitted: Fitted, alpha: float, path: Path | None
    ) -> None:
        self.data, self.batch, self.fitted, self.alpha, self.path = data, batch, fitted, alpha, path
        self.spec, self.design, self.fits = fitted.spec, fitted.design, fitted.fits
        outcome = model_outcome(fitted, alpha)
        self.terms = tables.frame(fitted.names, {m: getattr(outcome, m)[0] for m in MEASURES})
        self.loglik, self.n_obs = float(outcome.loglik[0]), int(self.design.bounds[1])
        self.status, self.reason = STATUSES[outcome.status[0]], outcome.reasons[outcome.reason[0]]
        if self.fits.ending[0] == Ending.RANK_DEFICIENT:
            self.reason += checks.repeated_columns(self.design)
        self.dropped = checks.dropped_rows(self.spec, batch, self.design)
        groups = [*self.design.groupings, *filter(None, [self.design.cluster])]
        self.n_units = {group.name: int(group.counts[0]) for group in groups}
        if self.spec.method == "two_step" and self.usable:
            sizes = left_out(self.design)
            self.n_obs -= int(sizes.sum())
            self.n_units[groups[0].name] -= len(sizes)
            if len(sizes):
                self.dropped["a subject whose own regression is not identified"] = int(sizes.sum())

    def __repr__(self) -> str:
        return text.describe(self)

    def to_dict(self) -> dict[str, Any]:
        """What it prints, as plain data for JSON."""
        return text.record(self)

    def to_html(self, path: str | Path | None = None) -> str:
        """One offline page with the tables and every plot, also written to `path` if given."""
        from simstudy.analysis.page import page

        html = page(self)
        if path is not None:
            Path(path).write_text(html, encoding="utf-8")
        return html

    def plot(self, kind: str = "data", **options: Any) -> "Figure":
        """One of the page's plots, such as `data`, `means`, `residuals`, `qq` or `effects`."""
        from simstudy.analysis.page import figure

        return figure(self, kind, **options)

    @property
    def usable(self) -> bool:
        return self.status in ("converged", "boundary")

    @property
    def rows(self) -> pd.DataFrame:
        """The rows of `data` that were used."""
        return self.data if self.design.rows is None else self.data.iloc[np.sort(self.design.rows)]

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """Of the estimates."""
        return pd.DataFrame(self.fitted.covariance[0], self.terms.index, self.terms.index)

    def criteria(self, count: str = "all") -> dict[str, float]:
        """AIC, AICC, BIC and CAIC. `count` is `all` (as in R), `sas` or `spss`.

        An MCMC fit has DIC and WAIC instead.
        """
        if self.spec.method == "mcmc":
            return {name: float(criterion(self.fitted, name)[0]) for name in POSTERIOR_CRITERIA}
        return {name: self._criterion(name, one_of("count", COUNTS)(count)) for name in CRITERIA}

    @property
    def aic(self) -> float:
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        return self._criterion("bic")

    @quietly
    def r_squared(self) -> dict[str, float]:
        """`plain` and `adjusted` for a regression; otherwise `marginal` and `conditional`."""
        self._require_variances("R-squared")
        return {name: float(value[0]) for name, value in r_squared(self.fitted).items()}

    @quietly
    def icc(self) -> dict[str, float]:
        """Each grouping's share of the variance that the fixed effects leave.

        Outside the Gaussian family it is the latent ICC, on the scale of the link.
        """
        if self.spec.family != "gaussian":
            return generalized.latent_icc(self.fitted)
        self._require_variances("the ICC")
        return {name: float(v[0]) for name, v in intraclass_correlations(self.fitted).items()}

    @quietly
    def anova(self) -> pd.DataFrame:
        """The Type III test of each term."""
        return tables.type_three_table(self.fitted)

    @quietly
    def contrast(self, *rows: str) -> pd.DataFrame:
        """Estimate and test each sum of coefficients, such as `"2 * z + 4 * z:time"`."""
        return tables.contrast_table(self.fitted, rows, self.alpha)

    @quietly
    def joint_test(self, *rows: str) -> pd.Series:
        """The F test that all these sums are 0; with none, all the location's predictors."""
        return tables.joint_test(self.fitted, rows)

    @quietly
    def means(
        self, *by: str, at: Mapping[str, Any] | None = None, pairs: bool = False
    ) -> pd.DataFrame:
        """Estimated marginal means for the levels of `by` and the values in `at`.

        Other factors weigh equally, and other numbers stand at their means. With `pairs`, their
        differences, with Holm's p beside the plain one.
        """
        return tables.marginal_means(self.fitted, self.batch, by, at or {}, pairs, self.alpha)

    @quietly
    def predict(
        self, *by: str, at: Mapping[str, Any] | None = None, scale: str | None = None
    ) -> pd.DataFrame:
        """Predictions on the grid of `means`, for a `typical` subject and on `average` over all.

        `scale` is `probability`, `odds` or `logit`; for counts it is `mean` or `log`.
        """
        return generalized.prediction_table(
            self.fitted, self.batch, by, at or {}, scale, self.alpha
        )

    def ratios(self) -> pd.DataFrame:
        """The exponent of each coefficient on a log scale: variance, odds and rate ratios."""
        return tables.ratio_table(self.fitted, self.terms)

    @quietly
    def wald_z(self) -> pd.DataFrame:
        """Wald's test of each variance and correlation."""
        return tables.wald_z_table(self.fitted)

    @quietly
    def profile(self, *names: str) -> pd.DataFrame:
        """Profile intervals, of the ML fit, for these parameters or for all."""
        return tables.profile_table(self.fitted, names, self.alpha)

    def effects(self, group: str | None = None) -> pd.DataFrame:
        """The predicted random effects and their errors, by unit of one grouping or of all."""
        found = tables.effects_table(self.fitted)
        if group is None:
            return found
        groups = found.index.unique("group")
        chosen = found.loc[find_name(group, groups) or one_of("group", groups)(group)]
        return chosen.dropna(axis=1, how="all")

    @quietly
    def compare(self, other: "Fit") -> pd.Series:
        """The likelihood-ratio test against a nested fit to the same data, in either order."""
        return comparisons.compare(self, other)

    @quietly
    def random_tests(self) -> pd.DataFrame:
        """The likelihood-ratio test for dropping each random term in turn."""
        return comparisons.drop_each_random_term(self)

    @quietly
    def pseudo_r2(self, smaller: "Fit") -> pd.Series:
        """The share of each variance of a smaller model that this one's predictors explain."""
        return comparisons.explained_shares(smaller, self)

    @quietly
    def residuals(self) -> pd.DataFrame:
        """For each row used: the fixed part, the fitted value with random effects, the residual.

        Outside the Gaussian family the first two are means, and the residual is Pearson's.
        """
        return checks.residual_table(self.fitted, self.data.index)

    @quietly
    def diagnostics(self, lags: int = 1) -> pd.DataFrame:
        """Tests of constant variance, independence and normality."""
        return checks.diagnostic_table(self.fitted, lags)

    @quietly
    def influence(self) -> pd.DataFrame:
        """For each row used: leverage, studentized residuals, Cook's distance and DFFITS."""
        return checks.influence_table(self.fitted, self.data.index)

    @quietly
    def vif(self) -> pd.Series:
        """The variance inflation of each location column."""
        return checks.inflation_table(self.fitted)

    @quietly
    def autocorrelation(self, lags: int = 10) -> pd.Series:
        """Of the residuals, at each lag."""
        return checks.autocorrelation_table(self.fitted, lags)

    def chains(self) -> pd.DataFrame:
        """For a fit by MCMC: each parameter's R-hat, effective sizes and prior."""
        return posterior.chain_table(self.fitted)

    def to_arviz(self) -> Any:
        """For a fit by MCMC: the draws, as ArviZ's `InferenceData`."""
        return posterior.inference_data(self.fitted)

    @quietly
    def rm_anova(self) -> pd.DataFrame:
        """Repeated-measures ANOVA of the complete subjects, with sphericity and its corrections."""
        return tables.repeated_table(self.fitted)

    @quietly
    def ems(self) -> pd.DataFrame:
        """The ANOVA of a balanced layout, with F tests from expected mean squares."""
        return tables.mean_square_table(self.fitted)

    def _criterion(self, name: str, count: str = "all") -> float:
        require_likelihood(str(self.spec.formula), self.spec)
        return float(criterion(self.fitted, name, count)[0])

    def _require_variances(self, what: str) -> None:
        if self.spec.family != "gaussian" or self.spec.method == "two_step":
            raise InputError(f"{what} needs a gaussian model with estimates of its variances")
