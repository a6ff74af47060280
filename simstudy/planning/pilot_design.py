"""A pilot study's units and predictors, as the keys of a condition."""

import json
from typing import Any

import numpy as np
import pandas as pd

from simstudy.model.data import label
from simstudy.model.spec import ModelSpec

# A number with at most this many values is drawn as one of them.
FEW_VALUES = 10
MOST_STEPS = 30
SIZES = (1, 2, 4)


class PilotDesign:
    """`frame` holds the rows that were fitted, and only the predictors and groups."""

    def __init__(self, frame: pd.DataFrame, spec: ModelSpec, resample: bool) -> None:
        self.frame, self.spec = frame, spec
        self.factors: dict[str, Any] = {}
        self.units: dict[str, str] = {}
        self.crossed: list[str] = []
        self.variables: dict[str, str] = {}
        # The keys of `resample` but for its file, which holds `frame`.
        self.resample: dict[str, Any] = {}
        # The share of the layout's rows that the pilot lacks.
        self.empty = 0.0
        groups = (*spec.groups, spec.cluster or (), spec.residual.subject if spec.residual else ())
        named = dict.fromkeys(name for group in groups for name in group)
        # Outermost first. One whose labels are also a predictor's levels is drawn as a predictor.
        self.inside = {group[-1]: list(group[:-1]) for group in reversed(groups) if group}
        self.groups = sorted(
            (name for name in named if name not in spec.value_columns),
            key=lambda name: self._count([*self.inside.get(name, []), name]),
        )
        self.predictors = [name for name in self.frame if name not in self.groups]
        self.row = self._unused("occasion" if self.groups else "id")
        self._add_units()
        self._add_time()
        if resample and len(self.groups) < 2:
            self._add_resampling()
        else:
            self._add_visits()
            for name in [name for name in self.predictors if name not in self.variables]:
                self.variables[name] = self._by_position(name) or self._distribution(name)

    def _add_resampling(self) -> None:
        self.frame = self.frame.drop(columns=list(self.variables))
        if self.groups and self.frame.groupby(self.groups, observed=True).size().nunique() > 1:
            factor = self.units[self.row]
            self.factors[factor], self.units[self.row] = "pilot", f"${{factors.{factor}}}"
            if len(self.frame.columns) == 1:
                self.frame[self._unused("position")] = self._positions(self.frame)
        if columns := [name for name in self.frame if name not in self.groups]:
            self.resample["columns"] = columns
            if self.groups:
                self.resample["cluster"] = self.groups[0]

    def _add_units(self) -> None:
        for place, name in enumerate(self.groups):
            outer = self.groups[:place]
            count = self._count([*outer, name]) / self._count(outer)
            shares_labels = self._count([*outer, name]) > self._count([name])
            if outer and shares_labels and not self.inside.get(name):
                self.crossed.append(name)
                self.empty = 1 - (1 - self.empty) * count / self._count([name])
                count = self._count([name])
            self._add_unit(name, "subjects" if len(self.groups) == 1 else f"{name}_count", count)
        count = len(self.frame) / self._count(self.groups)
        self._add_unit(self.row, "occasions" if self.groups else "subjects", count)

    def _add_unit(self, name: str, factor: str, count: float) -> None:
        factor = self._unused("".join(c if c.isalnum() else "_" for c in factor))
        size = max(round(count), 1)
        self.factors[factor] = size if self.units else [size * times for times in SIZES]
        self.units[name] = factor

    def _add_time(self) -> None:
        """A predictor that rises evenly within every unit goes on rising with more occasions."""
        for name in self.predictors if self.groups else ():
            if isinstance(self.frame[name].dtype, pd.CategoricalDtype):
                continue
            ordered = self._ordered_by(name)
            places, values = self._positions(ordered), ordered[name].to_numpy()
            step = np.ptp(values) / max(places.max(), 1)
            if step and places.max() and np.allclose(values, values.min() + step * places, 1e-12):
                self.frame = ordered
                self.variables[name] = f"{label(values.min())} + {label(step)} * {self.row}"
                return

    def _by_position(self, name: str) -> str:
        """A schedule that every unit shares, repeated if there are more occasions."""
        for frame in (self.frame, self._ordered_by(name)) if self.groups else ():
            values = frame[name].groupby(self._positions(frame))
            schedule, is_shared = values.first().tolist(), values.nunique().max() == 1
            if is_shared and len(set(schedule)) > 1 and len(schedule) <= MOST_STEPS:
                return self._following(name, schedule)
        return ""

    def _add_visits(self) -> None:
        """A residual structure needs each time at most once: all are drawn, and some missed."""
        time = self.spec.residual.time if self.spec.residual else None
        if time and self.groups:
            times = self.frame[time].drop_duplicates().sort_values().tolist()
            self.variables.setdefault(time, self._following(time, times))
            self.factors[self.units[self.row]] = len(times)
            self.empty = 1 - len(self.frame) / (self._count(self.groups) * len(times))

    def _following(self, name: str, schedule: list[Any]) -> str:
        steps = [(i, v) for i, v in enumerate(schedule[:-1], 1) if v != schedule[i]]
        place = f"{self.row} % {len(schedule)}"
        chain = "".join(f"where({place} < {end}, {_literal(value)}, " for end, value in steps)
        chain += f"{_literal(schedule[-1])}{')' * len(steps)}"
        if not isinstance(self.frame[name].dtype, pd.CategoricalDtype):
            return chain
        levels = ", ".join(map(_literal, self.frame[name].cat.categories))
        return f"factor({chain}, levels=[{levels}])"

    def _distribution(self, name: str) -> str:
        """One with the predictor's mean and spread, or its levels' shares."""
        column, per = self.frame[name], ""
        for unit in self.groups:
            keys = [unit] if unit in self.crossed else [*self.inside.get(unit, []), unit]
            if (by_unit := self.frame.groupby(keys, observed=True)[name]).nunique().max() == 1:
                column, per = by_unit.first(), f", per={_name(unit)}"
                break
        if isinstance(column.dtype, pd.CategoricalDtype) or column.nunique() <= FEW_VALUES:
            counts = column.value_counts().sort_index()
            levels = ", ".join(map(_literal, counts.index))
            return f"allocate({levels}, weights={counts.tolist()}{per})"
        # The formula may take its logarithm or root, or use it as a weight.
        positive = column.min() > 0 and column.mean() < 6 * column.std()
        values = np.log(column) if positive else column
        draw = f"normal({values.mean():.4g}, {values.std():.4g}{per})"
        if self.groups and not per and len(self.frame) > self._count(self.groups):
            units = values.groupby([self.frame[group] for group in self.groups], observed=True)
            within = units.var().mean()
            between = max(values.var() - within, 0) ** 0.5
            draw = (
                f"normal({values.mean():.4g}, {between:.4g}, per={_name(self.groups[-1])})"
                f" + normal(0, {within**0.5:.4g})"
            )
        draw = f"exp({draw})" if positive else draw
        return f"maximum(round({draw}), 1)" if positive and (column % 1 == 0).all() else draw

    def _ordered_by(self, name: str) -> pd.DataFrame:
        return self.frame.sort_values([*self.groups, name], kind="stable")

    def _positions(self, frame: pd.DataFrame) -> np.ndarray:
        return frame.groupby(self.groups, observed=True).cumcount().to_numpy()

    def _count(self, names: list[str]) -> int:
        return len(self.frame[list(dict.fromkeys(names))].drop_duplicates()) if names else 1

    def _unused(self, name: str) -> str:
        taken = {*self.spec.columns, *self.factors}
        return self._unused(f"{name}_") if name in taken else name


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else label(float(value))


def _name(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"
