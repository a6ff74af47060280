"""One fit as figures, and as an HTML page with its tables."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simstudy.analysis.description import describe
from simstudy.analysis.prediction_plot import prediction_figure
from simstudy.analysis.tables import Tables
from simstudy.analysis.tables.predictions import scales
from simstudy.errors import InputError, unknown
from simstudy.report import fit_plots
from simstudy.report.data_plots import data_figures, means_figure
from simstudy.report.figure import Figure, side_by_side
from simstudy.report.page import figures_page

Figures = dict[str, Figure]


def _data(fit: Tables) -> Figures:
    return data_figures(fit.spec, fit.batch, fit.design) if fit.n_obs else {}


def _means(fit: Tables, over: str | None = None, by: str | None = None) -> Figures:
    return {"Means": means_figure(fit.spec, fit.batch, fit.design, over, by)}


def _predictions(
    fit: Tables, over: str | None = None, by: str | None = None, scale: str | None = None
) -> Figures:
    is_plain = scale is not None or fit.spec.family == "gaussian"
    return {
        f"Predicted {name or 'mean'}, with intervals": prediction_figure(fit, over, by, name)
        for name in ([scale] if is_plain else scales(fit.spec.family))
    }


def _residuals(fit: Tables) -> Figures:
    table = fit.residuals()
    fitted, residuals = table[["fitted", "residual"]].to_numpy().T
    figure = fit_plots.residuals_against_fitted(table.index, fitted, residuals, _residual(fit))
    return {"Residuals against fitted values": figure}


def _quantiles(fit: Tables) -> Figures:
    table = fit.residuals()
    figure = fit_plots.normal_quantiles(table.index, table["residual"].to_numpy(), _residual(fit))
    return {"Normal Q-Q plot of the residuals": figure}


def _residual(fit: Tables) -> str:
    return "Residual" if fit.spec.family == "gaussian" else "Pearson residual"


def _influence(fit: Tables) -> Figures:
    table = fit.influence()
    measures = table[["leverage", "studentized_external", "cooks_d"]].to_numpy().T
    return {"Influence": fit_plots.influence(table.index, *measures)}


def _effects(fit: Tables) -> Figures:
    figures = {}
    for group, table in fit.effects().groupby("group", sort=False):
        units, table = table.index.get_level_values("unit"), table.dropna(axis=1, how="all")
        for effect in (name for name in table if f"se({name})" in table):
            estimate, se = table[[effect, f"se({effect})"]].to_numpy().T
            title = f"{effect} | {group}, with two standard errors"
            figures[title] = fit_plots.predicted_effects(units, estimate, se, effect)
    return figures


def _traces(fit: Tables) -> Figures:
    return {"Trace plots": fit_plots.traces(fit.fitted.names, fit.draws)}


# Each raises InputError for a model that does not have it.
KINDS: dict[str, Callable[..., Figures]] = {
    "data": _data,
    "means": _means,
    "predictions": _predictions,
    "residuals": _residuals,
    "qq": _quantiles,
    "influence": _influence,
    "effects": _effects,
    "trace": _traces,
}
WITHOUT_ESTIMATES = ("data", "means", "trace")
SECTIONS = {
    "Data": ["data"],
    "Predictions": ["predictions"],
    "Residuals": ["residuals", "qq", "influence"],
    "Random effects": ["effects"],
    "Chains": ["trace"],
}


def _figures(fit: Tables, kind: str, **options: Any) -> Figures:
    if not (fit.usable or kind in WITHOUT_ESTIMATES):
        raise InputError(f"the fit has no {kind} to plot: {fit.reason}")
    with np.errstate(all="ignore"):
        return KINDS[kind](fit, **options)


def figure(fit: Tables, kind: str = "data", **options: Any) -> Figure:
    """One kind of plot; the random effects stand side by side."""
    if kind not in KINDS:
        raise unknown("plot", kind, KINDS)
    valid = list(inspect.signature(KINDS[kind]).parameters)[1:]
    for name in options.keys() - set(valid):
        raise unknown(f"option of the {kind} plot", name, valid)
    figures = list(_figures(fit, kind, **options).values())
    if not figures:
        raise InputError(f"the fit has no {kind} to plot")
    return side_by_side(figures) if kind == "effects" else figures[0]


def page(fit: Tables, further: Mapping[str, Any] | None = None) -> str:
    """With every figure that the model has, and any further tables under their headings."""
    sections: dict[str, Figures] = {heading: {} for heading in SECTIONS}
    for heading, kinds in SECTIONS.items():
        for kind in kinds:
            with suppress(InputError):
                sections[heading] |= _figures(fit, kind)
    description = describe(fit, further)
    (_, formula), *facts = description.facts.items()
    return figures_page(
        formula,
        sections,
        lines=[f"{name}: {fact}" for name, fact in facts] + description.notes,
        cautions=[] if fit.usable else [f"This fit is not usable: {fit.reason}."],
        tables=description.parameters | description.further,
    )
