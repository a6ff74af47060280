"""Pictures of one data set, real or drawn: individual lines, means, and interactions."""

from itertools import combinations

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.model.build import build_design
from simstudy.model.data import Batch, Categorical, Column, as_categorical
from simstudy.model.design import Design
from simstudy.model.expression import names_in
from simstudy.model.formula import Term
from simstudy.model.spec import ModelSpec
from simstudy.report.figure import INK, PALETTE, SIZE, Figure, Spec, evenly, layer, number, records

MOST_LINES, MOST_PLOTS, MOST_POINTS = 80, 8, 2000
# A predictor with at most so many values is shown as groups, or at its own values, or in bins.
FEW_GROUPS, FEW_VALUES, BINS = 6, 30, 10


def picture(spec: ModelSpec, batch: Batch) -> Figure:
    """The one figure that best shows a batch's only data set."""
    return next(iter(data_figures(spec, batch, build_design(spec, batch)).values()))


def data_figures(spec: ModelSpec, batch: Batch, design: Design) -> dict[str, Figure]:
    """By title, for the rows that the model uses."""
    data = _Data(spec, batch, design)
    figures = {}
    if data.subject is not None and spec.family != "multinomial":
        figures["Individual lines"] = _lines(data)
    for name in list(data.predictors)[:MOST_PLOTS]:
        figures[f"Mean ± SE by {name}"] = _means(data, name, None)
    for first, second in _pairs(spec, data)[:MOST_PLOTS]:
        figures[f"Mean ± SE by {first} and {second}"] = _means(data, first, second)
    figures["Distribution of the outcome"] = _histogram(data, design.categories)
    return figures


def means_figure(
    spec: ModelSpec, batch: Batch, design: Design, over: str | None, by: str | None
) -> Figure:
    """The outcome's means over one predictor, with a line for each group of another."""
    data = _Data(spec, batch, design)
    over = over or next(iter(data.predictors), "")
    for name in [over, by] if by else [over]:
        if name not in data.predictors:
            raise unknown("predictor", name, data.predictors)
    if by and data.categories:
        raise InputError("a multinomial outcome has a line for each category: leave out `by`")
    return _means(data, over, by)


class _Data:
    def __init__(self, spec: ModelSpec, batch: Batch, design: Design) -> None:
        with np.errstate(invalid="ignore"):
            self.outcome = design.outcome / (1 if design.trials is None else design.trials)
        rows = np.arange(len(self.outcome))
        names = _names(tuple(v for v in spec.predictors if v not in spec.formula.offsets))
        names += [spec.residual.time] if spec.residual and spec.residual.time else []
        columns = {n: batch.columns[n][design.kept] for n in names if n in batch.columns}
        predictors = pd.DataFrame({n: _to_pandas(each) for n, each in columns.items()}, index=rows)
        self.predictors = predictors.loc[:, predictors.nunique() > 1]
        # The innermost unit that has several rows, and the outermost, which is the independent one.
        units = [group.codes for group in design.groupings if group.counts[0] < len(rows)]
        self.subject = units[-1] if units else None
        self.cluster = units[0] if units else rows
        # Those of a multinomial outcome, which has no mean.
        self.categories = design.categories if spec.family == "multinomial" else ()
        self.title = spec.formula.outcome.name if spec.formula.outcome else ""
        if (steps := design.categories) and not self.categories:
            self.title += f" (0 = {steps[0]}, {len(steps) - 1} = {steps[-1]})"

    def is_numeric(self, name: str) -> bool:
        return self.predictors[name].dtype != "category"

    def values(self, name: str) -> int:
        return self.predictors[name].nunique()

    def groups(self, name: str) -> pd.Categorical:
        """A predictor as a few labelled groups; a number with many values is cut in thirds."""
        column = self.predictors[name]
        if not self.is_numeric(name):
            return column.array.remove_unused_categories()
        if self.values(name) > FEW_GROUPS:
            return pd.qcut(column, 3, duplicates="drop").array.rename_categories(str)
        return _to_pandas(as_categorical(column.to_numpy()))


def _to_pandas(column: Column) -> pd.Categorical | np.ndarray:
    if isinstance(column, Categorical):
        return pd.Categorical.from_codes(column.codes, list(column.levels))
    return column


def _names(variables: Term) -> list[str]:
    names = (name for v in variables for name in names_in(v.expression, units=False))
    return list(dict.fromkeys(names))


def _pairs(spec: ModelSpec, data: _Data) -> list[tuple[str, ...]]:
    """The model's interactions, or else those that it might have had; lines for the coarser."""
    terms = [[n for n in _names(term) if n in data.predictors] for term in spec.formula.fixed.terms]
    pairs = [pair for names in terms for pair in combinations(sorted(names), 2)]
    pairs = list(dict.fromkeys(pairs)) or list(combinations(data.predictors.columns[:3], 2))
    ordered = [tuple(sorted(pair, key=data.values, reverse=True)) for pair in pairs]
    fits = [p for p in ordered if data.is_numeric(p[1]) or data.values(p[1]) <= len(PALETTE)]
    return [] if data.categories else fits


def _x(data: _Data, name: str) -> Spec:
    if not data.is_numeric(name):
        levels = list(data.groups(name).categories)
        axis = {"labelAngle": -30 * (sum(map(len, levels)) > 40), "labelOverlap": True}
        return {"field": "x", "title": name, "scale": {"domain": levels}, "axis": axis}
    axis = {"grid": False, "tickCount": min(data.values(name) - 1, 6)}
    return number("x", title=name, axis=axis, scale={"zero": False, "nice": False, "padding": 16})


def _lines(data: _Data) -> Figure:
    """Over the predictor that looks most like time, or else over each unit's rows in order."""
    by_subject = data.predictors.groupby(data.subject).nunique().max()
    times = [n for n, most in by_subject.items() if most > 1 and data.values(n) <= 3 * most]
    times.sort(key=data.values, reverse=True)
    groups = [n for n, most in by_subject.items() if most == 1 and data.values(n) <= FEW_GROUPS]
    frame = pd.DataFrame({"subject": data.subject, "y": data.outcome, "group": ""})
    panels = [""]
    if groups:
        named = data.groups(groups[0]).rename_categories(lambda level: f"{groups[0]} = {level}")
        frame["group"], panels = named.astype(object), list(named.categories)
    if times and data.values(times[0]) > 2 - (len(frame) <= 2 * frame["subject"].nunique()):
        frame["x"], x = data.predictors[times[0]].to_numpy(), _x(data, times[0])
    else:
        frame["x"] = frame.groupby("subject").cumcount()
        x = number("x", title="Row within the unit", axis={"grid": False}, scale={"nice": False})
    frame["mean"] = frame.groupby(["group", "x"])["y"].transform("mean")
    subjects = frame["subject"].unique()
    shown = subjects[evenly(len(subjects), MOST_LINES)]
    frame = frame[frame["subject"].isin(shown)].head(10 * MOST_POINTS)
    y = number("y", title=data.title, scale={"zero": False})
    thin = {"type": "line", "strokeWidth": 0.8, "opacity": 0.45}
    lines = [
        layer(thin, x=x, y=y, detail={"field": "subject"}),
        layer({"type": "line", "color": INK}, x=x, y=y | {"field": "mean", "aggregate": "min"}),
    ]
    note = f"{len(shown):,} of {len(subjects):,} units, and the mean of all"
    title = {"text": note, "fontSize": 12, "fontWeight": 400}
    panel = {"layer": lines, "width": (560, 380, 260)[: len(panels)][-1], "height": 240}
    facet = {"field": "group", "sort": panels}
    return Figure.of(title=title, data=records(frame), facet=facet, columns=3, spec=panel)


def _means(data: _Data, name: str, by: str | None) -> Figure:
    """With one standard error, from the means of the independent units."""
    column = data.predictors[name]
    frame = pd.DataFrame({"x": column, "y": data.outcome, "cluster": data.cluster, "group": ""})
    levels, layers, x = [""], [], _x(data, name)
    y = number("y", title=data.title, scale={"zero": False})
    if data.is_numeric(name) and data.values(name) > np.clip(len(frame) / 10, BINS, FEW_VALUES):
        if by is None and not data.categories:
            points = records(frame.iloc[evenly(len(frame), MOST_POINTS)][["x", "y"]])
            dots = {"type": "circle", "color": "#9aa5b1", "size": 12, "opacity": 0.5}
            layers.append(layer(dots, x=x, y=y) | {"data": points})
        frame["x"] = column.groupby(pd.qcut(column, BINS, duplicates="drop")).transform("mean")
    if by is not None:
        frame["group"], levels = data.groups(by), list(data.groups(by).categories)
    elif data.categories:
        levels, y = list(data.categories), y | {"title": "Share"}
        frame = pd.concat(frame.assign(group=c, y=frame["y"] == i) for i, c in enumerate(levels))
    units = frame.groupby(["x", "group", "cluster"], observed=True)["y"].mean()
    means = units.groupby(["x", "group"], observed=True).agg(y="mean", se="sem").reset_index()
    # A mean of one unit has no error, and so no bar.
    reach = means["se"].fillna(0)
    means = means.assign(low=means["y"] - reach, high=means["y"] + reach)
    legend = {"title": by or data.title} if levels != [""] else None
    series = {"field": "group", "scale": {"domain": levels}, "legend": legend}
    point = {"type": "point", "filled": True, "opacity": 1}
    layers += [
        layer({"type": "line", "strokeWidth": 1.5}, x=x, y=y, color=series),
        layer({"type": "rule"}, x=x, y=y | {"field": "low"}, y2={"field": "high"}, color=series),
        layer(point, x=x, y=y, color=series, shape=series),
    ]
    return Figure.of(data=records(means), layer=layers, **SIZE)


def _histogram(data: _Data, categories: tuple[str, ...]) -> Figure:
    values = data.outcome[np.isfinite(data.outcome)]
    if categories:
        counts = np.bincount(values.astype(int), minlength=len(categories))
        columns: Spec = {"x": categories, "count": counts}
        place = {"x": {"field": "x", "title": None, "sort": None, "axis": {"labelAngle": 0}}}
    else:
        # Bins of whole numbers must each hold as many of them.
        is_whole = len(values) and (values == values.round()).all() and np.ptp(values) <= 60
        bins = np.arange(values.min() - 0.5, values.max() + 1) if is_whole else FEW_VALUES
        counts, edges = np.histogram(values, bins)
        columns = {"x": edges[:-1], "end": edges[1:], "count": counts}
        place = {"x": number("x", title=data.title, bin="binned"), "x2": {"field": "end"}}
    bars = layer({"type": "bar"}, **place, y=number("count", title="Rows"))
    return Figure.of(data=records(columns), **bars, **SIZE)
