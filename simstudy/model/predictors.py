"""All that a model reads besides its outcome, in every row of a batch."""

from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError, located
from simstudy.model.data import Categorical, as_categorical
from simstudy.model.expression import Name
from simstudy.model.formula import Variable
from simstudy.model.grouping import group_rows, positions
from simstudy.model.misreads import refuse_doubtful_order
from simstudy.model.spec import Residual
from simstudy.model.structures import STRUCTURES
from simstudy.model.variables import Values, Variables
from simstudy.numeric.arrays import Floats

MAX_OCCASIONS = 100


class Predictors(NamedTuple):
    values: dict[Variable, Values]
    weights: Floats | None
    # Each row's occasion in the residual's structure.
    times: Categorical | None


def read_predictors(variables: Variables) -> Predictors:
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
    return Predictors(values, weights, times)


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
    if structure.ordered and not batch.is_drawn and time not in dict(variables.spec.levels):
        refuse_doubtful_order(time, times.levels)
    if not structure.open_ended and len(times.levels) > MAX_OCCASIONS:
        raise InputError(
            f"'{time}' has {len(times.levels):,} distinct values, over the limit of "
            f"{MAX_OCCASIONS} occasions for the {residual.structure} structure"
        )
    return times


def _counted(places: np.ndarray) -> Categorical:
    return as_categorical(places, range(int(places.max(initial=0)) + 1))
