"""Predictors that are resampled from a pilot study's file."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.generate.random import digest
from simstudy.model.data import Categorical, Column
from simstudy.model.grouping import group_rows
from simstudy.model.keys import column_name, column_names, mapping, read
from simstudy.model.sorting import sort_rows
from simstudy.numeric.arrays import Ints
from simstudy.numeric.blocks import bounds_of


@dataclass(frozen=True)
class Pilot:
    """Each drawn `unit` takes one of the pilot's clusters, rows `bounds[i]:bounds[i + 1]`."""

    unit: str
    # Of the values, so that editing the file outdates results and moving it does not.
    digest: str
    columns: dict[str, Column] = field(compare=False)
    bounds: Ints = field(compare=False)
    # The columns to which the file gives no order of categories.
    unordered: frozenset[str] = field(compare=False)


def parse_pilot(value: object, units: list[str]) -> Pilot:
    keys = mapping(value, ("file", "columns", "cluster", "per"))
    names = keys.get("columns")
    if "file" not in keys or not isinstance(names, list | tuple) or not names:
        raise InputError("expected {file: pilot.csv, columns: [x, group], cluster: id}")
    cluster = read(keys, "cluster", column_names) or ()
    unit = read(keys, "per", column_name) or (cluster[-1] if cluster else units[-1])
    if unit not in units[-2:]:
        with located("per"):
            raise unknown("innermost or next unit", unit, units[-2:])
    path = Path(str(keys["file"]))
    if not path.is_file():
        raise InputError(f"there is no file '{path}'")
    return _read(
        unit, path.resolve(), path.stat().st_mtime_ns, tuple(map(column_name, names)), cluster
    )


@lru_cache(maxsize=8)
def _read(
    unit: str, path: Path, changed: int, names: tuple[str, ...], cluster: tuple[str, ...]
) -> Pilot:
    from simstudy.model.frames import to_batch
    from simstudy.reading.table import read_table

    wanted = list(dict.fromkeys([*names, *cluster]))
    frame = read_table(path, wanted, identifiers=set(cluster) - set(names)).dropna()
    if frame.empty:
        raise InputError(f"no row of '{path}' has all of {', '.join(wanted)}")
    batch = to_batch(frame)
    codes = group_rows(batch, cluster).codes if cluster else np.arange(batch.n_rows)
    rows = sort_rows([codes], batch.bounds)
    columns = {name: batch.columns[name].take(rows) for name in names}
    bounds = bounds_of(np.bincount(codes))
    plain = {
        name: [column.levels, column.codes.tolist()]
        if isinstance(column, Categorical)
        else column.tolist()
        for name, column in columns.items()
    }
    unordered = frozenset(name for name in names if frame[name].dtype != "category")
    return Pilot(unit, digest([plain, bounds.tolist()]), columns, bounds, unordered)
