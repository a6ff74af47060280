"""A model that a user's own function fits, one data set at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.fit.result import STATUSES
from simstudy.infer.outcome import MEASURES, Outcome
from simstudy.model.data import Batch
from simstudy.model.keys import mapping
from simstudy.model.options import parse_process
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name, normalise
from simstudy.numeric.arrays import Floats, Ints
from simstudy.study.own.method import Method, attempt
from simstudy.study.own.randomness import keeping_random_state
from simstudy.study.spec import UNTESTED

# The arguments that are read as in any model, to decide its truths.
_DESCRIBING = ("formula", "scale", "between", "scale_between", "family", "weights", "levels")


@dataclass
class _Fit:
    status: str
    reason: str = ""
    # By term, the values of `MEASURES`.
    rows: dict[str, Floats] = field(default_factory=dict)
    loglik: float = np.nan


@dataclass(frozen=True)
class OwnModel:
    """Its function may change the frames that it is given."""

    method: Method
    # What its `formula` and `family` describe, if it has a formula.
    spec: ModelSpec | None

    @property
    def takes_alpha(self) -> bool:
        return "alpha" in self.method.takes

    def content(self) -> list[Any]:
        return self.method.content()

    def frames_of(self, batch: Batch) -> Iterator[Any]:
        """Each drawn data set by itself. Cutting up one table is quicker than making many."""
        from simstudy.model.frames import to_frame

        table = to_frame(replace(batch, bounds=batch.bounds[[0, -1]]), 0, filter(None, [self.spec]))
        for start, stop in pairwise(batch.bounds.tolist()):
            yield table.iloc[start:stop].reset_index(drop=True)

    def find_terms(self, frames: Iterable[Any], known: Sequence[str], alpha: float) -> list[str]:
        """The terms that it gives on sample data, in the spelling of `known` where they have one.

        If it raises on all of them, the run goes ahead and counts the failures.
        """
        with keeping_random_state():
            for seed, frame in enumerate(frames):
                if rows := self._fit_one(frame, seed, alpha, strict=True).rows:
                    return [find_name(term, known) or term for term in rows]
        return list(known) or ["estimate"]

    def fit(
        self, frames: Iterable[Any], terms: tuple[str, ...], alpha: float, seeds: Ints
    ) -> Outcome:
        """A data set that could not be drawn is None."""
        with keeping_random_state():
            fits = [
                _Fit("failed") if frame is None else self._fit_one(frame, seed, alpha)
                for frame, seed in zip(frames, seeds.tolist(), strict=True)
            ]
        return _gather(fits, terms, alpha)

    def _fit_one(self, frame: Any, seed: int, alpha: float, strict: bool = False) -> _Fit:
        """With `strict`, a result of the wrong form is an error rather than a failed fit."""
        fit, note = attempt(lambda: self._read(self.method.call(frame, seed, alpha)), strict)
        fit = fit or _Fit("failed")
        fit.reason = fit.reason or note
        return fit

    def _read(self, result: Any) -> _Fit:
        if hasattr(result, "params") and hasattr(result, "bse"):
            from simstudy.study.own.statsmodels import tabulate

            result = tabulate(result)
        try:
            return _read_table(result, self.takes_alpha)
        except (TypeError, ValueError) as error:
            raise InputError(f"the result of {self.method.name}: {error}") from None


def parse_own_model(method: Method) -> OwnModel:
    described = mapping({key: method.arguments.get(key) for key in _DESCRIBING})
    # Libraries run the code in a formula, so one from a condition must pass our allow-list.
    return OwnModel(method, parse_process(described) if "formula" in described else None)


def t_limits(estimate: Floats, se: Floats, df: Floats, alpha: float) -> tuple[Floats, Floats]:
    from scipy.special import stdtrit

    margin = -stdtrit(df, alpha / 2) * se
    return estimate - margin, estimate + margin


def coded_reasons(texts: Sequence[str]) -> dict[str, Any]:
    """An outcome's `reason` and `reasons`, from a text for each data set."""
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    return {"reason": np.array([codes[text] for text in texts], np.int32), "reasons": tuple(codes)}


def _gather(fits: Sequence[_Fit], terms: tuple[str, ...], alpha: float) -> Outcome:
    """Tests and intervals that a fitter leaves out come from its standard errors."""
    from scipy.special import stdtr

    places = {normalise(term): place for place, term in enumerate(terms)}
    values = np.full((len(MEASURES), len(fits), len(terms)), np.nan)
    for index, fit in enumerate(fits):
        if new := [term for term in fit.rows if normalise(term) not in places]:
            fit.status = "failed"
            fit.reason = f"it gave the term '{new[0]}', which its first result lacked"
            continue
        for term, row in fit.rows.items():
            values[:, index, places[normalise(term)]] = row
    estimate, se, df, lower, upper, p = values
    # A variance gets neither: Wald's test and interval do not hold for it.
    wald = np.array([not term.startswith(UNTESTED) for term in terms])
    df[np.isnan(df) & ~np.isnan(se) & wald] = np.inf
    with np.errstate(all="ignore"):
        np.copyto(p, 2 * stdtr(df, -np.abs(estimate / se)), where=np.isnan(p))
        no_interval = np.isnan(lower) & np.isnan(upper)
        for limit, computed in zip((lower, upper), t_limits(estimate, se, df, alpha), strict=True):
            np.copyto(limit, computed, where=no_interval)
    status = np.array([STATUSES.index(fit.status) for fit in fits], np.int8)
    loglik = np.array([fit.loglik for fit in fits], float)
    reasons = coded_reasons([fit.reason for fit in fits])
    return Outcome(terms, estimate, se, df, lower, upper, p, status, loglik, **reasons)


def _read_table(result: Any, takes_alpha: bool) -> _Fit:
    import pandas as pd

    table = result.to_frame("estimate") if isinstance(result, pd.Series) else result
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"expected a DataFrame with a row for each term, not {type(table).__name__}"
        )
    if "term" in (columns := table.columns.tolist()):
        table = table.set_index(columns.pop(columns.index("term")))
    terms = table.index.tolist()
    for column in columns:
        if column not in MEASURES:
            raise unknown("column", column, ("term", *MEASURES))
    if "estimate" not in columns or not all(isinstance(term, str) for term in terms):
        raise ValueError("it needs the column 'estimate', and terms as its index or column 'term'")
    if {"lower", "upper"} & set(columns) and not takes_alpha:
        raise ValueError("a fitter that gives `lower` and `upper` must take the argument `alpha`")
    values = np.full((len(terms), len(MEASURES)), np.nan)
    values[:, [MEASURES.index(column) for column in columns]] = table.to_numpy(float)
    rows = dict(zip(map(_our_spelling, terms), values, strict=True))
    if len(rows) < len(terms):
        raise ValueError("it gives a term twice")
    if not np.isfinite(values[:, 0]).any():
        return _Fit("failed", "it gave no finite estimate", rows)
    status = result.attrs.get("status", "converged")
    if status not in STATUSES:
        raise unknown("status", status, STATUSES)
    reason = str(result.attrs.get("reason", ""))
    return _Fit(status, reason, rows, float(result.attrs.get("loglik", np.nan)))


def _our_spelling(term: str) -> str:
    """statsmodels says `const` and `arm[T.drug]`."""
    return "Intercept" if term == "const" else re.sub(r"\s", "", term.replace("[T.", "["))
