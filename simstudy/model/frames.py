"""Converts between pandas data frames and batches."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.model.data import Batch, Categorical, Column, label
from simstudy.model.expression import Name, composed
from simstudy.model.families import FAMILIES
from simstudy.model.misreads import NUMBER, refuse_misreads
from simstudy.model.spec import ModelSpec


def to_batch(frames: pd.DataFrame | Sequence[pd.DataFrame], *models: ModelSpec) -> Batch:
    """One data set for each frame, with the columns that the models read, or else all.

    Text is categorical, in byte order; a pandas category keeps its order. Messages name a row
    of a single frame by its index.
    """
    frames = [frames] if isinstance(frames, pd.DataFrame) else list(frames)
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    present = [composed(str(name)) for name in frame.columns]
    wanted = [name for model in models for name in (*model.columns, *dict(model.levels))]
    labelled = [model.formula.outcome for model in models if FAMILIES[model.family].has_levels]
    events = {outcome.expression for outcome in labelled if outcome}
    columns = {}
    for name in dict.fromkeys(wanted or present):
        if name not in present:
            raise unknown("column", name, present)
        if present.count(name) > 1:
            raise InputError(f"the data have {present.count(name)} columns called '{name}'")
        series = frame.iloc[:, present.index(name)]
        column = columns[name] = _column(series, Name(name) in events)
        if isinstance(column, Categorical):
            refuse_misreads(name, column, frame.index, models, is_text=series.dtype != "category")
    bounds = np.cumsum([0, *map(len, frames)])
    return Batch(bounds, columns, row_names=frame.index if len(frames) == 1 else None)


def to_frame(batch: Batch, index: int = 0, models: Iterable[ModelSpec] = ()) -> pd.DataFrame:
    """One data set as a table.

    A unit between the outermost and the innermost is numbered through the data set, so that it
    groups rightly by itself, unless one of `models` uses its position as a predictor.
    """
    rows = slice(batch.bounds[index], batch.bounds[index + 1])
    positions = {name for model in models for name in model.value_columns}
    columns: dict[str, Any] = {}
    for name, column in batch.columns.items():
        if isinstance(column, Categorical):
            columns[name] = pd.Categorical.from_codes(column.codes[rows], list(column.levels))
        elif name in list(batch.units)[:-1] and name not in positions:
            columns[name] = batch.units[name][rows]
        else:
            columns[name] = column[rows].astype(np.int64) if name in batch.units else column[rows]
    return pd.DataFrame(columns)


def _column(series: pd.Series, is_event: bool) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = series.cat.codes.to_numpy(np.int64), series.cat.categories
        return Categorical(codes, _levels(series.name, values))
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        numbers = np.array(series.to_numpy(float, na_value=np.nan))
        if kind == "boolean" and is_event:
            return Categorical(np.nan_to_num(numbers, nan=-1).astype(np.int64), ("false", "true"))
        # Long identifiers would collide as floats.
        if kind != "integer" or not (np.abs(numbers) > 2**53).any():
            return numbers
    if kind.startswith("mixed"):
        series = series.map(label, na_action="ignore")
    codes, values = pd.factorize(series, sort=True)
    column = Categorical(codes.astype(np.int64), _levels(series.name, values))
    levels = [level for level in column.levels if level.strip()]
    return column.relevel(
        sorted(levels, key=float) if all(map(NUMBER.fullmatch, levels)) else levels
    )


def _levels(name: object, values: pd.Index) -> tuple[str, ...]:
    levels = tuple(map(label, values.tolist()))
    if len(set(levels)) < len(levels):
        raise InputError(f"the column '{name}' has two levels that are written alike")
    return levels
