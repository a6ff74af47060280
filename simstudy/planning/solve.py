"""The smallest size or effect that reaches a power, or an interval's width."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError
from simstudy.generate.random import digest
from simstudy.infer.outcome import Outcome, join
from simstudy.planning.curve import Curve
from simstudy.planning.null import null_of
from simstudy.planning.question import Question, parse_question
from simstudy.planning.search import Crossing
from simstudy.run.cluster import parse_cluster
from simstudy.run.engine import Engine
from simstudy.run.progress import Progress
from simstudy.run.stopping import stoppable
from simstudy.store.atomic import write_atomically
from simstudy.study.cells import build_cells
from simstudy.study.condition.factors import combinations
from simstudy.study.load import Condition, load_study
from simstudy.study.spec import Cell, Study

if TYPE_CHECKING:
    import pandas as pd

# A fresh run contradicts the answer if it misses the target by this many standard errors.
CONTRADICTS = 3.0
# Type I error is inflated if it is surely (one-sided, 1%) above alpha, and by a tenth or more.
SURELY_ABOVE, INFLATED = 2.33, 1.1

Answer = dict[str, Any]


def solve(
    condition: Condition,
    *,
    vary: str | Sequence[str],
    term: str,
    power: float | None = None,
    width: float | None = None,
    model: str | None = None,
    cost: str | None = None,
    within: tuple[float, float] | None = None,
    step: int | None = None,
    client: Any = None,
    quiet: bool = False,
    **settings: Any,
) -> "pd.DataFrame":
    """The least value of the factor `vary` at which `term` has this power (by default 0.8).

    The result has a row for each combination of the other factors. `width` aims at the mean
    width of the term's interval instead. With `vary=["subjects", "occasions"]` and a `cost` such
    as `"100*subjects + 5*subjects*occasions"`, it picks the cheapest level of the second factor.
    `within` bounds the search, and `step` keeps a size to its multiples. Other keywords change
    the condition, as for `simstudy.run`.
    """
    import pandas as pd

    study = load_study(condition, settings)
    asked = {"vary": vary, "term": term, "power": power, "width": width, "model": model}
    question = parse_question(asked | {"cost": cost, "within": within, "step": step}, study)
    return pd.DataFrame(find_answers(study, question, quiet, "make the same call again.", client))


def find_answers(
    study: Study, question: Question, quiet: bool, how_to_resume: str, client: Any = None
) -> list[Answer]:
    cluster = parse_cluster(study.cluster)
    if cluster.array or cluster.shard or cluster.dry_run:
        raise InputError("a search goes step by step: leave out cluster.array, shard and dry_run")
    study = _narrowed(study, question)
    others = {name: levels for name, levels in study.factors.items() if name != question.vary}
    curves = [Curve(study, question, levels) for levels in combinations(others)]
    progress = Progress(quiet=quiet)
    with (
        stoppable(progress, how_to_resume),
        Engine(cluster, Progress(quiet=True), client) as engine,
    ):
        solver = _Solver(study, question, engine, progress)
        crossings = solver.search([c for c in curves if not (question.power and c.is_null())])
        answers = {curve: solver.answer(curve, crossings.get(curve)) for curve in curves}
        answers = _cheapest(answers, question)
        solved = {c: crossings[c].answer for c, a in answers.items() if a["status"] == "solved"}
        solver.confirm(solved, answers)
        solver.check_size(solved, answers)
    listed = list(answers.values())
    write_atomically(study.output / "answers.json", json.dumps(listed, indent=1).encode())
    return listed


def _narrowed(study: Study, question: Question) -> Study:
    """Only the models that the term needs, in a folder for this question."""
    test = study.cells[0].tests.get(question.outcome)
    needed = test.models if test else (question.model,)
    condition = dict(study.condition) | {
        "models": {name: study.condition["models"][name] for name in needed},
        "tests": {test.name: study.condition["tests"][test.name]} if test else {},
        "together": {},
        "differences": {},
        "focus": None,
    }
    folder = f"{question.vary}-{digest([question.outcome, question.term])[:8]}"
    output = study.output / "solve" / folder
    return replace(
        study, condition=condition, output=output, together={}, differences={}, focus=None
    )


class _Solver:
    def __init__(
        self, study: Study, question: Question, engine: Engine, progress: Progress
    ) -> None:
        self.study, self.question, self.engine, self.progress = study, question, engine, progress

    def search(self, curves: list[Curve]) -> dict[Curve, Crossing]:
        """All curves take their steps together, so that each round keeps the workers busy."""
        running = {curve: curve.search.run() for curve in curves}
        crossings, scored = {}, dict[tuple[Curve, float], int]()
        while True:
            for curve in list(running):
                try:
                    next(running[curve])
                except StopIteration as stop:
                    crossings[curve] = stop.value
                    del running[curve]
            if not running:
                return crossings
            wanted = {(c, x): n for c in curves for x, n in c.search.wanted.items()}
            self.progress.say(
                f"Searching: {len(running)} of {len(curves)} left, "
                f"{sum(wanted.values()):,} replications"
            )
            new = [i for i, point in enumerate(wanted) if scored.get(point) != wanted[point]]
            cells = [curve.cell(value) for curve, value in wanted]
            outcomes = self._run(self.study, "search", cells, list(wanted.values()), new)
            points, scored = list(wanted), wanted
            for index, outcome in zip(new, outcomes, strict=True):
                curve, value = points[index]
                curve.search.scores[value] = self.question.score(outcome)

    def answer(self, curve: Curve, crossing: Crossing | None) -> Answer:
        question, measure = self.question, self.question.measure
        factors = {name: curve.others.get(name) for name in self.study.factors}
        empty = ["lower", "upper", measure, f"{measure}_mcse", "usable", "replications"]
        empty += ["type_i_error", "type_i_error_mcse"] * bool(question.power)
        answer = factors | dict.fromkeys(key for key in empty if key not in factors)
        answer |= {"model": question.model, "term": question.term, "status": "unreachable"}
        if crossing is None:
            return answer | {"reason": "the null hypothesis is true, so there is nothing to detect"}
        if not crossing.found:
            return answer | {"reason": self._why_not(curve, crossing.answer)}
        ends = [None if math.isnan(x) else curve.level(x) for x in (crossing.lower, crossing.upper)]
        answer[question.vary] = curve.level(crossing.answer)
        answer["lower"], answer["upper"] = ends[:: curve.sign]
        at_least = "the least value searched meets the target" if ends[0] is None else ""
        return answer | {"status": "solved", "reason": at_least}

    def _why_not(self, curve: Curve, best: float) -> str:
        question, scores = self.question, curve.search.scores
        tried = f"{question.vary} up to {curve.level(max(scores))}"
        if math.isnan(scores[best].measured):
            return f"with {tried}, most fits give no {question.measure}: try `simstudy run`"
        return (
            f"with {tried}, the best {question.measure} is about {scores[best].measured:.2g}, "
            f"at {curve.level(best)}"
        )

    def confirm(self, solved: Mapping[Curve, float], answers: Mapping[Curve, Answer]) -> None:
        """Another seed gives replications that had no part in choosing the answer."""
        study, question = self._fresh(), self.question
        levels = [dict(curve.cell(value).factors) for curve, value in solved.items()]
        cells = build_cells(study.condition, levels, study.seed, study.alpha)
        if solved:
            self.progress.say("Confirming with a fresh run")
        outcomes = self._run(study, "confirm", cells, self._counts(solved))
        for curve, outcome in zip(solved, outcomes, strict=True):
            answer, values = answers[curve], question.values(outcome, question.measure)
            answer |= _mean(question.measure, values)
            answer |= {"usable": len(values), "replications": len(outcome.status)}
            score = question.score(outcome)
            if score.value < -CONTRADICTS * score.se:
                _flag(answer, "not_confirmed", "a fresh run falls short: try precision=0.005")

    def check_size(self, solved: Mapping[Curve, float], answers: Mapping[Curve, Answer]) -> None:
        if not self.question.power or not solved:
            return
        self.progress.say("Checking the Type I error")
        study, alpha = self._fresh(), self.study.alpha
        by_condition: dict[str, dict[Curve, Cell]] = {}
        for curve, value in solved.items():
            if null := null_of(study, curve.cell(value), self.question):
                by_condition.setdefault(json.dumps(null.condition), {})[curve] = null.cell
            else:
                _flag(answers[curve], None, "Type I error is unknown: no null case was found")
        for number, (condition, cells) in enumerate(by_condition.items(), 1):
            counts = self._counts({curve: solved[curve] for curve in cells})
            null_study = replace(study, condition=json.loads(condition))
            outcomes = self._run(null_study, f"null{number}", list(cells.values()), counts)
            for curve, outcome in zip(cells, outcomes, strict=True):
                rejections = self.question.values(outcome, "power")
                answers[curve] |= _mean("type_i_error", rejections)
                margin = SURELY_ABOVE * math.sqrt(alpha * (1 - alpha) / max(len(rejections), 1))
                if (rate := answers[curve]["type_i_error"] or 0) > max(
                    alpha + margin, INFLATED * alpha
                ):
                    words = (
                        f"Type I error is inflated, {rate:.3f} for {alpha:g}: power is overstated"
                    )
                    _flag(answers[curve], "inflated", words)

    def _fresh(self) -> Study:
        return replace(self.study, seed=self.study.seed ^ 2**62)

    def _counts(self, solved: Mapping[Curve, float]) -> list[int]:
        return [max(self.study.replications, c.effort(x) // 2) for c, x in solved.items()]

    def _run(
        self,
        study: Study,
        folder: str,
        cells: Sequence[Cell],
        counts: list[int],
        read: Sequence[int] | None = None,
    ) -> list[Outcome]:
        """Each folder is that of an ordinary run, which `report` and `replay` can read."""
        if not cells:
            return []
        # Cells that are alike, as null ones may be, are run once.
        labels = [json.dumps(cell.factors) for cell in cells]
        distinct = dict(zip(labels, cells, strict=True))
        most = dict(sorted(zip(labels, counts, strict=True)))
        places = {label: place for place, label in enumerate(distinct)}
        factors = {
            name: tuple(dict.fromkeys(cell.factors[name] for cell in cells))
            for name in study.factors
        }
        factors[self.question.vary] = tuple(sorted(factors[self.question.vary]))
        part = replace(
            study,
            output=study.output / folder,
            cells=tuple(distinct.values()),
            factors=factors,
            precision=None,
            limits=False,
        )
        store = self.engine.fill(part, [most[label] for label in distinct])
        return [
            join([b[self.question.outcome].outcome for _, b in store.blocks([places[labels[i]]])])
            for i in (range(len(cells)) if read is None else read)
        ]


def _cheapest(answers: dict[Curve, Answer], question: Question) -> dict[Curve, Answer]:
    """Of the answers that differ only in the factors to choose, the one that costs least."""
    if question.cost is None:
        return answers
    rivals: dict[str, list[Curve]] = {}
    for curve, answer in answers.items():
        fixed = [level for name, level in curve.others.items() if name not in question.chosen]
        rivals.setdefault(json.dumps(fixed), []).append(curve)
        levels = {name: answer[name] for name in curve.study.factors}
        answer["total_cost"] = question.cost_of(levels) if answer["status"] == "solved" else None
    cheapest = {}
    shown = (question.vary, *question.chosen, "total_cost")
    for curves in rivals.values():
        priced = [curve for curve in curves if answers[curve]["total_cost"] is not None]
        best = min(priced, key=lambda curve: answers[curve]["total_cost"], default=curves[-1])
        cheapest[best] = answers[best]
        if question.chosen:
            designs = [{key: answers[curve][key] for key in shown} for curve in priced]
            cheapest[best]["designs"] = designs
    return cheapest


def _mean(name: str, values: Any) -> dict[str, float | None]:
    if len(values) < 2:
        return {}
    error = float(values.std()) / math.sqrt(len(values))
    return {name: float(values.mean()), f"{name}_mcse": error}


def _flag(answer: Answer, status: str | None, reason: str) -> None:
    answer["status"] = status or answer["status"]
    answer["reason"] = "; ".join(filter(None, [answer["reason"], reason]))
