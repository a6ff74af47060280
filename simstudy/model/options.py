"""Reads the keys of a model: those that describe its data, which drawing shares, and then which
methods, errors, df and intervals apply to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.errors import InputError
from simstudy.model.data import Levels, label
from simstudy.model.expression import Expression, plain_column
from simstudy.model.families import FAMILIES
from simstudy.model.formula import Formula
from simstudy.model.formula_parser import parse_formula
from simstudy.model.keys import (
    column_name,
    column_names,
    mapping,
    one_of,
    read,
    refusal,
    true_or_false,
    whole_number,
)
from simstudy.model.spec import KEYS, ModelSpec, Residual
from simstudy.model.structures import RESIDUAL, RESIDUAL_STRUCTURES, STRUCTURES

CHOICES = {
    "method": ("ols", "wls", "reml", "ml", "agq", "laplace", "pql", "mql", "mcmc", "two_step"),
    "se": ("model", "hc0", "hc1", "hc2", "hc3", "hc4", "cr0", "cr2"),
    "df": ("residual", "satterthwaite", "normal", "kenward_roger", "between_within", "containment"),
    "interval": ("transformed", "wald", "profile"),
}
MAX_NODES = 201
MIN_SCALE_NODES = 5


def parse_process(
    keys: Mapping[str, Any], subject: tuple[str, ...] = (), time: str | None = None
) -> ModelSpec:
    """The part of a model that drawing shares, with defaults for its residual's columns."""
    formula = read(keys, "formula", parse_formula)
    if formula is None or formula.outcome is None:
        raise refusal("formula", "expected a formula with an outcome, such as 'y ~ x + (1 | id)'")
    spec = ModelSpec(
        formula,
        scale=read(keys, "scale", _one_sided),
        between=read(keys, "between", _variance_formula),
        scale_between=read(keys, "scale_between", _variance_formula),
        correlated=read(keys, "correlated", true_or_false) is not False,
        family=read(keys, "family", one_of("family", FAMILIES)) or "gaussian",
        weights=read(keys, "weights", column_name),
        levels=read(keys, "levels", lambda value: _levels(value, formula)) or (),
    )
    subject = spec.groups[0] if len(spec.groups) == 1 and not subject else subject
    residual = read(keys, "residual", lambda value: _residual(value, subject, time))
    spec = replace(spec, residual=residual)
    _check_family(spec)
    _check_names(spec)
    _check_variances(spec)
    return spec


def _one_sided(text: object) -> Formula:
    formula = parse_formula(f"~ {text}" if isinstance(text, str) and "~" not in text else text)
    if formula.outcome or formula.offsets:
        raise InputError(f"'{text}' must have no outcome and no offset, as in '~ x'")
    if not formula.fixed.intercept and not formula.fixed.terms:
        raise InputError(f"'{text}' has no coefficient")
    return formula


def _variance_formula(text: object) -> Formula | None:
    formula = _one_sided(text)
    if formula.random or not formula.fixed.intercept:
        raise InputError(f"'{text}' can hold neither a random term nor '0 +'")
    return formula if formula.fixed.terms else None


def _residual(value: object, subject: tuple[str, ...], time: str | None) -> Residual:
    keys = {"structure": value} if isinstance(value, str) else value
    keys = mapping(keys, ("structure", "time", "subject"))
    structure = read(keys, "structure", one_of("structure", RESIDUAL_STRUCTURES))
    subject = read(keys, "subject", column_names) or subject
    if structure is None or not subject:
        raise InputError("expected {structure: ar1, time: COLUMN, subject: COLUMN}")
    return Residual(structure, read(keys, "time", column_name) or time, subject)


def _levels(value: object, formula: Formula) -> Levels:
    """A list orders the outcome's categories; a mapping orders those of any columns."""
    if not isinstance(value, Mapping):
        assert formula.outcome
        if (outcome := plain_column(formula.outcome.expression)) is None:
            raise InputError("a list of levels needs a plain column as the outcome")
        value = {outcome: value}
    found = {}
    for name, items in mapping(value).items():
        items = [item.strip() for item in items.split(",")] if isinstance(items, str) else items
        found[name] = tuple(map(label, items)) if isinstance(items, Iterable) else ()
        if len(found[name]) < 2 or len(set(found[name])) < len(found[name]):
            raise refusal(name, f"expected a list of two or more different levels, not {items!r}")
    return tuple(sorted(found.items()))


def _check_family(spec: ModelSpec) -> None:
    assert spec.formula.outcome
    family = FAMILIES[spec.family]
    for key in ("scale", "between", "scale_between", "residual", "weights"):
        if getattr(spec, key) and spec.family != "gaussian":
            raise refusal(key, f"it needs the gaussian family, not {spec.family}")
    if spec.formula.outcome.calls("cbind") and family.outcome != "binary":
        raise refusal("formula", "cbind(successes, failures) needs `family: binomial`")
    if family.by_category and spec.formula.offsets:
        raise refusal("formula", f"a {spec.family} model takes no offset")


def _check_names(spec: ModelSpec) -> None:
    sources: dict[str, Expression] = {}
    for variable in spec.predictors:
        source = plain_column(variable.expression) or variable.expression
        if sources.setdefault(variable.name, source) != source:
            raise refusal("formula", f"two variables are '{variable.name}' without their spaces")
    if (RESIDUAL,) in spec.groups:
        raise refusal("formula", "a grouping factor cannot be called 'residual'")
    if len({frozenset(group) for group in spec.groups}) < len(spec.groups):
        raise refusal("formula", "a grouping factor is written in two orders, as a:b and b:a")


def _check_variances(spec: ModelSpec) -> None:
    if spec.scale and STRUCTURES[spec.residual_structure].heterogeneous:
        raise refusal(
            "scale",
            f"the {spec.residual_structure} structure has variances of its own: "
            "use cs, ar1 or toep, and put the occasion in `scale`",
        )
    for key, part in (("between", "formula"), ("scale_between", "scale")):
        bars = spec.formulas[part].random if part in spec.formulas else ()
        intercepts = [bar for bar in bars if bar.effects.intercept]
        if key in spec.formulas and (len(intercepts) != 1 or intercepts[0].is_structured):
            raise refusal(key, f"it needs exactly one random intercept, (1 | id), in `{part}`")
    if any(bar.is_structured for bar in spec.scale_random):
        raise refusal("scale", "its random effects cannot be structured")
    for bar in spec.formula.random:
        if bar.is_structured and (spec.is_location_scale or FAMILIES[spec.family].by_category):
            kind = "location-scale" if spec.is_location_scale else spec.family
            raise refusal("formula", f"a {kind} model takes no {bar.structure}() term")


def parse_model(keys: Mapping[str, Any]) -> ModelSpec:
    """A model to fit. A key that is None takes its default."""
    keys = mapping(keys, KEYS)
    spec = parse_process(keys)
    if spec.is_location_scale:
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
