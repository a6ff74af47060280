"""Reads a model to fit: which methods, errors, df and intervals apply to it, and the defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.errors import InputError, located
from simstudy.model.keys import column_names, mapping, one_of, read, refusal, whole_number
from simstudy.model.process import parse_process
from simstudy.model.spec import KEYS, ModelSpec

METHODS = ("ols", "wls", "reml", "ml", "agq", "laplace", "pql", "mql", "mcmc", "two_step")
STANDARD_ERRORS = ("model", "hc0", "hc1", "hc2", "hc3", "hc4", "cr0", "cr2")
DF_METHODS = (
    "residual", "satterthwaite", "normal", "kenward_roger", "between_within", "containment",
)  # fmt: skip
INTERVALS = ("transformed", "wald", "profile")
MAX_NODES = 201
MIN_SCALE_NODES = 5


def parse_model(keys: Mapping[str, Any]) -> ModelSpec:
    """A model to fit. A key that is None takes its default."""
    keys = mapping(keys, KEYS)
    spec = parse_process(keys)
    _check_location_scale(spec)
    method = read(keys, "method", one_of("method", METHODS))
    nagq = read(keys, "nagq", whole_number(1, MAX_NODES))
    spec = replace(spec, method=_method(spec, method, nagq), nagq=nagq)
    spec = replace(
        spec,
        se=_option(keys, "se", STANDARD_ERRORS, _standard_errors(spec), spec),
        cluster=read(keys, "cluster", column_names),
        interval=_option(keys, "interval", INTERVALS, _intervals(spec), spec),
        priors=read(keys, "priors", _priors) or (),
        chains=read(keys, "chains", whole_number(1, 64)),
        draws=read(keys, "draws", whole_number(20, 1_000_000)),
    )
    clustered = spec.se.startswith("cr")
    if clustered and not (spec.cluster or spec.groups or spec.residual):
        raise refusal("se", f"{spec.se} needs units: add `cluster: COLUMN`")
    if spec.cluster and not clustered:
        raise refusal("cluster", "it is used only with `se: cr0` or `se: cr2`")
    for key in ("priors", "chains", "draws"):
        if getattr(spec, key) and spec.method != "mcmc":
            raise refusal(key, "it is used only with `method: mcmc`")
    return replace(spec, df=_option(keys, "df", DF_METHODS, _df_methods(spec), spec))


def _priors(value: object) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((name, str(prior).strip()) for name, prior in mapping(value).items()))


def _check_location_scale(spec: ModelSpec) -> None:
    if not spec.is_location_scale:
        return
    key = "scale" if spec.scale_random else "between"
    if len(spec.groups) > 1:
        groups = " and ".join(":".join(group) for group in spec.groups)
        raise refusal(key, f"a location-scale fit has one grouping factor, not {groups}")
    if spec.residual:
        raise refusal("residual", "a location-scale fit takes no residual structure")
    effects = [bar.effects for bar in spec.scale_random]
    if effects and (
        not any(e.intercept for e in effects) or sum(len(e.terms) for e in effects) > 1
    ):
        raise refusal(key, "its random part must be an intercept and at most one slope")


def _method(spec: ModelSpec, method: str | None, nagq: int | None) -> str:
    if spec.family != "gaussian":
        allowed = ["ml", "agq", "laplace", "pql", "mql", "mcmc"]
        if nagq and not method:
            method = "agq" if nagq > 1 else "laplace"
    elif spec.is_location_scale:
        allowed = ["ml", "mcmc"]
    elif spec.is_regression:
        allowed = ["wls" if spec.weights else "ols", "ml", "reml", "mcmc"]
    else:
        allowed = ["reml", "ml", "mcmc"]
        if len(spec.groups) == 1 and not (spec.scale or spec.residual or spec.weights):
            allowed.append("two_step")
    with located("method"):
        method = _allowed(method, allowed, f"this {spec.family} model")
    if method == "two_step" and spec.formula.offsets:
        raise refusal("method", "two_step takes no offset")
    if nagq is not None:
        if spec.scale_random and nagq < MIN_SCALE_NODES:
            raise refusal("nagq", f"a random scale needs at least {MIN_SCALE_NODES} nodes")
        integrates = spec.family != "gaussian" and method in ("ml", "agq", "mcmc")
        if not (spec.is_location_scale or integrates or (method, nagq) == ("laplace", 1)):
            raise refusal("nagq", f"{method} uses no quadrature for this model")
    return method


def _standard_errors(spec: ModelSpec) -> Sequence[str]:
    if spec.family != "gaussian" or spec.is_location_scale or spec.method in ("mcmc", "two_step"):
        return ["model"]
    return ["model", "cr0", "cr2"] if spec.groups or spec.residual else STANDARD_ERRORS


def _intervals(spec: ModelSpec) -> Sequence[str]:
    if spec.method == "mcmc":
        return INTERVALS[:1]
    return INTERVALS[:2] if spec.method in ("pql", "mql", "two_step") else INTERVALS


def _df_methods(spec: ModelSpec) -> Sequence[str]:
    if spec.method in ("mcmc", "two_step"):
        return ["normal" if spec.method == "mcmc" else "residual"]
    counted = ["between_within", "containment"] if spec.groups or spec.residual else []
    if spec.family != "gaussian" or spec.is_location_scale:
        return ["normal", "residual", *counted]
    if spec.method in ("ols", "wls"):
        return ["residual", "normal", "satterthwaite"]
    adjusted = ["kenward_roger"] if spec.method == "reml" and spec.se == "model" else []
    return ["satterthwaite", *adjusted, "residual", "normal", *counted]


def _option(
    keys: Mapping[str, Any], key: str, known: Sequence[str], allowed: Sequence[str], spec: ModelSpec
) -> str:
    value = read(keys, key, one_of(key, known))
    errors = "" if spec.se == "model" else f" with {spec.se} errors"
    with located(key):
        return _allowed(value, allowed, f"this {spec.family} model by {spec.method}{errors}")


def _allowed(value: str | None, allowed: Sequence[str], model: str) -> str:
    """The first that is allowed is the default."""
    if value is not None and value not in allowed:
        raise InputError(f"'{value}' does not apply to {model}. Use: {', '.join(allowed)}")
    return value or allowed[0]
