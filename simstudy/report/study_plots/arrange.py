"""Choosing a view of a plot: which factor goes where, and at which level the others are held."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.numeric.arrays import Ints
from simstudy.report.figure import THEME, Figure, Spec, records
from simstudy.report.layout import Layout
from simstudy.report.study_plots import inputs
from simstudy.report.study_plots.kinds import PLOTS, Plot
from simstudy.report.study_plots.parts import ROLES, arranged
from simstudy.report.words import level_text
from simstudy.summarize.size_adjusted import moving_factors

# More levels than these are not given a role unasked.
MOST_LEVELS = {"color": 10, "column": 6, "row": 4}
# A panel's width for one column of panels, two, and so on, and its height for one row, two...
PANEL_SIZES = {"column": [480, 380, 260, 200, 160, 130], "row": [260, 190, 150, 130]}


class StudyPlots:
    """All that the page and Python need to draw any plot of one study."""

    def __init__(self, layout: Layout, measures: Sequence[str] = ()) -> None:
        self.layout = layout
        self.dimensions = inputs.dimensions(layout)
        self.measures = inputs.measures(layout)
        self.columns = inputs.columns(layout, measures)
        self.model, self.nothing = len(layout.varied), len(layout.varied) + 1
        numbers = sum(factor.is_numeric for factor in layout.varied)
        own = tuple(name for name in self.measures if name not in inputs.PLOTTED)
        # The plots that this study has the factors for. Users' measures go wherever bias does.
        self.kinds = {
            name: plot._replace(
                measures=plot.measures + own * ("bias" in plot.measures),
                spec=THEME | arranged(plot.spec, len(self.dimensions)),
            )
            for name, plot in PLOTS.items()
            if (numbers if plot.numeric else len(layout.varied)) >= plot.factors
            if plot.needs in self.columns
        }

    def rows(self, name: str, model: str | None) -> Ints:
        return np.sort(self.layout.joined(self.layout.select(name, model)).at)

    def preference(self, name: str) -> list[int]:
        """The dimensions in the order in which they get roles: a size, the model, what is true."""
        varied, sizes, term = self.layout.varied, self.layout.sizes, self.layout.select(name)[0]
        levels = self.columns["at"][term.at, : self.model]
        moves = moving_factors(levels, term["null"]) | moving_factors(levels, term["truth"])
        factors = sorted(varied, key=lambda f: (not moves[varied.index(f)], f not in sizes))
        first = (sizes or [factor for factor in factors if factor.is_numeric] or factors)[:1]
        order = [varied.index(factor) for factor in dict.fromkeys([*first, *factors])]
        return [*order[:1], self.model, *order[1:]]

    def view(self, plot: Plot, rows: Ints, preference: list[int], chosen: Spec) -> Spec | None:
        """Complete what was chosen so that something shows; None if nothing can."""
        view = dict(chosen)
        for measure in [view["measure"]] if "measure" in view else plot.measures:
            if len(filled := self._filled(plot, rows, measure)):
                break
        else:
            return None
        at = self.columns["at"][filled]
        for dimension, level in view.get("held", {}).items():
            at = at[at[:, dimension] == level]
        if not len(at):
            return None
        varies = (at != at[0]).any(axis=0)
        free = [d for d in preference if varies[d] and d not in view.values()]
        for place, role in enumerate(plot.roles):
            if role not in view:
                suited = [d for d in free if self._suits(plot, role, d)]
                if role == "y":
                    suited.sort(key=lambda d: self.layout.varied[d] not in self.layout.sizes)
                if place < plot.factors and not suited:
                    return None
                view[role] = suited[0] if suited else self.nothing
                free = [d for d in free if d != view[role]]
        for dimension in free:
            middle = np.sort(at[:, dimension])[len(at) // 2]
            at = at[at[:, dimension] == middle]
        view |= {} if plot.roles else self._loops(filled, measure)
        view |= {"measure": measure, "held": at[0].tolist()}
        return dict.fromkeys(ROLES, self.nothing) | view

    def _filled(self, plot: Plot, rows: Ints, measure: str) -> Ints:
        if measure not in self.columns:
            return rows[:0]
        return rows[np.isfinite(self.columns[measure][rows] + self.columns[plot.needs][rows])]

    def _loops(self, rows: Ints, measure: str) -> Spec:
        """The factor that moves the measure most goes outermost, which keeps the lines calm."""
        values, at = self.columns[measure][rows], self.columns["at"][rows]

        def influence(factor: int) -> float:
            totals = np.bincount(at[:, factor], values - values.mean())
            return float((totals**2 / np.maximum(np.bincount(at[:, factor]), 1)).sum())

        return {
            "color": self.model,
            "loops": sorted(range(self.model), key=influence, reverse=True),
        }

    def _suits(self, plot: Plot, role: str, dimension: int) -> bool:
        described = self.dimensions[dimension]
        if role in ("x", "y") and plot.factors:
            return described["numeric"] if plot.numeric else dimension != self.model
        if role == "column" and plot.roles[0] == role and dimension == self.model:
            return False
        return len(described["labels"]) <= MOST_LEVELS.get(role, np.inf)

    def figure(self, plot: Plot, name: str | None, model: str | None, asked: Spec) -> Figure | None:
        """Of this term, or else of the most telling one that has values."""
        offered = {term.name for term in self.layout.select(name, model)}
        for each in dict.fromkeys(t.name for t in self.layout.by_interest if t.name in offered):
            rows = self.rows(each, model)
            if view := self.view(plot, rows, self.preference(each), asked):
                return self._drawn(plot, rows, view, each)
        return None

    def asked(
        self, kind: str, term: str | None = None, model: str | None = None, **options: Any
    ) -> Figure:
        """The options are `measure`, the levels to `hold`, and the factor that has each role."""
        measure, hold = options.pop("measure", None), options.pop("hold", None) or {}
        if kind not in PLOTS and kind in self.measures:
            kind, measure = "bias", kind
        if not (plot := self.kinds.get(kind)):
            raise unknown("plot for this study", kind, self.kinds)
        names = [dimension["name"] for dimension in self.dimensions[:-1]]
        chosen: Spec = {"held": {}}
        for role, name in options.items():
            _find("option", role, plot.roles)
            chosen[role] = self.nothing if name is None else _find("varied factor", name, names)
        for name, level in hold.items():
            dimension = _find("varied factor", name, names)
            labels = self.dimensions[dimension]["labels"]
            chosen["held"][dimension] = _find(f"level of {name}", level_text(level), labels)
        if measure is not None:
            _find("measure", measure, list(self.measures))
            chosen["measure"] = measure
        if figure := self.figure(plot, term, model, chosen):
            return figure
        raise InputError(f"the {kind} plot has no values for {term or 'any term'} in these cells")

    def _drawn(self, plot: Plot, rows: Ints, view: Spec, term: str) -> Figure:
        """What templates/report.js does for the page."""
        spread = {view[role] for role in ROLES}
        held = [d for d in range(self.nothing) if d not in spread and plot.roles]
        captions = [self.dimensions[d]["captions"][view["held"][d]] for d in held]
        rows = self._filled(plot, rows, view["measure"])
        rows = rows[(self.columns["at"][rows] == view["held"])[:, held].all(axis=1)]
        parameters = {"view": view, "dimensions": self.dimensions, "measures": self.measures}
        figure = Figure.of(
            plot.spec,
            title={"text": term, "subtitle": ", ".join(captions)},
            data=records({name: values[rows] for name, values in self.columns.items()}),
            params=[{"name": name, "value": value} for name, value in parameters.items()],
        )
        for side, role in (("width", "column"), ("height", "row")) if plot.roles else ():
            panels = len(np.unique(self.columns["at"][rows, view[role]]))
            figure.spec["spec"][side] = PANEL_SIZES[role][:panels][-1]
        return figure


def _find(kind: str, name: str, valid: Sequence[str]) -> int:
    if name not in valid:
        raise unknown(kind, name, valid)
    return valid.index(name)
