"""Checks of a linear model's assumptions: tests of its residuals, and each row's influence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.anova.entries import Mauchly
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth
from simstudy.infer.whitening import unit_basis, whitened
from simstudy.model.keys import one_of, read, whole_number
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_of_row, block_sums
from simstudy.numeric.linalg import lower_inverses

# Each is a function of `residual_tests`, and examines one assumption.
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
    from simstudy.infer.tests import residual_tests

    design, bounds = fitted.design, fitted.design.bounds
    columns, residuals = whitened(fitted.spec, design, fitted.fits)
    sizes = np.where(fitted.fits.ending <= Ending.BOUNDARY, np.diff(bounds), 0)
    found = np.full((3, len(design)), np.nan)
    for size in np.unique(sizes[sizes >= max(FEWEST_ROWS, lags + 1)]).tolist():
        sets = np.flatnonzero(sizes == size)
        rows = bounds[sets, None] + np.arange(size)
        plain = design.location.values.take(rows, axis=1)
        sample = residual_tests.Sample(residuals[rows], plain, columns.take(rows, axis=1), lags)
        found[:, sets] = np.broadcast_arrays(*getattr(residual_tests, name)(sample))
    return found


def influence(fitted: Fitted) -> dict[str, Floats]:
    """For each row of the design."""
    bounds, size = fitted.design.bounds, fitted.n_location
    columns, residuals = whitened(fitted.spec, fitted.design, fitted.fits)
    sets = block_of_row(bounds)
    leverage, df = (unit_basis(columns, bounds) ** 2).sum(axis=0), np.diff(bounds)[sets] - size
    left = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    internal = residuals / np.sqrt(block_sums(residuals**2, bounds)[sets] / df * left)
    external = internal * np.sqrt((df - 1) / (df - internal**2))
    return {
        "leverage": leverage,
        "studentized_internal": internal,
        "studentized_external": external,
        "cooks_d": internal**2 * leverage / (size * left),
        "dffits": external * np.sqrt(leverage / left),
    }


def variance_inflation(fitted: Fitted) -> dict[str, Floats]:
    """For each location column but the intercept: 1 / (1 - R-squared) on the other columns."""
    design = fitted.design
    kept = [j for j, parts in enumerate(design.location.parts) if parts]
    # Without an intercept in the model, the columns are not centred.
    factor = orthonormal(np.array(design.location.values), design.bounds).factor
    factor = factor[:, kept][:, :, kept]
    inflation = (factor**2).sum(axis=2) * (lower_inverses(factor) ** 2).sum(axis=1)
    return {design.location.names[j]: values for j, values in zip(kept, inflation.T, strict=True)}


@dataclass(frozen=True)
class Diagnostic(TestSpec):
    """The estimate is the statistic."""

    diagnostic: str
    lags: int

    OPTIONS = ("model", "lags", "term")

    @classmethod
    def parse(cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models) -> Any:
        which = read(keys, "diagnostic", one_of("diagnostic", [*ASSUMPTIONS, "mauchly"])) or ""
        for key, owner in (("lags", "autocorrelation"), ("term", "mauchly")):
            if key in keys and which != owner:
                raise InputError(f"'{key}' goes only with `diagnostic: {owner}`")
        if which == "mauchly":
            return Mauchly(name, chosen, str(keys.get("term", "")))
        with located("diagnostic"):
            require_linear(models[chosen[0]])
        return cls(name, chosen, which, read(keys, "lags", whole_number(1, MAX_LAGS)) or 1)

    def check(self, models: Models, designs: Designs) -> None:
        needs_predictor = ASSUMPTIONS[self.diagnostic] == "constant variance"
        if needs_predictor and not any(designs[self.model].location.parts):
            raise InputError(f"{self.diagnostic} needs a model with a predictor")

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
        if broken[ASSUMPTIONS[self.diagnostic]]:
            return None, False
        return None, None if omitted or data.model.weights != spec.weights else True

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        fitted = fitter.fitted(self.model)
        statistic, df, p = diagnose(fitted, self.diagnostic, self.lags)
        fault = "too few rows for the diagnostic"
        return self.outcome([fitted.fits.ending], fault, estimate=statistic, df=df, p=p)
