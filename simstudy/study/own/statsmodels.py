"""statsmodels as fitters: `statsmodels.ols`, `.glm`, `.gee` and `.mixedlm`.

The designs are ours, so terms have our names, and statsmodels never evaluates a formula.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

from simstudy.errors import InputError, located, unknown
from simstudy.model.build import build_design
from simstudy.model.design import Design
from simstudy.model.frames import to_batch
from simstudy.model.keys import one_of
from simstudy.model.naming import term_parameters
from simstudy.model.options import parse_process

FAMILIES = {
    "gaussian": sm.families.Gaussian,
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}
CORRELATIONS = {
    "exchangeable": sm.cov_struct.Exchangeable,
    "independence": sm.cov_struct.Independence,
    "ar1": lambda: sm.cov_struct.Autoregressive(grid=True),
}
OLS_ERRORS = ("nonrobust", "hc0", "hc1", "hc2", "hc3")
GEE_ERRORS = ("robust", "bias_reduced", "naive")


def ols(data: pd.DataFrame, formula: str, cov_type: str = "nonrobust") -> pd.DataFrame:
    design = _design(data, formula)
    errors = _choice("cov_type", cov_type, OLS_ERRORS)
    return tabulate(sm.OLS(*_gaussian(design)).fit(cov_type=errors, use_t=True))


def glm(data: pd.DataFrame, formula: str, family: str = "gaussian") -> pd.DataFrame:
    design = _design(data, formula, family)
    outcome = design.outcome
    if design.trials is not None:
        outcome = np.column_stack([outcome, design.trials - outcome])
    model = sm.GLM(outcome, _predictors(design), FAMILIES[family.lower()](), design.offset)
    return tabulate(model.fit())


def gee(
    data: pd.DataFrame,
    formula: str,
    groups: str,
    family: str = "gaussian",
    cov_struct: str = "exchangeable",
    cov_type: str = "robust",
) -> pd.DataFrame:
    """`ar1` takes a group's rows as consecutive occasions."""
    design = _design(data, formula, family)
    if design.trials is not None:
        raise InputError("statsmodels' GEE takes a binary outcome, not cbind()")
    if groups not in data:
        raise unknown("column of groups", groups, data.columns)
    model = sm.GEE(
        design.outcome,
        _predictors(design),
        data[groups].to_numpy()[design.kept],
        family=FAMILIES[family.lower()](),
        cov_struct=CORRELATIONS[_choice("cov_struct", cov_struct, CORRELATIONS)](),
        offset=design.offset,
    )
    return tabulate(model.fit(cov_type=_choice("cov_type", cov_type, GEE_ERRORS)))


def mixedlm(data: pd.DataFrame, formula: str, method: str = "reml") -> pd.DataFrame:
    design = _design(data, formula, random=1)
    (term,) = design.random
    model = sm.MixedLM(*_gaussian(design), term.group.codes, term.effects.values.T)
    result = model.fit(reml=_choice("method", method, ("reml", "ml")) == "reml")
    covariance = np.asarray(result.cov_re)
    variances = np.diag(covariance)
    with np.errstate(all="ignore"):
        correlations = covariance / np.sqrt(np.outer(variances, variances))
    estimates = [result.scale, *variances, *correlations[np.triu_indices(len(variances), 1)]]
    names = ["var(residual)", *(parameter.name for parameter in term_parameters(term))]
    fixed = tabulate(result)
    table = pd.concat([fixed, pd.DataFrame({"estimate": estimates}, index=names)])
    table.attrs = fixed.attrs
    return table


def tabulate(result: Any) -> pd.DataFrame:
    """The coefficients of a fitted statsmodels model, as a fitter returns them."""
    count = len(getattr(result, "fe_params", result.params))
    columns = {"estimate": result.params, "se": result.bse, "p": result.pvalues}
    table = pd.DataFrame(
        {name: np.asarray(values)[:count] for name, values in columns.items()}
        | {"df": result.df_resid if result.use_t else np.inf},
        index=result.model.exog_names[:count],
    )
    converged = getattr(result, "mle_retvals", {}).get("converged", True)
    if not (converged and getattr(result, "converged", True)):
        table.attrs["status"] = "not_converged"
    if not isinstance(result.model, sm.GEE | sm.RLM | sm.QuantReg):
        table.attrs["loglik"] = float(getattr(result, "llf", np.nan))
    return table


def _choice(key: str, value: str, valid: Collection[str]) -> str:
    with located(key):
        return one_of("value", valid)(value)


def _design(data: pd.DataFrame, formula: str, family: str = "gaussian", random: int = 0) -> Design:
    spec = parse_process({"formula": formula, "family": _choice("family", family, FAMILIES)})
    design = build_design(spec, to_batch(data, spec))
    if len(design.random) != random or any(term.structure != "un" for term in design.random):
        needs = "one random term, such as (1 + x | id)" if random else "no random term"
        raise InputError(f"'{formula}' must have {needs} for this fitter")
    if np.linalg.matrix_rank(design.location.values) < len(design.location.names):
        # statsmodels would return one of the many solutions.
        raise np.linalg.LinAlgError("rank deficient design: a predictor repeats the others")
    return design


def _predictors(design: Design) -> pd.DataFrame:
    return pd.DataFrame(design.location.values.T, columns=list(design.location.names))


def _gaussian(design: Design) -> tuple[Any, pd.DataFrame]:
    return design.outcome_less_offset(), _predictors(design)
