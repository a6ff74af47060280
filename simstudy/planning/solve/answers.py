"""The answers of `solve`: what they hold, which is the cheapest, and how they are printed."""

import math
from collections.abc import Sequence
from typing import Any

from simstudy.numeric.arrays import Floats
from simstudy.planning.solve.curve import Curve
from simstudy.planning.solve.question import Question
from simstudy.report.markup import aligned
from simstudy.report.rounding import with_error
from simstudy.study.condition.scalars import as_text
from simstudy.study.spec import Study

# A row of the result: each factor by name, then what was found.
Answer = dict[str, Any]

NOTHING = "-"


def first_answer(curve: Curve) -> Answer:
    """What the search found, with empty places for the checks."""
    question, measure, crossing = curve.question, curve.question.measure, curve.crossing
    empty = ["lower", "upper", measure, f"{measure}_mcse", "usable", "replications"]
    empty += ["type_i_error", "type_i_error_mcse"] * bool(question.power)
    answer: Answer = {key: curve.others.get(key) for key in (*curve.study.factors, *empty)}
    answer |= {"model": question.model, "term": question.term, "status": "unreachable"}
    if crossing is None:
        return answer | {"reason": "the null hypothesis is true, so there is nothing to detect"}
    if not crossing.found:
        return answer | {"reason": _why_not(curve, crossing.answer)}
    ends = [end and curve.level(end) for end in (crossing.lower, crossing.upper)]
    answer[question.vary] = curve.level(crossing.answer)
    answer["lower"], answer["upper"] = ends[:: curve.sign]
    at_least = "the least value searched meets the target" if crossing.lower is None else ""
    return answer | {"status": "solved", "reason": at_least}


def _why_not(curve: Curve, best: float) -> str:
    measure, measured = curve.question.measure, curve.search.scores[best].measured
    tried = f"with {curve.question.vary} up to {curve.level(max(curve.search.scores))}"
    if math.isnan(measured):
        return f"{tried}, most fits give no {measure}: try `simstudy run`"
    return f"{tried}, the best {measure} is about {measured:.3g}, at {curve.level(best)}"


def add_mean(answer: Answer, name: str, values: Floats) -> None:
    if len(values) > 1:
        answer[name] = float(values.mean())
        answer[f"{name}_mcse"] = float(values.std()) / math.sqrt(len(values))


def flag(answer: Answer, status: str | None, reason: str) -> None:
    answer["status"] = status or answer["status"]
    answer["reason"] = "; ".join(filter(None, [answer["reason"], reason]))


def cheapest(answers: dict[Curve, Answer], question: Question) -> dict[Curve, Answer]:
    """Of the answers that differ only in the factors to choose, the one that costs least."""
    rivals: dict[tuple[Any, ...], list[Curve]] = {}
    for curve, answer in answers.items():
        fixed = tuple(level for name, level in curve.others.items() if name not in question.chosen)
        rivals.setdefault(fixed, []).append(curve)
        levels = {name: answer[name] for name in curve.study.factors}
        answer["total_cost"] = question.cost_of(levels) if answer["status"] == "solved" else None
    kept, shown = {}, (question.vary, *question.chosen, "total_cost")
    for curves in rivals.values():
        priced = [curve for curve in curves if answers[curve]["status"] == "solved"]
        best = min(priced, key=lambda curve: answers[curve]["total_cost"], default=curves[-1])
        kept[best] = answers[best]
        if question.chosen:
            kept[best]["designs"] = [{key: answers[c][key] for key in shown} for c in priced]
    return kept


def describe(study: Study, question: Question, answers: Sequence[Answer]) -> str:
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


def _interval(answer: Answer) -> str:
    ends = answer["lower"], answer["upper"]
    return NOTHING if None in ends else " to ".join(map(_text, ends))


def _measured(answer: Answer, name: str) -> str:
    return NOTHING if answer[name] is None else with_error(answer[name], answer[f"{name}_mcse"])
