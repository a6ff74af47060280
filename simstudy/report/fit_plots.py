"""Plots of one fit: its residuals, its predicted effects, its predictions and its chains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from simstudy.numeric.arrays import Floats, Ints
from simstudy.report.figure import GUIDE, RED, SIZE, Figure, Spec, evenly, layer, number, records

MOST_POINTS, EXTREMES, MOST_DRAWS, MOST_TRACES = 2500, 50, 300, 24
DOTS = {"type": "circle", "size": 22, "opacity": 0.55}
TREND = {"type": "line", "color": RED, "strokeWidth": 1.5}
FREE, LOG = {"zero": False}, {"type": "log"}
ROW = {"field": "row"}


def _sample(values: Floats) -> Ints:
    """Evenly through the rows, but never without the most extreme ones."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    spread = order[evenly(len(order), MOST_POINTS)]
    return np.unique(np.concatenate([spread, order[:EXTREMES], order[-EXTREMES:]]))


def _rows(index: pd.Index, at: Ints, **columns: NDArray) -> Spec:
    """The data of these rows, each with its name."""
    return records({"row": [*map(str, index[at])]} | {n: each[at] for n, each in columns.items()})


def _figure(data: Spec, *layers: Spec) -> Figure:
    return Figure.of(data=data, layer=list(layers), **SIZE)


def _zero_line(title: str) -> Spec:
    return layer(GUIDE, y=number("zero", title=title)) | {"data": {"values": [{"zero": 0}]}}


def residuals_against_fitted(rows: pd.Index, fitted: Floats, values: Floats, kind: str) -> Figure:
    """With the mean residual in each tenth of the fitted values."""
    order = np.argsort(fitted)
    tenths = np.array_split(order, min(10, max(len(order) // 8, 1)))
    trend = {"x": [fitted[t].mean() for t in tenths], "y": [values[t].mean() for t in tenths]}
    place = {"x": number("x", title="Fitted value", scale=FREE), "y": number("y", title=kind)}
    return _figure(
        _rows(rows, _sample(values), x=fitted, y=values),
        layer(DOTS, **place, tooltip=ROW),
        _zero_line(kind),
        layer(TREND, **place) | {"data": records(trend)},
    )


def normal_quantiles(rows: pd.Index, values: Floats, kind: str) -> Figure:
    """The line passes through the quartiles."""
    count = np.count_nonzero(~np.isnan(values))
    expected = ndtri((np.argsort(np.argsort(values)) + 1 - 3 / 8) / (count + 1 / 4))
    low, high = np.nanquantile(values, [0.25, 0.75]) if count else (np.nan, np.nan)
    line = (low + high) / 2 + (high - low) / (2 * ndtri(0.75)) * expected
    x = number("x", title="Normal quantile")
    return _figure(
        _rows(rows, _sample(values), x=expected, y=values, line=line),
        layer(GUIDE | {"type": "line", "strokeWidth": 1}, x=x, y=number("line", title=kind)),
        layer(DOTS, x=x, y=number("y", title=kind), tooltip=ROW),
    )


def influence(rows: pd.Index, leverage: Floats, studentized: Floats, distance: Floats) -> Figure:
    """The three rows with the largest Cook's distance are named."""
    worst = np.argsort(-np.nan_to_num(distance))[:3]
    at = np.union1d(np.union1d(_sample(distance), worst), np.argsort(leverage)[-EXTREMES:])
    columns = {"x": leverage, "y": studentized, "distance": distance}
    title = "Studentized residual"
    place = {"x": number("x", title="Leverage"), "y": number("y", title=title)}
    size = {"title": "Cook's distance", "scale": {"range": [12, 260]}, "legend": {"tickCount": 3}}
    names = layer({"type": "text", "dx": 10, "align": "left"}, **place, text=ROW)
    return _figure(
        _rows(rows, at, **columns),
        layer(DOTS, **place, size=number("distance", **size), tooltip=ROW),
        _zero_line(title),
        names | {"data": _rows(rows, worst, **columns)},
    )


def predicted_effects(units: pd.Index, estimate: Floats, se: Floats, title: str) -> Figure:
    """In rising order, each with two standard errors."""
    order, ends = np.argsort(estimate), {"low": estimate - 2 * se, "high": estimate + 2 * se}
    scale = FREE | {"nice": False, "padding": 8}
    x, y = number("rank", title="Rank", axis={"grid": False}, scale=scale), number("y", title=title)
    return _figure(
        _rows(units, order[evenly(len(order), 400)], rank=order.argsort() + 1, y=estimate, **ends),
        layer({"type": "rule", "opacity": 0.4}, x=x, y=y | {"field": "low"}, y2={"field": "high"}),
        layer(DOTS | {"opacity": 1, "size": 14}, x=x, y=y, tooltip=ROW),
        _zero_line(title),
    )


def predictions(
    columns: dict[str, ArrayLike], over: str, by: str | None, scale: str, across: int
) -> Figure:
    """The columns are `x`, `group`, `panel`, `estimate`, `lower` and `upper`."""
    is_numeric = np.asarray(columns["x"]).dtype.kind in "fi"
    groups, panels = (pd.unique(np.asarray(columns[name])).tolist() for name in ("group", "panel"))
    legend = {"title": by} if by else None
    series = {"field": "group", "scale": {"domain": groups}, "legend": legend}
    if is_numeric:
        shared = {"x": number("x", title=over, scale=FREE | {"nice": False}, axis={"grid": False})}
        marks: tuple[Spec, Spec]
        marks, cue = ({"type": "area", "opacity": 0.16}, {"type": "line"}), "strokeDash"
    else:
        x = {"field": "x", "title": over, "sort": None, "axis": {"labelAngle": 0}}
        shared = {"x": x, "xOffset": {"field": "group", "sort": None}}
        marks, cue = ({"type": "rule"}, {"type": "point", "filled": True, "opacity": 1}), "shape"
    y = number("estimate", title=f"Predicted {scale}", scale=LOG if scale == "odds" else FREE)
    layers = [
        layer(marks[0], **shared, y=y | {"field": "lower"}, y2={"field": "upper"}, color=series),
        layer(marks[1], **shared, y=y, color=series, **{cue: series}),
    ]
    across = min(across, 6)
    size = SIZE if across <= 2 else {"width": 820 // across, "height": 170}
    facet = {"facet": {"field": "panel", "sort": panels}, "columns": across}
    return Figure.of(data=records(columns), spec={"layer": layers, **size}, **facet)


def traces(names: Sequence[str], draws: Floats) -> Figure:
    """`draws` is (chains, draws, parameters); long chains are thinned."""
    names, kept = list(names[:MOST_TRACES]), evenly(draws.shape[1], MOST_DRAWS)
    series = [(term, chain) for term in range(len(names)) for chain in range(len(draws))]
    columns = {
        "term": [names[term] for term, _ in series],
        "chain": [chain + 1 for _, chain in series],
        "draw": [kept + 1] * len(series),
        "value": [draws[chain, kept, term] for term, chain in series],
    }
    line = layer(
        {"type": "line", "strokeWidth": 0.6, "opacity": 0.7},
        x=number("draw", title="Draw", scale={"nice": False}, axis={"grid": False, "tickCount": 4}),
        y=number("value", title=None, scale=FREE, axis={"tickCount": 4}),
        color={"field": "chain", "legend": {"symbolOpacity": 1, "symbolStrokeWidth": 2}},
    )
    return Figure.of(
        data=records(columns),
        transform=[{"flatten": ["draw", "value"]}],
        facet={"field": "term", "sort": names},
        columns=3,
        spec=line | {"width": 260, "height": 110},
        resolve={"scale": dict.fromkeys("xy", "independent")},
    )
