"""The answers of `solve` as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.planning.question import Question
from simstudy.report.markup import aligned
from simstudy.report.rounding import with_error
from simstudy.study.condition.factors import as_text
from simstudy.study.spec import Study

NOTHING = "-"


def describe_answers(study: Study, question: Question, answers: Sequence[Mapping[str, Any]]) -> str:
    vary = question.vary
    shown = [name for name, levels in study.factors.items() if name != vary and len(levels) > 1]
    measures = {question.measure: f"fresh {question.measure}"}
    measures |= {"type_i_error": "Type I error"} if question.power else {}
    costs = ["total_cost"] if question.cost is not None else []
    reasons = list(dict.fromkeys(answer["reason"] for answer in answers if answer["reason"]))
    header = [*shown, vary, "95% interval", *measures.values(), *(["cost"] * len(costs)), ""]
    rows = [
        [
            *(_text(answer[name]) for name in shown),
            "unreachable" if answer[vary] is None else _text(answer[vary]),
            _interval(answer),
            *(_measured(answer, name) for name in measures),
            *(_text(answer[name]) for name in costs),
            f"[{reasons.index(answer['reason']) + 1}]" if answer["reason"] else "",
        ]
        for answer in answers
    ]
    goal = f"a power of {question.power}" if question.power else f"a width of {question.width}"
    design = f"The cheapest {' and '.join([vary, *question.chosen])}"
    title = f"{design if question.chosen else f'The smallest {vary}'} for {goal}"
    lines = [f"{title}: {question.term} in {question.model}, alpha {question.alpha:g}", ""]
    lines += [aligned(header, rows, len(shown)), ""]
    lines += [f"[{number}] {reason}" for number, reason in enumerate(reasons, 1)]
    lines += ["Intervals, and the standard errors in parentheses, are of Monte Carlo error."]
    if len(answers) == 1 and (designs := answers[0].get("designs")):
        table = [list(map(_text, design.values())) for design in designs]
        lines += ["", "All that reach it:", aligned([vary, *question.chosen, "cost"], table, 0)]
    return "\n".join(lines)


def _text(value: Any) -> str:
    if value is None:
        return NOTHING
    return f"{value:.10g}" if isinstance(value, float) else as_text(value)


def _interval(answer: Mapping[str, Any]) -> str:
    ends = answer["lower"], answer["upper"]
    return NOTHING if None in ends else " to ".join(map(_text, ends))


def _measured(answer: Mapping[str, Any], name: str) -> str:
    return NOTHING if answer[name] is None else with_error(answer[name], answer[f"{name}_mcse"])
