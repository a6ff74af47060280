"""`simstudy.fit`: one model on a user's own data, through the same code as a study's fits."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis.description import Description, record
from simstudy.analysis.tables import Tables
from simstudy.errors import InputError, located
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.requirements import check_model
from simstudy.model.frames import to_batch
from simstudy.model.keys import whole_number
from simstudy.model.options import parse_model

if TYPE_CHECKING:
    from simstudy.report.figure import Figure


class Fit(Tables):
    """One fitted model.

    `terms` has a row for each parameter: estimate, se, df, lower, upper and p. `status` is
    `converged`, `boundary`, `not_converged` or `failed`, and `reason` says why. `data` is the
    table that was given, and `dropped` counts the rows left out of it, by cause.
    """

    def __repr__(self) -> str:
        return str(Description(self))

    def to_dict(self) -> dict[str, Any]:
        """What it prints, as plain data for JSON."""
        return record(self)

    def to_html(self, path: str | Path | None = None) -> str:
        """One offline page with the tables and every plot, also written to `path` if given."""
        from simstudy.analysis.plots.kinds import page

        html = page(self)
        if path is not None:
            Path(path).write_text(html, encoding="utf-8")
        return html

    def plot(self, kind: str = "data", **options: Any) -> "Figure":
        """One of the page's plots, such as `data`, `means`, `residuals`, `qq` or `effects`."""
        from simstudy.analysis.plots.kinds import figure

        return figure(self, kind, **options)


def fit(
    data: pd.DataFrame | Mapping[str, Any] | str | PathLike[str],
    formula: str,
    *,
    alpha: float = 0.05,
    seed: int = 1,
    wide: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    value_labels: bool = True,
    **keys: Any,
) -> Fit:
    """Fit a model to a data frame or a file. `keys` are those of an entry of `models`.

    `wide` stacks columns first, as in `{"score": "week_*", "time": "week", "subject": "id"}`.
    `sheet`, `decimal` and `value_labels` go to the file's reader, and `seed` to a sampler.
    """
    spec = parse_model({"formula": formula, **keys})
    if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
        raise InputError(f"alpha: expected a number between 0 and 1, such as 0.05, not {alpha!r}")
    with located("seed"):
        seeds = np.array([whole_number(0, 2**63 - 1)(seed)])
    path = Path(data) if isinstance(data, str | PathLike) else None
    if path is None and (sheet or decimal):
        raise InputError("`sheet` and `decimal` apply to a file, not to a data frame")
    with located(file=path):
        if path is not None:
            from simstudy.reading.table import read_table

            columns = None if wide else [*spec.columns, *dict(spec.levels)]
            data = read_table(
                path,
                columns,
                sheet=sheet,
                decimal=decimal,
                value_labels=value_labels,
                identifiers=set(spec.columns) - spec.value_columns - {spec.weights},
            )
        frame = _frame(data, wide)
        cache = FitCache(to_batch(frame, spec), {"model": spec}, seeds)
        check_model(spec, cache.design("model"))
        with np.errstate(all="ignore"):
            return Fit(frame, cache.batch, cache.fitted("model"), float(alpha), path)


def _frame(data: object, wide: Mapping[str, Any] | None) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame | Mapping):
        raise InputError(f"expected a pandas DataFrame or a file's path, not {type(data).__name__}")
    frame = pd.DataFrame(data)
    for name in frame.index.names:
        if name is not None and name not in frame:
            frame = frame.assign(**{str(name): frame.index.get_level_values(name)})
    frame = frame.rename_axis([None] * frame.index.nlevels)
    if not wide:
        return frame
    from simstudy.reading.reshape import to_long

    names = {key: wide[key] for key in ("time", "subject") if key in wide}
    with located("wide"):
        return to_long(frame, {key: wide[key] for key in wide if key not in names}, **names)
