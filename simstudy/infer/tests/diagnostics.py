"""Tests of a linear model's assumptions, on its whitened residuals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.result import Ending
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests import residual_statistics
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth
from simstudy.infer.whitening import whitened
from simstudy.model.keys import one_of, read, whole_number
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Floats

# Each is a function of `residual_statistics`, and examines one assumption.
ASSUMPTIONS = {
    "breusch_pagan": "constant variance",
    "breusch_pagan_koenker": "constant variance",
    "white": "constant variance",
    "durbin_watson": "independence",
    "runs": "independence",
    "autocorrelation": "independence",
    "shapiro_wilk": "normality",
    "kolmogorov_smirnov": "normality",
}
FEWEST_ROWS, MAX_LAGS = 5, 1000


def require_linear(spec: ModelSpec) -> None:
    if spec.family != "gaussian" or spec.is_location_scale or spec.method in ("mcmc", "two_step"):
        raise InputError(
            "residual diagnostics need a gaussian model with no random scale and no `between`, "
            "fitted by least squares, ml or reml"
        )


def diagnose(fitted: Fitted, name: str, lags: int = 1) -> Floats:
    """The statistic, its df and p, each (sets,)."""
    design, bounds = fitted.design, fitted.design.bounds
    columns, residuals = whitened(fitted.spec, design, fitted.fits)
    sizes = np.where(fitted.fits.ending <= Ending.BOUNDARY, np.diff(bounds), 0)
    found = np.full((3, len(design)), np.nan)
    for size in np.unique(sizes[sizes >= max(FEWEST_ROWS, lags + 1)]).tolist():
        sets = np.flatnonzero(sizes == size)
        rows = bounds[sets, None] + np.arange(size)
        plain = design.location.values.take(rows, axis=1)
        sample = residual_statistics.Sample(
            residuals[rows], plain, columns.take(rows, axis=1), lags
        )
        found[:, sets] = np.broadcast_arrays(*getattr(residual_statistics, name)(sample))
    return found


def diagnostic_of(keys: Mapping[str, Any]) -> str:
    """Which diagnostic an entry asks for."""
    name = str(read(keys, "diagnostic", one_of("diagnostic", [*ASSUMPTIONS, "mauchly"])))
    for key, owner in (("lags", "autocorrelation"), ("term", "mauchly")):
        if key in keys and name != owner:
            raise InputError(f"'{key}' goes only with `diagnostic: {owner}`")
    return name


class Diagnostic(TestSpec):
    """The estimate is the statistic."""

    KEYS = ("diagnostic", "model", "lags", "term")
    FAULT = "too few rows for the diagnostic"

    def __init__(self, name: str, keys: Mapping[str, Any], models: Models) -> None:
        super().__init__(name, keys, models)
        self.target = diagnostic_of(keys)
        self.lags = read(keys, "lags", whole_number(1, MAX_LAGS)) or 1

    def check(self, models: Models, designs: Designs) -> None:
        require_linear(models[self.model])
        needs_predictor = ASSUMPTIONS[self.target] == "constant variance"
        if needs_predictor and not any(designs[self.model].location.parts):
            raise InputError(f"{self.target} needs a model with a predictor")

    def truth(self, known: Known) -> Truth:
        """The null holds where the model leaves out nothing that would break the assumption."""
        if known.data is None or known.data.model.family != "gaussian":
            return None, None
        data, spec = known.data, known.models[self.model]
        if data.model.formula.outcome != spec.formula.outcome:
            return None, None
        names = [parameter.name for parameter in known.designs[self.model].parameters]
        omitted = [
            p for p in data.parameters if data.truth[p.name] and not find_name(p.name, names)
        ]
        omitted = [p for p in omitted if p.name not in ("scale.Intercept", "var(residual)")]
        broken = {
            "constant variance": data.model.weights != spec.weights
            or any(p.kind == Kind.SCALE for p in omitted),
            "independence": any(
                p.name.startswith(("rho(residual", "cor(residual", "var(Intercept|"))
                for p in omitted
            ),
            "normality": data.errors.name != "normal",
        }
        if broken[ASSUMPTIONS[self.target]]:
            return None, False
        return None, None if omitted or data.model.weights != spec.weights else True

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fitted = cache.fitted(self.model)
        statistic, df, p = diagnose(fitted, self.target, self.lags)
        return self.outcome([fitted], estimate=statistic, df=df, p=p)
