"""One fit against others on the same data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis.tables import frame
from simstudy.errors import InputError
from simstudy.fit.result import STATUSES
from simstudy.infer.fit_cache import Fitter, for_likelihood
from simstudy.infer.tests.comparison import LikelihoodRatio, require_same_outcome
from simstudy.infer.tests.criteria import require_likelihood
from simstudy.infer.tests.pseudo_r2 import pseudo_r2
from simstudy.model.data import Batch, Categorical, Column
from simstudy.model.formula import Bar, Formula, Terms
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name

if TYPE_CHECKING:
    from simstudy.analysis.result import Fit

PAIR = ("smaller", "larger")


def compare(first: "Fit", second: "Fit") -> pd.Series:
    fitter = _fitter(*sorted([first, second], key=lambda fit: len(fit.terms)))
    test = LikelihoodRatio.parse("", PAIR, {}, fitter.models)
    try:
        test.check(fitter.models, {name: fitter.design(name) for name in PAIR})
    except InputError as error:
        raise InputError(error.message.replace("with `by: aic`", "by their criteria")) from None
    return pd.Series(_ratio(fitter))


def explained_shares(smaller: "Fit", larger: "Fit") -> pd.Series:
    fitter = _fitter(smaller, larger)
    require_same_outcome(PAIR, fitter.models)
    small, large = fitter.on_same_rows(PAIR)
    names = [p.name for p in large.fits.parameters if p.kind == Kind.VARIANCE]
    shares = {
        name: pseudo_r2(name, small, large)[0] for name in names if find_name(name, small.names)
    }
    return frame(shares, {"pseudo_r2": list(shares.values())})["pseudo_r2"]


def drop_each_random_term(fit: "Fit") -> pd.DataFrame:
    require_likelihood(str(fit.spec.formula), fit.spec)
    rows = {}
    for name, spec in _reductions(fit.spec):
        fitter = Fitter(fit.batch, dict(zip(PAIR, (spec, fit.spec), strict=True)))
        fitter.adopt("larger", fit.fitted)
        rows[name] = _ratio(fitter)
    if not rows:
        raise InputError("the model has no random term to drop")
    return frame(rows, list(rows.values()), "dropped").drop(columns="loglik_larger")


def _ratio(fitter: Fitter) -> dict[str, Any]:
    from scipy.special import chdtrc

    outcome, (small, large) = LikelihoodRatio("", PAIR).run(fitter, 0), fitter.comparable(PAIR)
    statistic, df = outcome.estimate.item(), outcome.df.item()
    return {
        "loglik_smaller": small.fits.loglik[0],
        "loglik_larger": large.fits.loglik[0],
        "statistic": statistic,
        "df": df,
        "p": outcome.p.item(),
        "p_chi_square": chdtrc(df, statistic),
        "likelihood": "reml" if large.spec.method == "reml" else "ml",
        "status": STATUSES[outcome.status[0]],
    }


def _fitter(smaller: "Fit", larger: "Fit") -> Fitter:
    first, second = smaller.batch, larger.batch
    shared = first.columns.keys() & second.columns.keys()
    if first.n_rows != second.n_rows or not all(
        _same(first.columns[name], second.columns[name]) for name in shared
    ):
        raise InputError("the two fits were not given the same table, so they do not compare")
    batch = Batch(first.bounds, {**first.columns, **second.columns}, row_names=first.row_names)
    fitter = Fitter(batch, {"smaller": smaller.spec, "larger": larger.spec}, np.array([1]))
    for name, fit in zip(PAIR, (smaller, larger), strict=True):
        fitter.adopt(name, fit.fitted)
    return fitter


def _same(first: Column, second: Column) -> bool:
    values = (c.codes if isinstance(c, Categorical) else c for c in (first, second))
    return np.array_equal(*values, equal_nan=True)  # type: ignore[misc, arg-type]


def _reductions(spec: ModelSpec) -> Iterator[tuple[str, ModelSpec]]:
    """The model without each random slope, and without each term that has none."""
    for key, varying in (("formula", "between"), ("scale", "scale_between")):
        formula: Formula | None = getattr(spec, key)
        for place, bar in enumerate(formula.random if formula else ()):
            assert formula is not None
            for name, rest in _smaller_effects(bar):
                kept = (replace(bar, effects=rest),) if rest.intercept or rest.terms else ()
                bars = (*formula.random[:place], *kept, *formula.random[place + 1 :])
                changes: dict[str, Any] = {key: replace(formula, random=bars)}
                if bar.effects.intercept and not rest.intercept:
                    changes[varying] = None
                reduced = for_likelihood(replace(spec, **changes), spec.method, spec.nagq)
                yield f"{'scale.' * (key == 'scale')}{name} | {bar.name}", reduced


def _smaller_effects(bar: Bar) -> Iterator[tuple[str, Terms]]:
    intercept, terms = bar.effects.intercept, bar.effects.terms
    names = [":".join(variable.name for variable in term) for term in terms]
    if bar.structure not in ("un", "diag"):
        yield " + ".join(["Intercept"] * intercept + names), Terms(False, ())
        return
    if intercept and (not terms or bar.structure == "diag"):
        yield "Intercept", Terms(False, terms)
    for name, term in zip(names, terms, strict=True):
        if not any(set(term) < set(other) for other in terms):
            yield name, Terms(intercept, tuple(other for other in terms if other != term))
