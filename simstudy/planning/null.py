"""Changes a cell so that a term's null hypothesis holds, to measure its Type I error."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from simstudy.errors import InputError
from simstudy.generate.spec import DataSpec
from simstudy.model.parameters import Kind
from simstudy.model.spelling import find_name
from simstudy.planning.question import Question
from simstudy.study.cells import build_cells
from simstudy.study.models import spec_of
from simstudy.study.spec import Cell, Study


class Null(NamedTuple):
    condition: Mapping[str, Any]
    cell: Cell


def null_of(study: Study, cell: Cell, question: Question) -> Null | None:
    """With as few truths set to 0 as will do. None if no such change makes the null hold."""

    def changed(zeros: Collection[str] = (), factor: str | None = None) -> Null | None:
        condition = _with_zeros(study.condition, zeros)
        levels = {name: 0 if name == factor else level for name, level in cell.factors.items()}
        with suppress(InputError):
            [built] = build_cells(condition, [levels], study.seed, study.alpha)
            return Null(condition, built)
        return None

    def holds(null: Null | None) -> bool:
        return bool(null and null.cell.truths[question.outcome][question.term].null)

    def by_factor() -> Null | None:
        numbers = (name for name, level in cell.factors.items() if not isinstance(level, str))
        return next((null for name in numbers if holds(null := changed(factor=name))), None)

    if not isinstance(cell.data, DataSpec):
        # Only a factor reaches a user's own generator: its truths are labels.
        return by_factor()
    truth = cell.data.truth
    # Under another family or outcome a term has no truth, yet no effect is still no effect.
    same_name = find_name(question.term, truth)
    fitted, true = spec_of(cell.models[question.model]), cell.data.model
    on_another_scale = fitted and (
        fitted.family != true.family or fitted.formula.outcome != true.formula.outcome
    )
    if same_name and "Intercept" not in same_name and on_another_scale:
        return changed([same_name])
    effects = [
        parameter.name
        for parameter in reversed(cell.data.parameters)
        if truth[parameter.name]
        and parameter.kind not in (Kind.THRESHOLD, Kind.POSITIVE)
        and not parameter.name.startswith("var(residual")
    ]
    if single := next(filter(holds, (changed([name]) for name in effects)), None):
        return single
    if not holds(changed(effects)):
        return by_factor()
    for name in list(effects):
        if holds(changed(fewer := [other for other in effects if other != name])):
            effects = fewer
    return changed(effects)


def _with_zeros(condition: Mapping[str, Any], names: Collection[str]) -> Mapping[str, Any]:
    if not names:
        return condition
    stated = condition["data"]["truth"]
    truth = {key: 0 if find_name(key, names) else value for key, value in stated.items()}
    return {**condition, "data": condition["data"] | {"truth": truth}}
