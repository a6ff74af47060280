"""What the plots of a fit and of its data share."""

from collections.abc import Collection, Sequence

import pandas as pd

from simstudy.errors import unknown
from simstudy.report.figure import EXACT, Spec, number, records


def across(title: str | None, values: pd.Series) -> Spec:
    """The axis of the field `x`. Names stand in their order as categories, or else as they come."""
    if values.dtype.kind in "fi":
        axis = {"grid": False, "tickCount": min(max(values.nunique() - 1, 1), 6)}
        return number("x", title=title, axis=axis, scale=EXACT | {"padding": 16})
    ordered = values.sort_values() if values.dtype == "category" else values
    levels = list(ordered.dropna().unique())
    axis = {"labelAngle": -30 * (sum(map(len, levels)) > 40), "labelOverlap": True}
    return {"field": "x", "title": title, "scale": {"domain": levels}, "axis": axis}


def series(groups: Sequence[str], title: str | None) -> Spec:
    """A colour or a second cue for the field `group`. Without a title it has no legend."""
    legend = {"title": title} if title else None
    return {"field": "group", "scale": {"domain": groups}, "legend": legend}


def panels(table: pd.DataFrame, each: Spec, titles: Sequence[str], columns: int = 3) -> Spec:
    """One for each value of the field `panel`."""
    facet = {"field": "panel", "sort": list(titles)}
    return {"data": records(table), "facet": facet, "columns": columns, "spec": each}


def check_predictors(over: str, by: str | None, known: Collection[str]) -> None:
    for name in [over, by] if by else [over]:
        if name not in known:
            raise unknown("predictor", name, known)
