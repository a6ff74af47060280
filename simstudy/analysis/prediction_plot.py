"""A fit's predictions over one predictor, with a line for each group of another."""

from typing import Any

import numpy as np

from simstudy.analysis.tables import Tables
from simstudy.analysis.tables.predictions import scales
from simstudy.errors import InputError, unknown
from simstudy.model.expression import names_in
from simstudy.report import fit_plots
from simstudy.report.figure import Figure

POINTS, GROUPS = 40, 8
SUBJECTS = {"typical": "typical unit", "average": "averaged over units"}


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
