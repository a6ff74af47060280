"""What a generating formula says of its outcome: its name, its categories and its lag."""

import re
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.population import Population
from simstudy.model.expression import Call, Expression, Name, names_in
from simstudy.model.families import FAMILIES
from simstudy.model.formula import squeeze
from simstudy.model.functions import expit
from simstudy.model.keys import refusal
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

# The transformations that a drawn outcome may have, and what undoes them.
INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda values: 10.0**values,
    "log1p": np.expm1,
    "logit": expit,
}


class Outcome(NamedTuple):
    name: str
    transform: str = ""
    trials: Expression | None = None
    # Its categories, as numbers where all of them are.
    levels: tuple[float | str, ...] = ()


def parse_outcome(model: ModelSpec, truth: Mapping[str, Any]) -> Outcome:
    assert model.formula.outcome
    match model.formula.outcome.expression:
        case Name(name):
            labels = _levels(model, name, truth)
            if labels and all(re.fullmatch(r"0|-?[1-9]\d{0,9}", text) for text in labels):
                return Outcome(name, levels=tuple(map(float, labels)))
            return Outcome(name, levels=labels)
        case Call(function, (Name(name),)) if function in INVERSES and model.family == "gaussian":
            outcome = Outcome(name, transform=function)
        case Call("cbind", (Name(name), Call("-", (trials, Name(again))))) if name == again:
            outcome = Outcome(name, trials=trials)
        case _:
            raise InputError(
                f"cannot draw the outcome of '{model.formula}': write a name, cbind(y, trials - y) "
                f"or, for a gaussian one, a name inside one of {', '.join(INVERSES)}"
            )
    if model.levels:
        raise InputError("`levels` needs a plain name as the outcome")
    return outcome


def uses_lag(population: Population, model: ModelSpec, outcome: str) -> bool:
    """Whether anything depends on the outcome, which it may do only through `lag`."""
    sources = [(f"variables.{name}", expression) for name, expression in population.variables]
    for key, formula in model.formulas.items():
        sources += [(key, variable.expression) for variable in formula.predictors]
    for key, expression in sources:
        if not _is_past(expression, outcome):
            raise refusal(key, f"the outcome is not drawn yet: only lag({outcome}) can be used")
    following = {outcome}
    for name, expression in population.variables:
        if following.intersection(names_in(expression)):
            following.add(name)
    units = chain(*model.groups, model.residual.columns if model.residual else ())
    for name in following.intersection(units):
        raise InputError(f"'{name}' depends on the outcome, so it cannot group or order its rows")
    return any(outcome in names_in(expression) for _, expression in sources)


def _is_past(expression: Expression, outcome: str, lagged: bool = False) -> bool:
    if outcome not in names_in(expression):
        return True
    if not isinstance(expression, Call):
        return lagged
    inside = lagged or expression.function == "lag"
    return (
        expression.function not in ("mean", "sd", "scale")
        and all(_is_past(argument, outcome, inside) for argument in expression.arguments)
        and all(_is_past(value, outcome, lagged) for _, value in expression.keywords)
    )


def _levels(model: ModelSpec, outcome: str, truth: Mapping[str, object]) -> tuple[str, ...]:
    """The categories that `levels` states, or else that the truths' names imply."""
    stated, family = dict(model.levels), FAMILIES[model.family]
    with located("levels"):
        if stated.keys() - {outcome} or (stated and not family.has_levels):
            raise InputError("only a categorical outcome has them: write factor(x, levels=[...])")
        if family.outcome == "binary" and len(stated.get(outcome, "01")) != 2:
            raise InputError("a binary outcome has two, the event last")
    names = [squeeze(name) for name in truth]
    if stated or family.outcome != "category":
        return stated.get(outcome, ())
    if family.has_thresholds:
        n_cuts = sum(name.startswith("threshold") for name in names)
        return tuple(str(level + 1) for level in range(max(n_cuts, 1) + 1))
    found = {match[1] for name in names if (match := re.match(r"([^.(]+)\.", name))}
    if not found:
        raise InputError("a multinomial outcome needs `levels`, and truths such as yes.Intercept")
    if all(level.isdecimal() for level in found):
        numbers = sorted(map(int, found))
        return tuple(map(str, [numbers[0] - 1, *numbers]))
    return ("reference", *sorted(found))
