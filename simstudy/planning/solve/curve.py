"""The cells along the varied factor, for one setting of the others."""

import math
import statistics
from collections.abc import Iterator

from simstudy.errors import InputError
from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.planning.solve.question import Question
from simstudy.planning.solve.search import Axis, Crossing, Search
from simstudy.study.cells import cell_at
from simstudy.study.condition.references import mentioned
from simstudy.study.condition.scalars import Level
from simstudy.study.spec import Cell, Study

# Unless `within` says otherwise, a size goes up to this many rows, and an effect this many fold.
MOST_ROWS, MOST_FOLD = 100_000, 1024
LONGEST_STEP = 12
# A search spends this many rows near its answer, within these counts of replications.
ROW_BUDGET, FEWEST, MOST = 20_000_000, 2_000, 40_000
# What a row costs a model that integrates, and one that samples or runs in Python.
INTEGRATING, SLOW = 8, 1_000


class Curve:
    """A negative effect is searched by its size."""

    def __init__(self, study: Study, question: Question, others: dict[str, Level]) -> None:
        self.study, self.question, self.others = study, question, others
        levels = [float(level) for level in study.factors[question.vary]]
        self.sign = -1 if max(levels) <= 0 and min(levels) < 0 else 1
        self.is_size = bool(question.step) or _is_size(study, question.vary)
        self._cells: dict[float, Cell] = {}
        start = statistics.median_low([abs(level) for level in levels if level] or [0.1])
        self.search = Search(self._axis(start), self.effort, question.floor, question.glance)
        # None until the search has ended, and where there is no effect to detect.
        self.crossing: Crossing | None = None

    def steps(self) -> Iterator[None]:
        """Search, and pause whenever more replications are wanted."""
        axis = self.search.axis
        cells = map(self.cell, [axis.start, axis.toward(axis.start, 2 * axis.start)])
        if self.question.width or not all(map(self.question.is_null_in, cells)):
            self.crossing = yield from self.search.run()

    @property
    def found(self) -> float:
        assert self.crossing
        return self.crossing.answer

    @property
    def count_to_check(self) -> int:
        """The replications of a fresh run at the answer."""
        return max(self.study.replications, self.effort(self.found) // 2)

    def level(self, value: float) -> Level:
        return self.sign * (int(value) if self.is_size else float(value))

    def levels(self, value: float) -> dict[str, Level]:
        return {name: self.others.get(name, self.level(value)) for name in self.study.factors}

    def cell(self, value: float) -> Cell:
        if value not in self._cells:
            cell, term = cell_at(self.study, self.levels(value)), self.question.term
            if term not in cell.truths[self.question.outcome]:
                raise InputError(f"the model has no term '{term}' at {cell.factors}")
            self._cells[value] = cell
        return self._cells[value]

    def effort(self, value: float) -> int:
        """It depends on the model and the size, and never on how fast this machine is."""
        if self.study.precision:
            rate = self.question.power or 0.5
            return math.ceil(rate * (1 - rate) / self.study.precision**2)
        cell = self.cell(min(self.search.scores, key=lambda tried: abs(tried - value)))
        cost = sum(map(_row_cost, cell.models.values()))
        cost += 0 if isinstance(cell.data, DataSpec) else SLOW
        return int(min(max(ROW_BUDGET / (cell.data.expected_rows * cost), FEWEST), MOST))

    def _is_valid(self, value: float) -> bool:
        try:
            self.cell(value)
        except InputError:
            return False
        return True

    def _axis(self, start: float) -> Axis:
        step, least, most = None, start / MOST_FOLD, start * MOST_FOLD
        if self.is_size:
            # A count such as `subjects / 2` must stay whole.
            steps = (k for k in range(1, LONGEST_STEP + 1) if self._is_valid(start + k))
            least = step = self.question.step or next(steps, 1)
            most = start * max(MOST_ROWS / self.cell(start).data.expected_rows, 4)
        axis = Axis(start, 0, math.inf, step, self._is_valid)
        least, most = self.question.within or (least, most)
        axis.least, axis.most = axis.snap(least, math.ceil), axis.snap(most, math.floor)
        if axis.least > axis.most:
            raise InputError(f"within: no multiple of {step} lies from {least} to {most}")
        axis.start = axis.snap(start)
        self.cell(axis.start)
        return axis


def _is_size(study: Study, factor: str) -> bool:
    """Whether it counts units. For a user's own generator: whether it is whole and no truth."""
    data, levels = study.condition["data"], study.factors[factor]
    if "generator" in data:
        truths = list((data.get("truth") or {}).values())
        return isinstance(levels[0], int) and not mentioned([factor], truths)
    is_whole = all(float(level).is_integer() for level in levels)
    return is_whole and bool(mentioned([factor], list(data["units"].values())))


def _row_cost(model: object) -> int:
    if not isinstance(model, ModelSpec) or model.method == "mcmc":
        return SLOW
    is_linear = model.family == "gaussian" and not (model.scale or model.between or model.residual)
    return 1 if is_linear and len(model.groups) < 2 else INTEGRATING
