"""Changes a cell so that a term's null hypothesis holds, to measure its Type I error."""

from collections.abc import Collection
from dataclasses import replace

from simstudy.errors import InputError
from simstudy.generate.spec import DataSpec
from simstudy.model.parameters import Kind
from simstudy.model.spelling import find_name
from simstudy.planning.solve.question import Question
from simstudy.study.cells import cell_at
from simstudy.study.models import spec_of
from simstudy.study.spec import Cell, Study


def null_of(study: Study, cell: Cell, question: Question) -> Study | None:
    """A study of the cell with as few truths set to 0 as will do. None if no such change does."""

    def changed(zeros: Collection[str] = (), factor: str | None = None) -> Study | None:
        null = _with_zeros(study, zeros) if zeros else study
        levels = {name: 0 if name == factor else level for name, level in cell.factors.items()}
        try:
            return replace(null, cells=(cell_at(null, levels),))
        except InputError:
            return None

    def holds(null: Study | None) -> bool:
        return bool(null and question.is_null_in(null.cells[0]))

    def by_factor() -> Study | None:
        numbers = (name for name, level in cell.factors.items() if not isinstance(level, str))
        return next(filter(holds, (changed(factor=name) for name in numbers)), None)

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


def _with_zeros(study: Study, names: Collection[str]) -> Study:
    data = study.condition["data"]
    truth = {key: 0 if find_name(key, names) else value for key, value in data["truth"].items()}
    return replace(study, condition={**study.condition, "data": data | {"truth": truth}})
