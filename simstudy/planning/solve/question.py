"""What `solve` is asked, checked against the study."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.infer.outcome import Outcome
from simstudy.model.evaluate import constant
from simstudy.model.keys import mapping, read
from simstudy.model.spelling import match_name
from simstudy.planning.solve.search import LONG_LOOK, Score
from simstudy.study.condition.scalars import Level, fraction_below, unquoted, whole_between
from simstudy.study.condition.yaml_text import plain
from simstudy.study.spec import UNTESTED, Cell, Study

_NORMAL = statistics.NormalDist()
_probit = _NORMAL.inv_cdf


@dataclass(frozen=True)
class Question:
    # The factor to solve for, then any that are chosen by cost among their levels.
    vary: str
    chosen: Sequence[str]
    model: str
    # The model or test that gives the term.
    outcome: str
    term: str
    # One of these two is the target.
    power: float | None
    width: float | None
    cost: str | None
    within: tuple[float, float] | None
    step: int | None
    alpha: float

    @property
    def measure(self) -> str:
        return "power" if self.power else "width"

    @property
    def floor(self) -> float:
        """The score of a test that has no power."""
        return _probit(self.alpha) - _probit(self.power) if self.power else -math.inf

    @property
    def glance(self) -> int:
        """Enough replications to show that a power is surely above the target."""
        return int(np.clip(round(20 / (1 - (self.power or 0))), 100, LONG_LOOK))

    def values(self, outcome: Outcome, measure: str) -> np.ndarray:
        """For each usable replication, whether it rejects or how wide its interval is."""
        column = outcome.terms.index(self.term)
        usable = outcome.usable
        p, lower, upper = (a[usable, column] for a in (outcome.p, outcome.lower, outcome.upper))
        if measure == "width":
            return (upper - lower)[np.isfinite(upper - lower)]
        return (p < self.alpha)[~np.isnan(p)].astype(float)

    def score(self, outcome: Outcome) -> Score:
        """A design at which most fits fail does not meet the target, whatever the rest show."""
        values = self.values(outcome, self.measure)
        count, mean = len(values), float(values.mean()) if len(values) else math.nan
        if count < max(len(outcome.status) / 2, 2):
            return Score(-30.0 if self.width else -3.0, 0.5, math.nan)
        if self.width:
            # Widths vary little, so a large step is a small one, and the search stays close.
            error = float(values.std(ddof=1)) / (mean * math.sqrt(count)) if mean else 0.0
            return Score(10 * math.log(self.width / max(mean, 1e-300)), max(10 * error, 1e-6), mean)
        rate = (values.sum() + 0.5) / (count + 1)
        error = math.sqrt(rate * (1 - rate) / count) / _NORMAL.pdf(_probit(rate))
        return Score(_probit(rate) - _probit(self.power or 0), error, mean)

    def is_null_in(self, cell: Cell) -> bool:
        return bool(cell.truths[self.outcome][self.term].null)

    def cost_of(self, factors: Mapping[str, Level]) -> float:
        with located("cost"):
            return constant(self.cost, factors)


def parse_question(keys: Mapping[str, Any], study: Study) -> Question:
    """The values may be text, as the command line has them."""
    keys = mapping(plain(keys))
    for key, example in (("vary", "vary=subjects"), ("term", "term=group")):
        if key not in keys:
            raise InputError(f"`{key}` is missing, as in {example}")
    if "power" in keys and "width" in keys:
        raise InputError("aim at `power` or at `width`, not at both")
    with located("vary"):
        vary, *chosen = _factors(keys["vary"], study)
    if chosen and "cost" not in keys:
        raise InputError('to vary two factors, give what they cost: cost="50*subjects + ..."')
    width = read(keys, "width", _positive)
    power = None if width else read(keys, "power", fraction_below(1)) or 0.8
    model, outcome, term = _find_term(keys, study.cells[0])
    if power and power <= study.alpha:
        raise InputError(f"a power of {power} is not above alpha, {study.alpha}")
    if power and term.startswith(UNTESTED):
        raise InputError(
            f"'{term}' has no test: add a `compare` entry to `tests` and name that, or give `width`"
        )
    within, step = read(keys, "within", _range), read(keys, "step", whole_between(1, 10**6))
    cost, alpha = keys.get("cost"), study.alpha
    question = Question(vary, chosen, model, outcome, term, power, width, cost, within, step, alpha)
    if cost is not None:
        question.cost_of(study.cells[0].factors)
    return question


def _factors(value: Any, study: Study) -> list[str]:
    names = [str(name).strip() for name in (value.split(",") if isinstance(value, str) else value)]
    names = list(dict.fromkeys(name.removeprefix("factors.") for name in names))
    for name in names:
        if name not in study.factors:
            raise unknown("factor", name, study.factors)
    if isinstance(study.factors[names[0]][0], bool | str):
        raise InputError(f"the levels of '{names[0]}' are not numbers")
    return names


def _find_term(keys: Mapping[str, Any], cell: Cell) -> tuple[str, str, str]:
    """Without a `model`, the first that has the term."""
    model = keys.get("model")
    if model is not None and str(model) not in cell.models:
        with located("model"):
            raise unknown("model", model, cell.models)
    owners: dict[str, str] = {}
    for name, truths in cell.truths.items():
        if model is None or cell.listed_under(name) == str(model):
            owners |= {term: name for term in truths if term not in owners}
    with located("term"):
        wanted = str(keys["term"])
        term = wanted if wanted in owners else match_name(wanted, owners)
    return cell.listed_under(owners[term]), owners[term], term


def _positive(value: Any) -> float:
    value = unquoted(value)
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise InputError(f"expected a number above 0, not {value!r}")
    return value


def _range(value: Any) -> tuple[float, float]:
    """A negative effect is searched by its size."""
    ends = value.strip("[]").split(",") if isinstance(value, str) else value
    if not isinstance(ends, list) or len(ends) != 2:
        raise InputError(f"expected the least and the most, as in within=10,500, not {value!r}")
    least, most = sorted(_positive(str(end).strip().removeprefix("-")) for end in ends)
    return least, most
