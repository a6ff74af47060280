"""The smallest size or effect that reaches a power, or an interval's width."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError
from simstudy.generate.random import digest
from simstudy.infer.outcome import Outcome, join
from simstudy.numeric.arrays import Floats
from simstudy.planning.solve.answers import Answer, add_mean, cheapest, first_answer, flag
from simstudy.planning.solve.curve import Curve
from simstudy.planning.solve.null import null_of
from simstudy.planning.solve.question import Question, parse_question
from simstudy.run.cluster import parse_cluster
from simstudy.run.engine import Engine
from simstudy.run.progress import Progress
from simstudy.run.stopping import stoppable
from simstudy.store.atomic import write_atomically
from simstudy.study.cells import cell_at
from simstudy.study.condition.factors import combinations
from simstudy.study.load import Condition, load_study
from simstudy.study.spec import Cell, Study

if TYPE_CHECKING:
    import pandas as pd

# A fresh run contradicts the answer if it misses the target by this many standard errors.
CONTRADICTS = 3.0
# Type I error is inflated if it is surely (one-sided, 1%) above alpha, and by a tenth or more.
SURELY_ABOVE, INFLATED = 2.33, 1.1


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
    """One for each combination of the factors that are neither solved for nor chosen by cost."""
    cluster = parse_cluster(study.cluster)
    if cluster.array or cluster.shard or cluster.dry_run:
        raise InputError("a search goes step by step: leave out cluster.array, shard and dry_run")
    study = _narrowed(study, question)
    others = {name: levels for name, levels in study.factors.items() if name != question.vary}
    curves = [Curve(study, question, levels) for levels in combinations(others)]
    progress, engine = Progress(quiet=quiet), Engine(cluster, Progress(quiet=True), client)
    with stoppable(progress, how_to_resume), progress.compiling(), engine:
        solver = _Solver(study, question, engine, progress)
        solver.search(curves)
        answers = {curve: first_answer(curve) for curve in curves}
        answers = cheapest(answers, question) if question.cost is not None else answers
        if solved := {c: a for c, a in answers.items() if a["status"] == "solved"}:
            solver.confirm(solved)
            if question.power:
                solver.check_size(solved)
    listed = list(answers.values())
    write_atomically(study.output / "answers.json", json.dumps(listed, indent=1).encode())
    return listed


def _narrowed(study: Study, question: Question) -> Study:
    """Only the models that the term needs, in a folder for this question."""
    models, tests = study.condition["models"], study.condition["tests"]
    summaries: dict[str, Any] = {"together": {}, "differences": {}, "focus": None}
    condition = {
        **study.condition,
        "models": {name: models[name] for name in study.cells[0].fitted_for(question.outcome)},
        "tests": {name: tests[name] for name in tests if name == question.outcome},
        **summaries,
    }
    folder = f"{question.vary}-{digest([question.outcome, question.term])[:8]}"
    output = study.output / "solve" / folder
    return replace(study, condition=condition, output=output, limits=False, **summaries)


class _Solver:
    """Runs the search and the two checks, each in the folder of an ordinary run."""

    def __init__(
        self, study: Study, question: Question, engine: Engine, progress: Progress
    ) -> None:
        self.study, self.question, self.engine, self.progress = study, question, engine, progress
        # Another seed gives replications that had no part in choosing the answer.
        self.fresh = replace(study, seed=study.seed ^ 2**62)

    def search(self, curves: list[Curve]) -> None:
        """All curves take their steps together, so that each round keeps the workers busy."""
        scored: dict[tuple[Curve, float], int] = {}
        for _ in zip_longest(*(curve.steps() for curve in curves)):
            wanted = {(c, x): count for c in curves for x, count in c.search.wanted.items()}
            left = sum(bool(curve.search.wanted and not curve.crossing) for curve in curves)
            total = sum(wanted.values())
            self.progress.say(f"Searching: {left} of {len(curves)} left, {total:,} replications")
            read = self._run(self.study, "search", [(c.cell(x), n) for (c, x), n in wanted.items()])
            for (curve, value), count in wanted.items():
                if scored.get((curve, value)) != count:
                    curve.search.scores[value] = self.question.score(read(curve.cell(value)))
            scored = wanted

    def confirm(self, solved: Mapping[Curve, Answer]) -> None:
        self.progress.say("Confirming with a fresh run")
        question = self.question
        wanted = [(cell_at(self.fresh, c.levels(c.found)), c.count_to_check) for c in solved]
        read = self._run(self.fresh, "confirm", wanted)
        for answer, (cell, count) in zip(solved.values(), wanted, strict=True):
            values = question.values(outcome := read(cell), question.measure)
            add_mean(answer, question.measure, values)
            answer |= {"usable": len(values), "replications": count}
            if question.score(outcome).z < -CONTRADICTS:
                flag(answer, "not_confirmed", "a fresh run falls short: try precision=0.005")

    def check_size(self, solved: Mapping[Curve, Answer]) -> None:
        self.progress.say("Checking the Type I error")
        # A folder holds one condition, and the null cases may need different truths set to 0.
        by_condition: dict[str, dict[Curve, tuple[Cell, int]]] = {}
        for curve, answer in solved.items():
            if null := null_of(self.fresh, curve.cell(curve.found), self.question):
                wanted = by_condition.setdefault(json.dumps(null.condition), {})
                wanted[curve] = null.cells[0], curve.count_to_check
            else:
                flag(answer, None, "Type I error is unknown: no null case was found")
        for number, (condition, wanted) in enumerate(by_condition.items(), 1):
            study = replace(self.fresh, condition=json.loads(condition))
            read = self._run(study, f"null{number}", list(wanted.values()))
            for curve, (cell, _) in wanted.items():
                self._judge_size(solved[curve], self.question.values(read(cell), "power"))

    def _judge_size(self, answer: Answer, rejections: Floats) -> None:
        add_mean(answer, "type_i_error", rejections)
        rate, alpha = answer["type_i_error"] or 0, self.study.alpha
        margin = SURELY_ABOVE * math.sqrt(alpha * (1 - alpha) / max(len(rejections), 1))
        if rate > max(alpha + margin, INFLATED * alpha):
            reason = f"Type I error is inflated, {rate:.3f} for {alpha:g}: power is overstated"
            flag(answer, "inflated", reason)

    def _run(
        self, study: Study, folder: str, wanted: list[tuple[Cell, int]]
    ) -> Callable[[Cell], Outcome]:
        """Bring each cell to its count of replications. The result reads a cell's outcome."""
        # Cells that are alike, as null ones may be, are run once.
        cells = {_label(cell): cell for cell, _ in wanted}
        counts = {_label(cell): count for cell, count in sorted(wanted, key=lambda pair: pair[1])}
        places = {label: place for place, label in enumerate(cells)}
        factors = {
            name: tuple(dict.fromkeys(cell.factors[name] for cell in cells.values()))
            for name in study.factors
        }
        factors[self.question.vary] = tuple(sorted(factors[self.question.vary]))
        output, distinct = study.output / folder, tuple(cells.values())
        part = replace(study, output=output, cells=distinct, factors=factors, precision=None)
        store = self.engine.fill(part, [counts[label] for label in cells])

        def read(cell: Cell) -> Outcome:
            blocks = store.blocks([places[_label(cell)]])
            return join([block[self.question.outcome].outcome for _, block in blocks])

        return read


def _label(cell: Cell) -> str:
    return json.dumps(cell.factors)
