"""Tests of a linear model's assumptions, on its whitened residuals."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial.polynomial import polyval

from simstudy.errors import InputError
from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.requirements import require_linear
from simstudy.infer.tests.nesting import structure_holds
from simstudy.infer.tests.spec import Keys, Known, TestSpec, Truth
from simstudy.infer.whitening import unit_basis, whitened
from simstudy.model.design import Design
from simstudy.model.keys import one_of, read, whole_number
from simstudy.model.parameters import Kind
from simstudy.model.spelling import find_name
from simstudy.numeric.arrays import Floats, Ints

FEWEST_ROWS, MAX_LAGS = 5, 1000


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
        sample = Sample(residuals[rows], plain, columns.take(rows, axis=1), lags)
        found[:, sets] = np.broadcast_arrays(*STATISTICS[name](sample))
    return found


def diagnostic_of(keys: Keys) -> str:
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

    def read(self, keys: Keys) -> None:
        self.target = diagnostic_of(keys)
        self.lags = read(keys, "lags", whole_number(1, MAX_LAGS)) or 1

    def check(self, designs: list[Design]) -> None:
        require_linear(self.specs[0])
        needs_predictor = ASSUMPTIONS[self.target] == "constant variance"
        if needs_predictor and not any(designs[0].location.parts):
            raise InputError(f"{self.target} needs a model with a predictor")

    def truth(self, known: Known) -> Truth:
        """The null holds where the model leaves out nothing that would break the assumption."""
        spec = self.specs[0]
        if (data := known.gaussian_data(spec)) is None:
            return None, None
        held = [*(p.name for p in known.designs[0].parameters), "scale.Intercept", "var(residual)"]
        omitted = [p for p in data.parameters if data.truth[p.name] and not find_name(p.name, held)]
        reweighted = data.model.weights != spec.weights
        correlated = ("rho(residual", "cor(residual", "var(Intercept|")
        broken = {
            "constant variance": reweighted or any(p.kind == Kind.SCALE for p in omitted),
            "independence": any(p.name.startswith(correlated) for p in omitted),
            "normality": data.errors.name != "normal",
        }
        assumption = ASSUMPTIONS[self.target]
        if broken[assumption]:
            return None, False
        # Whitened residuals hold the random effects too, and two structures may share a `rho`.
        shaped = assumption == "normality" and data.effects
        holds = structure_holds(spec.residual_structure, data.model.residual_structure)
        misfit = data.truth.get("rho(residual)") and not holds
        return None, None if omitted or reweighted or shaped or misfit else True

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fitted = cache.fitted(self.model)
        statistic, df, p = diagnose(fitted, self.target, self.lags)
        return self.outcome([fitted], estimate=statistic, df=df, p=p)


class Sample(NamedTuple):
    """Regressions of one size: residuals (sets, n), and columns (p, sets, n)."""

    residuals: Floats
    # As the model has them, and whitened as the residuals are.
    predictors: Floats
    whitened: Floats
    lags: int

    @property
    def bounds(self) -> Ints:
        return np.arange(len(self.residuals) + 1) * self.residuals.shape[1]


# The statistic, its df where it has any, and p.
Found = tuple[Floats, Floats | float, Floats]


def _squares_test(sample: Sample, variance: Floats) -> Found:
    """How much of the squared residuals the predictors explain, in units of their variance."""
    squares = sample.residuals[None] ** 2
    stacked = np.concatenate([np.ones_like(squares), sample.predictors, squares])
    factor = orthonormal(stacked.reshape(len(stacked), -1), sample.bounds).factor
    rank, n = (np.linalg.diagonal(factor)[:, 1:-1] > 0).sum(axis=1), squares.shape[2]
    df = np.where((rank > 0) & (rank < n - 1), rank, np.nan)
    statistic = n * (factor[:, -1, 1:-1] ** 2).sum(axis=1) / variance
    return statistic, df, scipy.special.chdtrc(df, statistic)


def breusch_pagan(sample: Sample) -> Found:
    return _squares_test(sample, 2 * (sample.residuals**2).mean(axis=1) ** 2)


def breusch_pagan_koenker(sample: Sample) -> Found:
    return _squares_test(sample, (sample.residuals**2).var(axis=1))


def white(sample: Sample) -> Found:
    columns = sample.predictors - sample.predictors[:, :, :1]
    products = [(a * b)[None] for a, b in combinations_with_replacement(columns, 2)]
    return breusch_pagan_koenker(sample._replace(predictors=np.concatenate([columns, *products])))


def durbin_watson(sample: Sample) -> Found:
    """Two-sided, by the beta on (0, 4) that has the statistic's exact mean and variance."""
    size, sets, n = sample.whitened.shape
    statistic = (np.diff(sample.residuals) ** 2).sum(axis=1) / (sample.residuals**2).sum(axis=1)
    basis = unit_basis(sample.whitened.reshape(size, sets * n), sample.bounds)
    steps = np.ascontiguousarray(np.diff(basis.reshape(size, sets, n)).swapaxes(0, 1))
    bends, inner = np.diff(steps, prepend=0, append=0), steps @ steps.mT
    first = 2 * (n - 1) - _squared(steps)
    second = 2 * (3 * n - 4) - 2 * _squared(bends) + _squared(inner)
    mean = first / (n - size)
    variance = 2 * (second - first * mean) / ((n - size) * (n - size + 2))
    weight = mean * (4 - mean) / variance - 1
    shapes = weight * mean / 4, weight * (1 - mean / 4)
    below, above = scipy.special.betainc, scipy.special.betaincc
    p = 2 * np.minimum(below(*shapes, statistic / 4), above(*shapes, statistic / 4))
    return statistic, np.nan, p


def _squared(matrices: Floats) -> Floats:
    return (matrices**2).reshape(len(matrices), -1).sum(axis=1)


def runs(sample: Sample) -> Found:
    positive, n = sample.residuals > 0, sample.residuals.shape[1]
    pairs = 2.0 * positive.sum(axis=1) * (~positive).sum(axis=1)
    changes = np.diff(positive).sum(axis=1)
    z = (changes - pairs / n) / np.sqrt(pairs * (pairs - n) / (n**2 * (n - 1)))
    return z, np.nan, 2 * scipy.special.ndtr(-np.abs(z))


def autocorrelations(residuals: Floats, lags: int) -> Floats:
    """At lags 1, 2, ...: (sets, lags)."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    sums = [(centred[:, lag:] * centred[:, :-lag]).sum(axis=1) for lag in range(1, lags + 1)]
    return np.stack(sums, axis=1) / (centred**2).sum(axis=1, keepdims=True)


def autocorrelation(sample: Sample) -> Found:
    """Ljung and Box's test of the first `lags`."""
    n, lags = sample.residuals.shape[1], sample.lags
    pairs = np.maximum(n - np.arange(1, lags + 1), 0)
    statistic = n * (n + 2) * (autocorrelations(sample.residuals, lags) ** 2 / pairs).sum(axis=1)
    return statistic, lags, scipy.special.chdtrc(lags, statistic)


def shapiro_wilk(sample: Sample) -> Found:
    """Royston's approximations. scipy has them too, but runs Python for each data set."""
    ordered, n = np.sort(sample.residuals), sample.residuals.shape[1]
    scores = scipy.special.ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))
    weights, ends = scores / np.linalg.norm(scores), 1 + (n > 5)
    weights[-1] += polyval(n**-0.5, [0, 0.221157, -0.147981, -2.07119, 4.434685, -2.706056])
    weights[-2] += polyval(n**-0.5, [0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633])
    weights[:ends], middle = -weights[: -ends - 1 : -1], scores[ends:-ends]
    weights[ends:-ends] = middle * np.sqrt((1 - 2 * sum(weights[:ends] ** 2)) / sum(middle**2))
    w = (ordered * weights).sum(axis=1) ** 2 / (n * ordered.var(axis=1))
    if n < 12:
        normal = -np.log(np.maximum(0.459 * n - 2.273 - np.log1p(-w), 0))
        mean = polyval(n, [0.544, -0.39978, 0.025054, -6.714e-4])
        log_sd = polyval(n, [1.3822, -0.77857, 0.062767, -0.0020322])
    else:
        normal = np.log1p(-w)
        mean = polyval(np.log(n), [-1.5861, -0.31082, -0.083751, 0.0038915])
        log_sd = polyval(np.log(n), [-0.4803, -0.082676, 0.0030302])
    return w, np.nan, scipy.special.ndtr((mean - normal) / np.exp(log_sd))


def kolmogorov_smirnov(sample: Sample) -> Found:
    """With Lilliefors' p, as the normal's mean and variance are estimated."""
    # The public `lilliefors` takes one data set a call; these are its two parts.
    from statsmodels.stats._lilliefors import get_lilliefors_table, pval_lf

    ordered, n = np.sort(sample.residuals), sample.residuals.shape[1]
    ordered -= ordered.mean(axis=1, keepdims=True)
    below = scipy.special.ndtr(ordered / ordered.std(axis=1, ddof=1, keepdims=True))
    statistic = np.abs(below - (np.arange(n) + 0.5) / n).max(axis=1) + 0.5 / n
    # `pval_lf` writes into its argument.
    tail, table = pval_lf(statistic.copy(), n), get_lilliefors_table("norm")
    return statistic, np.nan, np.where(tail > 0.1, table.prob(statistic, n), tail)


# The table of diagnostics. Users call each by the name of its function.
_BY_ASSUMPTION = {
    "constant variance": (breusch_pagan, breusch_pagan_koenker, white),
    "independence": (durbin_watson, runs, autocorrelation),
    "normality": (shapiro_wilk, kolmogorov_smirnov),
}
STATISTICS = {test.__name__: test for tests in _BY_ASSUMPTION.values() for test in tests}
ASSUMPTIONS = {test.__name__: name for name, tests in _BY_ASSUMPTION.items() for test in tests}
