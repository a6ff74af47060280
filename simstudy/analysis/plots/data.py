"""Pictures of one data set, real or drawn: individual lines, means, and interactions."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from simstudy.analysis.plots.parts import across, check_predictors, panels, series
from simstudy.errors import InputError
from simstudy.model.data import Batch, label
from simstudy.model.design import Design
from simstudy.model.expression import names_in
from simstudy.model.formula import Term
from simstudy.model.frames import to_frame
from simstudy.model.spec import ModelSpec
from simstudy.report.figure import FREE, INK, PALETTE, Figure, evenly, layer, number

MOST_LINES, MOST_PLOTS, MOST_POINTS = 80, 8, 2000
# A predictor with at most so many values is shown as groups, or at its own values, or in bins.
FEW_GROUPS, FEW_VALUES, BINS = 6, 30, 10


class DataPlots:
    """Of the rows that a model uses in a batch's only data set."""

    def __init__(self, spec: ModelSpec, batch: Batch, design: Design) -> None:
        with np.errstate(invalid="ignore"):
            self.outcome = design.outcome / (1 if design.trials is None else design.trials)
        names = _names(tuple(v for v in spec.predictors if v not in spec.formula.offsets))
        names += [spec.residual.time] if spec.residual and spec.residual.time else []
        frame = to_frame(batch, 0, [spec]).filter(dict.fromkeys(names)).iloc[design.kept]
        self.predictors = frame.loc[:, frame.nunique() > 1].reset_index(drop=True)
        self.values, self.terms = self.predictors.nunique(), spec.formula.fixed.terms
        # The units that have several rows. The outermost is the independent one.
        self.units = [group.codes for group in design.groupings if group.counts[0] < len(frame)]
        # A multinomial outcome has no mean, but a share of each category.
        self.categories, self.has_mean = design.categories, spec.family != "multinomial"
        title = spec.formula.outcome.name if spec.formula.outcome else ""
        if (steps := design.categories) and self.has_mean:
            title += f" (0 = {steps[0]}, {len(steps) - 1} = {steps[-1]})"
        self.y = number("y", title=title, scale=FREE)

    def figures(self) -> Iterator[tuple[str, Figure]]:
        """With their titles. The first is the one that best shows the data."""
        if self.units and self.has_mean:
            yield "Individual lines", self._lines()
        for name in self.predictors.columns[:MOST_PLOTS]:
            yield f"Mean ± SE by {name}", self.means(name)
        for over, by in self._pairs()[:MOST_PLOTS] if self.has_mean else ():
            yield f"Mean ± SE by {over} and {by}", self.means(over, by)
        yield "Distribution of the outcome", self._histogram()

    def means(self, over: str | None = None, by: str | None = None) -> Figure:
        """With a line for each group of `by`, and one standard error from the independent units."""
        over = over or next(iter(self.predictors), "")
        check_predictors(over, by, self.predictors)
        if by and not self.has_mean:
            raise InputError("a multinomial outcome has a line for each category: leave out `by`")
        column, y, marks, levels = self.predictors[over], self.y, [], [""]
        unit = self.units[0] if self.units else column.index
        frame = pd.DataFrame({"x": column, "y": self.outcome, "unit": unit, "group": ""})
        few = np.clip(len(frame) / 10, BINS, FEW_VALUES)
        if column.dtype != "category" and self.values[over] > few:
            if not by and self.has_mean:
                dot = {"type": "circle", "color": "#9aa5b1", "size": 12, "fillOpacity": 0.5}
                marks = [layer(dot, frame.iloc[evenly(len(frame), MOST_POINTS), :2], color=None)]
            frame["x"] = column.groupby(pd.qcut(column, BINS, duplicates="drop")).transform("mean")
        if by:
            groups = self._groups(by)
            frame["group"], levels = groups, list(groups.categories)
        elif not self.has_mean:
            levels, y = list(self.categories), y | {"title": "Share"}
            shares = [frame.assign(group=c, y=self.outcome == i) for i, c in enumerate(levels)]
            frame = pd.concat(shares)
        units = frame.groupby(["x", "group", "unit"], observed=True)["y"].mean()
        means = units.groupby(["x", "group"], observed=True).agg(y="mean", se="sem").reset_index()
        # A mean of one unit has no error, and so no bar.
        reach = means["se"].fillna(0)
        means = means.assign(low=means["y"] - reach, high=means["y"] + reach)
        lines = series(levels, by or ("" if self.has_mean else self.y["title"]))
        marks += [layer({"type": "line", "strokeWidth": 1.5}), layer("rule", y="low", y2="high")]
        marks += [layer("point", shape=lines)]
        return Figure.of(layer(marks, means, x=across(over, column), y=y, color=lines))

    def _groups(self, name: str, prefix: str = "") -> pd.Categorical:
        """A predictor as a few labelled groups; a number with many values is cut in thirds."""
        column = self.predictors[name]
        if column.dtype != "category" and self.values[name] > FEW_GROUPS:
            column = pd.qcut(column, 3, duplicates="drop")
        used = pd.Categorical(column).remove_unused_categories()
        return pd.Categorical(used.map(lambda level: prefix + label(level), "ignore"))

    def _pairs(self) -> list[list[str]]:
        """The model's interactions, or else those that it might have had; lines for the coarser."""
        terms = [sorted({*_names(term)} & {*self.predictors}) for term in self.terms]
        stated = dict.fromkeys(pair for names in terms for pair in combinations(names, 2))
        pairs = stated or combinations(self.predictors.columns[:3], 2)
        ordered = [sorted(pair, key=self.values.get, reverse=True) for pair in pairs]
        return [pair for pair in ordered if len(self._groups(pair[1]).categories) <= len(PALETTE)]

    def _lines(self) -> Figure:
        """Over the predictor that looks most like time, or else over each unit's rows in order."""
        frame = pd.DataFrame({"subject": self.units[-1], "y": self.outcome, "panel": ""})
        subjects, titles = frame["subject"].unique(), [""]
        within, values = self.predictors.groupby(frame["subject"]).nunique().max(), self.values
        if between := list(values.index[(within == 1) & (values <= FEW_GROUPS)]):
            named = self._groups(between[0], f"{between[0]} = ")
            frame["panel"], titles = named.astype(object), list(named.categories)
        times = values[(within > 1) & (values <= 3 * within)]
        if times.max() > 2 - (len(frame) <= 2 * len(subjects)):
            column = self.predictors[times.idxmax()]
            frame["x"], x = column.to_numpy(), across(column.name, column)
        else:
            frame["x"] = frame.groupby("subject").cumcount()
            x = across("Row within the unit", frame["x"])
        frame["mean"] = frame.groupby(["panel", "x"])["y"].transform("mean")
        shown = subjects[evenly(len(subjects), MOST_LINES)]
        lines = [
            layer({"type": "line", "strokeWidth": 0.8, "strokeOpacity": 0.45}, detail="subject"),
            layer({"type": "line", "color": INK}, y={"field": "mean", "aggregate": "min"}),
        ]
        panel = layer(lines, x=x, y=self.y) | {"width": (560, 380, 260)[: len(titles)][-1]}
        note = f"{len(shown):,} of {len(subjects):,} units, and the mean of all"
        spec = panels(frame[frame["subject"].isin(shown)].head(10 * MOST_POINTS), panel, titles)
        return Figure.of(spec, title={"text": note, "fontSize": 12, "fontWeight": 400})

    def _histogram(self) -> Figure:
        values, rows = self.outcome[np.isfinite(self.outcome)], number("count", title="Rows")
        if levels := self.categories:
            table = {"x": levels, "count": np.bincount(values.astype(int), minlength=len(levels))}
            return Figure.of(layer("bar", table, x=across(None, pd.Series(levels)), y=rows))
        # Bins of whole numbers must each hold as many of them.
        is_whole = len(values) and (values == values.round()).all() and np.ptp(values) <= 60
        bins = np.arange(values.min() - 0.5, values.max() + 1) if is_whole else FEW_VALUES
        counts, edges = np.histogram(values, bins)
        table = {"x": edges[:-1], "end": edges[1:], "count": counts}
        x = number("x", title=self.y["title"], bin="binned")
        return Figure.of(layer("bar", table, x=x, x2="end", y=rows))


def _names(variables: Term) -> list[str]:
    return [name for v in variables for name in names_in(v.expression, units=False)]
