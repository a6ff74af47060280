"""What one fit says of its data: residuals, diagnostics and influence."""

import numpy as np
import pandas as pd

from simstudy.analysis.tables.estimates import Estimates, frame, quietly
from simstudy.errors import InputError, located
from simstudy.fit.basis import orthonormal
from simstudy.infer.requirements import require_linear
from simstudy.infer.terms import with_intercept
from simstudy.infer.tests.diagnostics import ASSUMPTIONS, MAX_LAGS, autocorrelations, diagnose
from simstudy.infer.whitening import EXACT, unit_basis, whitened
from simstudy.model.keys import whole_number
from simstudy.numeric.arrays import Floats
from simstudy.numeric.linalg import lower_inverses

# White's test regresses on all products of two columns; it is left out past this many numbers.
MAX_WHITE = 100_000_000


class Checks(Estimates):
    @quietly
    def residuals(self) -> pd.DataFrame:
        """For each row used: the fixed part, the fitted value with random effects, the residual.

        Outside the Gaussian family the first two are means, and the residual is Pearson's. An
        ordinal outcome counts its categories from 1.
        """
        design, model = self.design, self._at_estimates()
        if model.family.by_category:
            raise InputError(
                "a multinomial outcome has no single residual: ask for its predictions"
            )
        observed, fixed = design.outcome, model.fixed(design.location.values)[:, 0]
        if design.offset is not None:
            fixed += design.offset
        fitted, variance = fixed + self._random_part(), np.ones(1)
        if self.spec.family != "gaussian":
            trials = 1 if design.trials is None else design.trials
            fixed = trials * model.family.moments(fixed[:, None], model.own)[0]
            fitted, variance = trials * np.array(model.family.moments(fitted[:, None], model.own))
        means = {"observed": observed, "fixed": fixed, "fitted": fitted}
        table = {name: values + model.family.has_thresholds for name, values in means.items()}
        return self._by_row(table | {"residual": (observed - fitted) / np.sqrt(variance)})

    @quietly
    def diagnostics(self, lags: int = 1) -> pd.DataFrame:
        """Tests of constant variance, independence and normality."""
        require_linear(self.spec)
        names = list(ASSUMPTIONS)
        if self.fitted.n_location**2 * self.n_obs / 2 > MAX_WHITE:
            names.remove("white")
        statistic, df, p = np.hstack([diagnose(self.fitted, name, _lags(lags)) for name in names])
        table = frame(names, {"statistic": statistic, "df": df, "p": p}, "test")
        return table.assign(assumption=pd.Series(ASSUMPTIONS))

    @quietly
    def influence(self) -> pd.DataFrame:
        """For each row used: leverage, studentized residuals, Cook's distance and DFFITS."""
        require_linear(self.spec)
        columns, residuals = whitened(self.spec, self.design, self.fits)
        leverage = (unit_basis(columns, self.design.bounds) ** 2).sum(axis=0)
        left, df = np.where(leverage < 1 - EXACT, 1 - leverage, np.nan), self.n_obs - len(columns)
        internal = residuals / np.sqrt(residuals @ residuals / df * left)
        external = internal * np.sqrt((df - 1) / (df - internal**2))
        measures = {
            "leverage": leverage,
            "studentized_internal": internal,
            "studentized_external": external,
            "cooks_d": internal**2 * leverage / (len(columns) * left),
            "dffits": external * np.sqrt(leverage / left),
        }
        return self._by_row(measures)

    @quietly
    def vif(self) -> pd.Series:
        """The variance inflation of each location column: 1 / (1 - R-squared) on the others."""
        matrix = with_intercept(self.design)
        kept = [j for j, parts in enumerate(matrix.parts) if parts]
        # Leaving an intercept's column out of the factor centres the others.
        factor = orthonormal(np.array(matrix.values), self.design.bounds).factor
        factor = factor[:, kept][:, :, kept]
        inflation = (factor**2).sum(axis=2) * (lower_inverses(factor) ** 2).sum(axis=1)
        return frame((matrix.names[j] for j in kept), {"vif": inflation[0]})["vif"]

    @quietly
    def autocorrelation(self, lags: int = 10) -> pd.Series:
        """Of the residuals, at each lag."""
        require_linear(self.spec)
        residuals = whitened(self.spec, self.design, self.fits)[1]
        found = autocorrelations(residuals[None], _lags(lags))[0, : len(residuals) - 1]
        index = pd.RangeIndex(1, len(found) + 1, name="lag")
        return pd.Series(found, index, name="autocorrelation")

    def _random_part(self) -> Floats | float:
        """Of each row's linear predictor; 0 for a fit that predicts no effects."""
        if not (self.design.random and self.fits.predict_effects and self.usable):
            return 0.0
        return sum(
            column * self._predicted[term.group.name][name][term.group.codes]
            for term in self.design.random
            for name, column in zip(term.effects.names, term.effects.values, strict=True)
        )

    def _by_row(self, columns: dict[str, Floats]) -> pd.DataFrame:
        """From the design's order to that of the data, under the data's own index."""
        table, rows = pd.DataFrame(columns, self.data.index[self.design.kept]), self.design.rows
        return table if rows is None else table.iloc[np.argsort(rows)]


def _lags(lags: int) -> int:
    with located("lags"):
        return whole_number(1, MAX_LAGS)(lags)
