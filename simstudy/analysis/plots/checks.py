"""Plots of a fit's residuals, its predicted effects and its chains. Each gives figures by title."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from simstudy.analysis.plots.parts import across, panels
from simstudy.analysis.tables import Tables
from simstudy.report.figure import FREE, GUIDE, RED, Figure, Spec, evenly, layer, number

MOST_POINTS, EXTREMES, MOST_UNITS, MOST_DRAWS, MOST_TRACES = 2500, 50, 400, 300, 24
DOT = {"type": "circle", "size": 22, "fillOpacity": 0.55}
DOTS, ZERO = layer(DOT, tooltip="row"), layer(GUIDE, {"y": [0]}, x=None)


def residuals(fit: Tables) -> dict[str, Figure]:
    """With the mean residual in each tenth of the fitted values."""
    table, y = _residuals(fit)
    tenths = np.array_split(table.sort_values("x").to_numpy(), np.clip(len(table) // 8, 1, 10))
    means = pd.DataFrame([tenth.mean(axis=0) for tenth in tenths], columns=table.columns)
    trend = layer({"type": "line", "color": RED, "strokeWidth": 1.5}, means)
    x = number("x", title="Fitted value", scale=FREE)
    return {"Residuals against fitted values": _figure(_sample(table), [DOTS, ZERO, trend], x, y)}


def quantiles(fit: Tables) -> dict[str, Figure]:
    """The line passes through the quartiles."""
    table, y = _residuals(fit)
    table["x"] = ndtri((table["y"].rank(method="first") - 3 / 8) / (table["y"].count() + 1 / 4))
    low, high = table["y"].quantile([0.25, 0.75])
    table["line"] = (low + high) / 2 + (high - low) / (2 * ndtri(0.75)) * table["x"]
    line = layer(GUIDE | {"type": "line", "strokeWidth": 1}, y="line")
    x = number("x", title="Normal quantile")
    return {"Normal Q-Q plot of the residuals": _figure(_sample(table), [line, DOTS], x, y)}


def influence(fit: Tables) -> dict[str, Figure]:
    """The three rows with the largest Cook's distance are named."""
    columns = {"leverage": "x", "studentized_external": "y", "cooks_d": "cooks_d"}
    table = fit.influence().filter(columns).rename(columns=columns)
    size = {"title": "Cook's distance", "scale": {"range": [12, 260]}, "legend": {"tickCount": 3}}
    dots = layer(DOT, size=number("cooks_d", **size), tooltip="row")
    worst = _named(table.nlargest(3, "cooks_d"))
    names = layer({"type": "text", "dx": 10, "align": "left"}, worst, text="row")
    x, y = number("x", title="Leverage"), number("y", title="Studentized residual")
    return {"Influence": _figure(_sample(table, "cooks_d", "x"), [dots, ZERO, names], x, y)}


def effects(fit: Tables) -> dict[str, Figure]:
    """In rising order, each with two standard errors."""
    bars = layer({"type": "rule", "strokeOpacity": 0.4}, y="low", y2="high")
    marks, figures = [bars, layer({"type": "circle", "size": 14}, tooltip="row"), ZERO], {}
    for group, table in fit.effects().groupby(level="group", sort=False):
        table = table.droplevel("group").dropna(axis=1, how="all")
        for name in (name for name in table if f"se({name})" in table):
            y, reach = table[name], 2 * table[f"se({name})"]
            ranked = y.to_frame("y").assign(x=y.rank(method="first"), low=y - reach, high=y + reach)
            shown = ranked.sort_values("x").iloc[evenly(len(y), MOST_UNITS)]
            figure = _figure(shown, marks, across("Rank", shown["x"]), number("y", title=name))
            figures[f"{name} | {group}, with two standard errors"] = figure
    return figures


def traces(fit: Tables) -> dict[str, Figure]:
    """Long chains are thinned."""
    names, kept = fit.fitted.names[:MOST_TRACES], evenly(fit.draws.shape[1], MOST_DRAWS)
    axes = {"chain": range(1, len(fit.draws) + 1), "x": kept + 1, "panel": names}
    table = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame()
    table["y"] = fit.draws[:, kept, :MOST_TRACES].ravel()
    line = layer(
        {"type": "line", "strokeWidth": 0.6, "strokeOpacity": 0.7},
        x=across("Draw", table["x"]),
        y=number("y", title=None, scale=FREE, axis={"tickCount": 4}),
        color="chain",
    )
    spec = panels(table, line | {"width": 260, "height": 110}, names)
    return {"Trace plots": Figure.of(spec, resolve={"scale": {"y": "independent"}})}


def _residuals(fit: Tables) -> tuple[pd.DataFrame, Spec]:
    """As `y`, over the fitted values as `x`, and their axis."""
    title = "Residual" if fit.spec.family == "gaussian" else "Pearson residual"
    table = fit.residuals()[["fitted", "residual"]].set_axis(["x", "y"], axis=1)
    return table, number("y", title=title)


def _sample(table: pd.DataFrame, by: str = "y", *also: str) -> pd.DataFrame:
    """Evenly through one column, but never without the most extreme rows in it or the others."""
    orders = [np.argsort(table[name].to_numpy())[: table[name].count()] for name in (by, *also)]
    spread = orders[0][evenly(len(orders[0]), MOST_POINTS)]
    ends = [end for order in orders for end in (order[:EXTREMES], order[-EXTREMES:])]
    return table.iloc[np.unique(np.concatenate([spread, *ends]))]


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(row=[*map(str, table.index.tolist())])


def _figure(table: pd.DataFrame, marks: list[Spec], x: Spec, y: Spec) -> Figure:
    return Figure.of(layer(marks, _named(table), x=x, y=y))
