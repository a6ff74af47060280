"""A fit's predictions over one predictor and by another."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.plots.parts import across, check_predictors, panels, series
from simstudy.analysis.tables import Tables
from simstudy.analysis.tables.predictions import scales
from simstudy.errors import InputError
from simstudy.model.expression import names_in
from simstudy.model.keys import one_of
from simstudy.report.figure import FREE, Figure, layer, number

POINTS, GROUPS = 40, 8
SUBJECTS = {"typical": "typical unit", "average": "averaged over units"}


def predictions(
    fit: Tables, over: str | None = None, by: str | None = None, scale: str | None = None
) -> dict[str, Figure]:
    """By default over the predictor with the most values, by the one with the fewest."""
    if not (values := fit.predictor_values()):
        raise InputError("the model has no predictor to plot its predictions over")
    if over is None:
        *others, over = sorted(values, key=lambda name: (name != by, len(values[name])))
        by = by or next((name for name in others if len(values[name]) <= GROUPS), None)
    check_predictors(over, by, values)
    if by == over:
        raise InputError("`over` and `by` must be two different predictors")
    at = {over: _at_most(fit, over, values[over], POINTS, np.linspace(0, 1, POINTS))}
    at |= {by: _at_most(fit, by, values[by], GROUPS, np.array([0.25, 0.5, 0.75]))} if by else {}
    if fit.spec.family == "gaussian":
        tables = {one_of("scale", ["mean"])(scale or "mean"): fit.means(at=at)}
    else:
        names = [scale] if scale else scales(fit.spec.family)
        tables = {name: fit.predict(at=at, scale=name) for name in names}
    return {f"Predicted {n}, with intervals": _figure(tables[n], over, by, n) for n in tables}


def _at_most(fit: Tables, name: str, values: list[Any], most: int, shares: Any) -> list[Any]:
    """All the values if they are few or are levels; otherwise, points across their range."""
    factors = (v for v in fit.spec.formula.fixed.variables if v.calls("factor"))
    is_factor = isinstance(values[0], str) or any(name in names_in(v.expression) for v in factors)
    if len(values) <= most or is_factor:
        return values
    return (values[0] + (values[-1] - values[0]) * shares).tolist()


def _figure(predicted: pd.DataFrame, over: str, by: str | None, scale: str) -> Figure:
    # By position: a predictor may itself be called `subject` or `category`.
    x, *keys = map(predicted.index.get_level_values, range(predicted.index.nlevels))
    groups = [v if isinstance(v, str) else f"{v:.6g}" for v in keys.pop(0)] if by else ""
    parts = [key.map(SUBJECTS) for key in keys[:1] if key.nunique() > 1]
    parts += [key.map("outcome {}".format) for key in keys[1:]]
    titles = [", ".join(part[row] for part in parts) for row in range(len(x))]
    table = predicted[["estimate", "lower", "upper"]].assign(x=x, group=groups, panel=titles)
    lines, ends = series(list(table["group"].unique()), by), {"y": "lower", "y2": "upper"}
    if x.dtype.kind in "fi":
        marks = [layer({"type": "area", "opacity": 0.16}, **ends), layer("line", strokeDash=lines)]
    else:
        offset = {"field": "group", "sort": None}
        marks = [layer([layer("rule", **ends), layer("point", shape=lines)], xOffset=offset)]
    axis = {"type": "log"} if scale == "odds" else FREE
    y = number("estimate", title=f"Predicted {scale}", scale=axis)
    columns = min(keys[-1].nunique(), 6) if keys else 1
    size = {} if columns <= 2 else {"width": 820 // columns, "height": 170}
    each = layer(marks, x=across(over, table["x"]), y=y, color=lines) | size
    return Figure.of(panels(table, each, list(dict.fromkeys(titles)), columns))
