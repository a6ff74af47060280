"""Reads a model to fit: which methods, errors, df and intervals apply to it, and the defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.model.keys import column_names, mapping, one_of, read, refusal, whole_number
from simstudy.model.process import parse_process
from simstudy.model.spec import KEYS, ModelSpec

CHOICES = {
    "method": ("ols", "wls", "reml", "ml", "agq", "laplace", "pql", "mql", "mcmc", "two_step"),
    "se": ("model", "hc0", "hc1", "hc2", "hc3", "hc4", "cr0", "cr2"),
    "df": ("residual", "satterthwaite", "normal", "kenward_roger", "between_within", "containment"),
    "interval": ("transformed", "wald", "profile"),
}
MAX_NODES = 201
MIN_SCALE_NODES = 5


def parse_model(keys: Mapping[str, Any]) -> ModelSpec:
    """A model to fit. A key that is None takes its default."""
    keys = mapping(keys, KEYS)
    spec = parse_process(keys)
    _check_location_scale(spec)
    nagq = read(keys, "nagq", whole_number(1, MAX_NODES))
    if nagq and spec.family != "gaussian":
        keys.setdefault("method", "agq" if nagq > 1 else "laplace")
    model = f"this {spec.family} model"
    spec = replace(spec, method=_option(keys, "method", _methods(spec), model), nagq=nagq)
    _check_method(spec)
    model += f" by {spec.method}"
    spec = replace(
        spec,
        se=_option(keys, "se", _standard_errors(spec), model),
        cluster=read(keys, "cluster", column_names),
        interval=_option(keys, "interval", _intervals(spec), model),
        priors=read(keys, "priors", _priors) or (),
        chains=read(keys, "chains", whole_number(1, 64)),
        draws=read(keys, "draws", whole_number(20, 1_000_000)),
    )
    _check_companions(spec)
    model += "" if spec.se == "model" else f" with {spec.se} errors"
    return replace(spec, df=_option(keys, "df", _df_methods(spec), model))


def _option(keys: Mapping[str, Any], key: str, allowed: Sequence[str], model: str) -> str:
    """The first that is allowed is the default. `model` describes it for a refusal."""
    value = read(keys, key, one_of(key, CHOICES[key])) or allowed[0]
    if value not in allowed:
        raise refusal(key, f"'{value}' does not apply to {model}. Use: {', '.join(allowed)}")
    return value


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
    has_intercept = any(bar.effects.intercept for bar in spec.scale_random)
    n_slopes = sum(len(bar.effects.terms) for bar in spec.scale_random)
    if spec.scale_random and (not has_intercept or n_slopes > 1):
        raise refusal(key, "its random part must be an intercept and at most one slope")


def _check_method(spec: ModelSpec) -> None:
    method, nagq = spec.method, spec.nagq
    if method == "two_step" and spec.formula.offsets:
        raise refusal("method", "two_step takes no offset")
    if nagq and spec.scale_random and nagq < MIN_SCALE_NODES:
        raise refusal("nagq", f"a random scale needs at least {MIN_SCALE_NODES} nodes")
    integrates = spec.family != "gaussian" and method in ("ml", "agq", "mcmc")
    if nagq and not (spec.is_location_scale or integrates or (method, nagq) == ("laplace", 1)):
        raise refusal("nagq", f"{method} uses no quadrature for this model")


def _check_companions(spec: ModelSpec) -> None:
    """Some keys have a meaning only beside another."""
    clustered = spec.se.startswith("cr")
    if clustered and not (spec.cluster or spec.groups or spec.residual):
        raise refusal("se", f"{spec.se} needs units: add `cluster: COLUMN`")
    if spec.cluster and not clustered:
        raise refusal("cluster", "it is used only with `se: cr0` or `se: cr2`")
    for key in ("priors", "chains", "draws"):
        if getattr(spec, key) and spec.method != "mcmc":
            raise refusal(key, "it is used only with `method: mcmc`")


def _methods(spec: ModelSpec) -> Sequence[str]:
    """Those that apply, the default first. So too for the errors, intervals and df below."""
    if spec.family != "gaussian":
        return ["ml", "agq", "laplace", "pql", "mql", "mcmc"]
    if spec.is_location_scale:
        return ["ml", "mcmc"]
    if spec.is_regression:
        return ["wls" if spec.weights else "ols", "ml", "reml", "mcmc"]
    if len(spec.groups) == 1 and not (spec.scale or spec.residual or spec.weights):
        return ["reml", "ml", "mcmc", "two_step"]
    return ["reml", "ml", "mcmc"]


def _standard_errors(spec: ModelSpec) -> Sequence[str]:
    if spec.family != "gaussian" or spec.is_location_scale or spec.method in ("mcmc", "two_step"):
        return ["model"]
    return ["model", "cr0", "cr2"] if spec.groups or spec.residual else CHOICES["se"]


def _intervals(spec: ModelSpec) -> Sequence[str]:
    if spec.method == "mcmc":
        return ["transformed"]
    has_likelihood = spec.method not in ("pql", "mql", "two_step")
    return CHOICES["interval"] if has_likelihood else ["transformed", "wald"]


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
