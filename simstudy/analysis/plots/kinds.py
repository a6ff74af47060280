"""Which plots a fit has, one by one or on a page with its tables."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simstudy.analysis.description import Description
from simstudy.analysis.plots import checks
from simstudy.analysis.plots.data import DataPlots
from simstudy.analysis.plots.predictions import predictions
from simstudy.analysis.tables import Tables
from simstudy.errors import InputError, unknown
from simstudy.report.figure import THEME, Figure
from simstudy.report.page import render

Figures = dict[str, Figure]


def _data(fit: Tables) -> Figures:
    return dict(DataPlots(fit.spec, fit.batch, fit.design).figures()) if fit.n_obs else {}


def _means(fit: Tables, over: str | None = None, by: str | None = None) -> Figures:
    return {"Means": DataPlots(fit.spec, fit.batch, fit.design).means(over, by)}


# Each kind's section of the page, and its function, which raises InputError for a model without it.
KINDS: dict[str, tuple[str, Callable[..., Figures]]] = {
    "data": ("Data", _data),
    "means": ("", _means),
    "predictions": ("Predictions", predictions),
    "residuals": ("Residuals", checks.residuals),
    "qq": ("Residuals", checks.quantiles),
    "influence": ("Residuals", checks.influence),
    "effects": ("Random effects", checks.effects),
    "trace": ("Chains", checks.traces),
}
WITHOUT_ESTIMATES = ("data", "means", "trace")


@np.errstate(all="ignore")
def _figures(fit: Tables, kind: str, **options: Any) -> Figures:
    if not (fit.usable or kind in WITHOUT_ESTIMATES):
        raise InputError(f"the fit has no {kind} to plot: {fit.reason}")
    if not (figures := KINDS[kind][1](fit, **options)):
        raise InputError(f"the fit has no {kind} to plot")
    return figures


def figure(fit: Tables, kind: str = "data", **options: Any) -> Figure:
    """The first of a kind; the random effects stand side by side."""
    if kind not in KINDS:
        raise unknown("plot", kind, KINDS)
    valid = list(inspect.signature(KINDS[kind][1]).parameters)[1:]
    for name in options.keys() - set(valid):
        raise unknown(f"option of the {kind} plot", name, valid)
    figures = list(_figures(fit, kind, **options).values())
    parts = [{key: each.spec[key] for key in each.spec if key not in THEME} for each in figures]
    return Figure.of({"concat": parts}, columns=2) if kind == "effects" else figures[0]


def page(fit: Tables, further: Mapping[str, Any] | None = None) -> str:
    """With every figure that the model has, and any further tables under their headings."""
    sections: dict[str, Figures] = {}
    for kind, (heading, _) in KINDS.items():
        with suppress(InputError):
            sections.setdefault(heading, {}).update(_figures(fit, kind) if heading else {})
    specs = [each.spec for figures in sections.values() for each in figures.values()]
    return render("figures.html", specs, fit=fit, said=Description(fit, further), sections=sections)
