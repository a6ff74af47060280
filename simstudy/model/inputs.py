"""All that a model reads in every row, checked: its outcome, predictors, weights and occasions."""

from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError, located
from simstudy.model.data import Categorical, as_categorical, label
from simstudy.model.expression import Call, Expression, Name, is_call, names_in
from simstudy.model.families import FAMILIES
from simstudy.model.formula import Variable
from simstudy.model.functions import check_arguments
from simstudy.model.grouping import group_rows, positions
from simstudy.model.spec import Residual
from simstudy.model.structures import STRUCTURES
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Floats

MAX_CATEGORIES = 100
MAX_OCCASIONS = 100


class Response(NamedTuple):
    values: Floats
    # A binary outcome's categories are the non-event and then the event.
    categories: tuple[str, ...] = ()
    trials: Floats | None = None


def read_outcome(variables: Variables) -> Response:
    outcome, kind = variables.spec.formula.outcome, FAMILIES[variables.spec.family].outcome
    assert outcome
    expression, name = outcome.expression, outcome.name
    if is_call(expression, "cbind"):
        return _successes(variables, expression)
    if kind == "category":
        return _categories(variables.categories(expression, name), name)
    if kind == "binary":
        return _binary(variables, expression, name)
    if kind == "number":
        return Response(variables.numbers(expression, name))
    return Response(_counts(variables, expression, name))


def _counts(variables: Variables, expression: Expression, name: str) -> Floats:
    values = variables.numbers(expression, name)
    variables.forbid(
        (values < 0) | (values != np.floor(values)),
        lambda row: f"{name} is {label(values[row])}, but a count is a whole number from 0",
    )
    return values


def _successes(variables: Variables, call: Call) -> Response:
    check_arguments(call, (2,), ())
    successes = _counts(variables, call.arguments[0], "the number of successes")
    trials = successes + variables.numbers(call.arguments[1], "the number of failures")
    variables.forbid(
        trials < successes,
        lambda row: f"more successes ({label(successes[row])}) than trials ({label(trials[row])})",
    )
    _counts(variables, call.arguments[1], "the number of failures")
    variables.leave_out(trials == 0)
    return Response(successes, trials=trials)


def _categories(column: Categorical, name: str) -> Response:
    if not 2 <= len(column.levels) <= MAX_CATEGORIES:
        raise InputError(
            f"the outcome '{name}' has {len(column.levels):,} categories "
            f"({', '.join(column.levels[:5])}), but needs from 2 to {MAX_CATEGORIES}"
        )
    return Response(column.codes.astype(float), column.levels)


def _binary(variables: Variables, expression: Expression, name: str) -> Response:
    values = variables.get(expression, name)
    if isinstance(values, Categorical):
        return _binary_labels(variables, values, name)
    numbers = variables.numbers(expression, name)
    sample = variables.sample
    low = sample.batch.remember(
        ("lowest", expression), names_in(expression), lambda: _lowest(sample.numbers(expression))
    )
    variables.forbid(
        (numbers != low) & (numbers != low + 1),
        lambda row: (
            f"{name} is {label(numbers[row])}, but a binary outcome is 0/1, 1/2 or two labels; "
            "for counts write cbind(successes, failures)"
        ),
    )
    return Response(numbers - low if low else numbers, (str(low), str(low + 1)))


def _lowest(values: Floats) -> int:
    """The code of the non-event: 1 where the outcome is coded 1/2."""
    return int(2 in values and 0 not in values)


def _binary_labels(variables: Variables, column: Categorical, name: str) -> Response:
    if len(column.levels) < 2:
        raise InputError(f"the outcome '{name}' never varies: state both `levels`, the event last")
    usual = np.sort(np.argsort(-column.counts(), kind="stable")[:2])
    if len(column.levels) > 2 and variables.batch.is_drawn:
        raise InputError(f"the outcome '{name}' has {len(column.levels)} categories, not two")
    levels = tuple(column.levels[code] for code in usual)
    binary = column.relevel(levels)
    variables.forbid(
        binary.codes < 0,
        lambda row: (
            f"{name} is '{column.levels[column.codes[row]]}', "
            f"but a binary outcome has two levels: '{levels[0]}' and '{levels[1]}'"
        ),
    )
    return Response(binary.codes.astype(float), levels)


def read_predictors(
    variables: Variables,
) -> tuple[dict[Variable, Values], Floats | None, Categorical | None]:
    """Each variable's values, the weights, and each row's occasion in the residual's structure."""
    spec, values = variables.spec, {}
    for key, formula in spec.formulas.items():
        with located(key):
            for variable in formula.predictors:
                values[variable] = variables.get(variable.expression, variable.name)
            for bar in formula.random:
                variables.require_units(bar.group)
    with located("levels"):
        for name, _ in spec.levels:
            variables.batch.column(name)
    with located("cluster"):
        variables.require_units(spec.cluster or ())
    with located("weights"):
        weights = _weights(variables, spec.weights) if spec.weights else None
    with located("residual"):
        times = _times(variables, spec.residual) if spec.residual else None
    return values, weights, times


def _weights(variables: Variables, name: str) -> Floats:
    weights = variables.numbers(Name(name), name)
    variables.forbid(weights < 0, lambda row: f"the weight {name} is {weights[row]:g}")
    variables.leave_out(weights == 0)
    return weights


def _times(variables: Variables, residual: Residual) -> Categorical:
    batch, time, structure = variables.batch, residual.time, STRUCTURES[residual.structure]
    variables.require_units(residual.subject)
    if time is None:
        if residual.structure != "cs":
            raise InputError(f"the {residual.structure} structure needs `time: COLUMN`")
        return _counted(positions(group_rows(batch, residual.subject), batch.bounds))
    if time in batch.units and time not in batch.levels and structure.open_ended:
        # Subjects differ in length, and may be longer than any in the pattern.
        return _counted(np.asarray(batch.columns[time]))
    times = variables.categories(Name(time), time)
    if not structure.open_ended and len(times.levels) > MAX_OCCASIONS:
        raise InputError(
            f"'{time}' has {len(times.levels):,} distinct values, over the limit of "
            f"{MAX_OCCASIONS} occasions for the {residual.structure} structure"
        )
    return times


def _counted(places: np.ndarray) -> Categorical:
    return as_categorical(places, range(int(places.max(initial=0)) + 1))
