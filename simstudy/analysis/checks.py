"""What one fit says of its data: dropped rows, residuals, diagnostics and influence."""

import numpy as np
import pandas as pd

from simstudy.analysis.generalized import pearson_columns
from simstudy.analysis.tables import frame
from simstudy.errors import located
from simstudy.fit.basis import orthonormal
from simstudy.fit.result import Ending
from simstudy.infer.fitted import Fitted
from simstudy.infer.tests import diagnostics
from simstudy.infer.whitening import linear_predictor, whitened
from simstudy.model.data import Batch, is_missing
from simstudy.model.design import Design
from simstudy.model.keys import whole_number
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

# White's test regresses on all products of two columns; it is left out past this many numbers.
MAX_WHITE = 100_000_000


def dropped_rows(spec: ModelSpec, batch: Batch, design: Design) -> dict[str, int]:
    """How many rows each cause removed. A row counts once, under the first that applies."""
    left = np.ones(batch.n_rows, np.bool_)
    left[design.kept] = False
    causes = {f"missing {name}": is_missing(batch.columns[name]) for name in spec.columns}
    if spec.weights:
        causes["a weight of 0"] = np.asarray(batch.columns[spec.weights] == 0)
    no_trials = "no trials, or " if design.trials is not None else ""
    lagged = any("lag(" in str(formula) for formula in spec.formulas.values())
    causes[f"{no_trials}no earlier value for lag()" if lagged else "no trials"] = left.copy()
    counts = {}
    for cause, rows in causes.items():
        counts[cause] = int((left & rows).sum())
        left &= ~rows
    return {cause: count for cause, count in counts.items() if count}


def repeated_columns(design: Design) -> str:
    """The names of the columns that make a design rank deficient, to end a sentence."""
    names = []
    for key in ("location", "scale", "between", "scale_between"):
        if matrix := getattr(design, key):
            ones = np.ones((int("between" in key), design.bounds[-1]))
            factor = orthonormal(np.vstack([ones, matrix.values]), design.bounds).factor[0]
            prefix = "" if key == "location" else f"{key}."
            places = np.flatnonzero(np.diagonal(factor)[len(ones) :] == 0)
            names += [prefix + matrix.names[place] for place in places]
    return f" ({', '.join(names[:10])})" if names else ""


def _by_row(design: Design, index: pd.Index, columns: dict[str, Floats]) -> pd.DataFrame:
    """From the design's order to that of the data, under the data's own index."""
    if design.rows is None:
        return pd.DataFrame(columns, index)
    return pd.DataFrame(columns, index[design.rows]).iloc[np.argsort(design.rows)]


def residual_table(fitted: Fitted, index: pd.Index) -> pd.DataFrame:
    design, fits = fitted.design, fitted.fits
    if fitted.spec.family != "gaussian":
        return _by_row(design, index, pearson_columns(fitted))
    fixed = linear_predictor(design, fits)
    whole = fixed.copy()
    if design.random and fits.predict_effects and fits.ending[0] <= Ending.BOUNDARY:
        effects = {
            (group, name): values
            for group, names, estimate, _ in fits.predict_effects()
            for name, values in zip(names, estimate.T, strict=True)
        }
        for term in design.random:
            for name, column in zip(term.effects.names, term.effects.values, strict=True):
                whole += column * effects[term.group.name, name][term.group.codes]
    columns = {"observed": design.outcome, "fixed": fixed, "fitted": whole}
    return _by_row(design, index, columns | {"residual": design.outcome - whole})


def diagnostic_table(fitted: Fitted, lags: int) -> pd.DataFrame:
    diagnostics.require_linear(fitted.spec)
    names = list(diagnostics.ASSUMPTIONS)
    if fitted.n_location**2 * fitted.design.bounds[-1] / 2 > MAX_WHITE:
        names.remove("white")
    found = np.hstack([diagnostics.diagnose(fitted, name, _lags(lags)) for name in names])
    table = frame(names, dict(zip(["statistic", "df", "p"], found, strict=True)), "test")
    return table.assign(assumption=pd.Series(diagnostics.ASSUMPTIONS))


def influence_table(fitted: Fitted, index: pd.Index) -> pd.DataFrame:
    diagnostics.require_linear(fitted.spec)
    return _by_row(fitted.design, index, diagnostics.influence(fitted))


def inflation_table(fitted: Fitted) -> pd.Series:
    found = diagnostics.variance_inflation(fitted)
    return frame(found, {"vif": [values[0] for values in found.values()]})["vif"]


def autocorrelation_table(fitted: Fitted, lags: int) -> pd.Series:
    from simstudy.infer.tests.residual_tests import autocorrelations

    diagnostics.require_linear(fitted.spec)
    residuals = whitened(fitted.spec, fitted.design, fitted.fits)[1]
    found = autocorrelations(residuals[None], _lags(lags))[0, : len(residuals) - 1]
    return frame(range(1, len(found) + 1), {"autocorrelation": found}, "lag")["autocorrelation"]


def _lags(lags: int) -> int:
    with located("lags"):
        return whole_number(1, diagnostics.MAX_LAGS)(lags)
