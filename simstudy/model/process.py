"""Reads the keys of a model that describe its data, which drawing and fitting share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from simstudy.errors import InputError
from simstudy.model.data import label
from simstudy.model.expression import Name, is_call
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
)
from simstudy.model.spec import ModelSpec, Residual
from simstudy.model.structures import RESIDUAL, RESIDUAL_STRUCTURES, STRUCTURES


def parse_process(keys: Mapping[str, Any], subject: tuple[str, ...] = ()) -> ModelSpec:
    """The part of a model that drawing shares. `subject` is the residual's default one."""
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
    spec = replace(spec, residual=read(keys, "residual", lambda value: _residual(value, subject)))
    _check_family(spec)
    _check_groups(spec)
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


def _residual(value: object, subject: tuple[str, ...]) -> Residual:
    keys = {"structure": value} if isinstance(value, str) else value
    keys = mapping(keys, ("structure", "time", "subject"))
    structure = read(keys, "structure", one_of("structure", RESIDUAL_STRUCTURES))
    subject = read(keys, "subject", column_names) or subject
    if structure is None or not subject:
        raise InputError("expected {structure: ar1, time: COLUMN, subject: COLUMN}")
    return Residual(structure, read(keys, "time", column_name), subject)


def _levels(value: object, formula: Formula) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """A list orders the outcome's categories; a mapping orders those of any columns."""
    if not isinstance(value, Mapping):
        assert formula.outcome
        outcome = formula.outcome.expression
        if is_call(outcome, "factor"):
            outcome = outcome.arguments[0]
        if not isinstance(outcome, Name):
            raise InputError("a list of levels needs a plain column as the outcome")
        value = {outcome.name: value}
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


def _check_groups(spec: ModelSpec) -> None:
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
