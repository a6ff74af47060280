"""A fit of pilot data becomes a condition: estimates as truths, and the design as factors."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.model.data import as_categorical
from simstudy.model.expression import Call, Name, calls_in, names_in
from simstudy.model.options import parse_model
from simstudy.model.spec import KEYS, PROCESS_KEYS, ModelSpec
from simstudy.planning.pilot_design import PilotDesign
from simstudy.study.condition.files import new_path
from simstudy.study.condition.yaml_text import to_text
from simstudy.study.load import load_study

if TYPE_CHECKING:
    from simstudy.analysis.fit import Fit

HEADER = """\
# The truths are a pilot's estimates, and as uncertain as they are. Put the smallest effect that
# matters in the place of the one that you will test.
"""


def pilot(fit: "Fit", name: str | Path, *, resample: bool = True) -> Path:
    """Write the condition `conditions/NAME.yaml`, or the given file, and return its path.

    With `resample`, predictors are drawn by cluster from the rows that were fitted, which are
    copied beside the condition without their outcomes. Otherwise, and with several grouping
    factors, each predictor gets a distribution of its own and no data are copied.
    """
    _check(fit)
    path = new_path(name)
    table = path.with_name(f"{path.stem}_predictors.parquet")
    design = PilotDesign(_predictors(fit), fit.spec, resample)
    if design.resample and table.exists():
        raise InputError(f"{table} exists already: choose another name, or remove it")
    path.parent.mkdir(parents=True, exist_ok=True)
    if design.resample:
        design.frame.to_parquet(table, index=False)
    path.write_text(HEADER + to_text(_condition(fit, design, table.name)), encoding="utf-8")
    try:
        load_study(path)
    except InputError as error:
        for written in (path, table) if design.resample else (path,):
            written.unlink()
        error.file = "this fit gives no valid condition"
        raise
    return path


def _check(fit: "Fit") -> None:
    if not fit.usable:
        raise InputError(f"this fit has no estimates to take as truths: {fit.reason}")
    if fit.spec.method == "two_step":
        raise InputError("two_step estimates no variances: fit the mixed model instead")
    for variable in fit.spec.predictors:
        if any(not call.keyword("raw") for call in calls_in(variable.expression, "poly")):
            raise InputError(
                f"the coefficients of {variable.name} change with the sample's size: "
                "fit x + I(x^2), or add raw=TRUE"
            )


def _predictors(fit: "Fit") -> pd.DataFrame:
    """The rows that were fitted, with each category's levels in the order that the fit used."""
    assert fit.spec.formula.outcome
    outcome, stated = names_in(fit.spec.formula.outcome.expression)[0], dict(fit.spec.levels)
    columns = {}
    for name in fit.spec.columns:
        column = fit.batch.columns[name][fit.design.kept]
        if name in stated or not isinstance(column, np.ndarray):
            column = as_categorical(column)
            column = column.relevel(stated.get(name) or column.used_levels())
            column = pd.Categorical.from_codes(column.codes, column.levels)
        columns[name] = column
    if failures := _failures(fit.spec):
        columns[f"{outcome}_trials"] = columns[outcome] + columns.pop(failures)
    return pd.DataFrame(columns).drop(columns=outcome)


def _failures(spec: ModelSpec) -> str | None:
    """The second column of `cbind(successes, failures)`, which must be drawn as trials."""
    match spec.formula.outcome and spec.formula.outcome.expression:
        case Call("cbind", (Name(), Name(failures))):
            return failures
    return None


def _condition(fit: "Fit", design: PilotDesign, table: str) -> dict[str, Any]:
    model = _model_keys(fit.spec)
    process = {key: model[key] for key in PROCESS_KEYS if key in model and key != "levels"}
    if fit.design.categories and fit.design.categories != ("0", "1"):
        process["levels"] = list(fit.design.categories)
    # A correlation with a variance of 0 has no estimate, and needs no truth.
    estimates = fit.terms["estimate"].dropna()
    # A rounded correlation could leave the matrices that a boundary fit lies on the edge of.
    digits = 6 if fit.status == "converged" else 17
    data = {
        "units": design.units,
        "crossed": design.crossed,
        "resample": design.resample and {"file": table} | design.resample,
        "variables": design.variables,
        **process,
        "missing": f"bernoulli({design.empty:.4g})" if design.empty > 1e-9 else None,
        "truth": {name: float(f"{value:.{digits}g}") for name, value in estimates.items()},
    }
    source = f" of {fit.path.name}" if fit.path else ""
    return {
        "description": f"From a pilot fit{source}",
        "replications": 1000,
        "alpha": fit.alpha,
        "factors": design.factors,
        "data": {key: value for key, value in data.items() if value or value is False},
        "models": {"planned": model},
    }


def _model_keys(spec: ModelSpec) -> dict[str, Any]:
    """The keys that give this model, without those at their defaults."""
    keys: dict[str, Any] = {key: getattr(spec, key) for key in KEYS}
    keys |= {key: str(formula) for key, formula in spec.formulas.items()}
    keys["levels"] = {name: list(levels) for name, levels in spec.levels} or None
    keys["priors"] = dict(spec.priors) or None
    keys["cluster"] = spec.cluster and ":".join(spec.cluster)
    if spec.residual:
        residual = spec.residual._asdict() | {"subject": ":".join(spec.residual.subject)}
        keys["residual"] = {key: value for key, value in residual.items() if value}
    for key in reversed(KEYS):
        if _gives(spec, keys | {key: None}):
            del keys[key]
    if _failures(spec) and spec.formula.outcome:
        outcome = names_in(spec.formula.outcome.expression)[0]
        right = str(spec.formula).partition("~")[2]
        keys["formula"] = f"cbind(`{outcome}`, `{outcome}_trials` - `{outcome}`) ~{right}"
    return keys


def _gives(spec: ModelSpec, keys: dict[str, Any]) -> bool:
    try:
        return parse_model(keys) == spec
    except InputError:
        return False
