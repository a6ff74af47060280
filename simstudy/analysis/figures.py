"""One fit as figures, and as an HTML page with its tables."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simstudy.analysis.description import describe
from simstudy.analysis.tables import Tables
from simstudy.analysis.tables.predictions import scales
from simstudy.errors import InputError, unknown
from simstudy.model.expression import names_in
from simstudy.report import fit_plots
from simstudy.report.data_plots import data_figures, means_figure
from simstudy.report.figure import Figure, side_by_side
from simstudy.report.page import figures_page

Figures = dict[str, Figure]
POINTS, GROUPS = 40, 8
SUBJECTS = {"typical": "typical unit", "average": "averaged over units"}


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
    for group, table in fit.effects().groupby(level="group", sort=False):
        units, table = table.index.get_level_values("unit"), table.dropna(axis=1, how="all")
        for effect in (name for name in table if f"se({name})" in table):
            estimate, se = table[[effect, f"se({effect})"]].to_numpy().T
            title = f"{effect} | {group}, with two standard errors"
            figures[title] = fit_plots.predicted_effects(units, estimate, se, effect)
    return figures


def _traces(fit: Tables) -> Figures:
    return {"Trace plots": fit_plots.traces(fit.fitted.names, fit.draws)}


# The kinds of plot in each section of the page. Each raises InputError for a model without it.
SECTIONS: dict[str, dict[str, Callable[..., Figures]]] = {
    "Data": {"data": _data},
    "Predictions": {"predictions": _predictions},
    "Residuals": {"residuals": _residuals, "qq": _quantiles, "influence": _influence},
    "Random effects": {"effects": _effects},
    "Chains": {"trace": _traces},
}
KINDS = {kind: plot for kinds in SECTIONS.values() for kind, plot in kinds.items()}
KINDS["means"] = _means
WITHOUT_ESTIMATES = ("data", "means", "trace")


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


def prediction_figure(fit: Tables, over: str | None, by: str | None, scale: str | None) -> Figure:
    """By default over the predictor with the most values, by the one with the fewest."""
    values = fit.predictor_values()
    if not values:
        raise InputError("the model has no predictor to plot its predictions over")
    if over is None:
        *others, over = sorted(values, key=lambda name: (name != by, len(values[name])))
        by = by or next((name for name in others if len(values[name]) <= GROUPS), None)
    for name in [over, by] if by else [over]:
        if name not in values:
            raise unknown("predictor", name, values)
    if by == over:
        raise InputError("`over` and `by` must be two different predictors")
    at = {over: _at_most(fit, over, values[over], POINTS, np.linspace(0, 1, POINTS))}
    at |= {by: _at_most(fit, by, values[by], GROUPS, np.array([0.25, 0.5, 0.75]))} if by else {}
    if fit.spec.family != "gaussian":
        table, title = fit.predict(at=at, scale=scale), scale or next(iter(scales(fit.spec.family)))
    elif scale in (None, "mean"):
        table, title = fit.means(at=at), "mean"
    else:
        raise unknown("scale", scale, ["mean"])
    # By position: a predictor may itself be called `subject` or `category`.
    keys = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    panels = [key.map(SUBJECTS) for key in keys[len(at) :][:1] if key.nunique() > 1]
    panels += [key.map("outcome {}".format) for key in keys[len(at) + 1 :]]
    columns = {
        "x": keys[0],
        "group": [_text(value) for value in keys[1]] if by else [""] * len(table),
        "panel": [", ".join(key[row] for key in panels) for row in range(len(table))],
    } | {name: table[name] for name in ("estimate", "lower", "upper")}
    across = keys[-1].nunique() if len(keys) > len(at) else 1
    return fit_plots.predictions(columns, over, by, title, across)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.6g}"


def _at_most(fit: Tables, name: str, values: list[Any], most: int, shares: Any) -> list[Any]:
    """All the values if they are few or are levels; otherwise, points across their range."""
    factors = (v for v in fit.spec.formula.fixed.variables if v.calls("factor"))
    is_factor = isinstance(values[0], str) or any(name in names_in(v.expression) for v in factors)
    if len(values) <= most or is_factor:
        return values
    return (values[0] + (values[-1] - values[0]) * shares).tolist()
