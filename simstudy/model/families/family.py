"""What a family says of itself: its outcome, how that is drawn, and its likelihood."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from simstudy.model.design import Design
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, splat

Pair = tuple[Lanes, Lanes]
Four = tuple[Lanes, Lanes, Lanes, Lanes]
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(2000)])


class Drawing(Protocol):
    """The generating model in a batch whose predictors and random effects are drawn."""

    truth: Mapping[str, float]
    n_categories: int

    def predictor(self, total: Floats | None = None) -> Floats:
        """The location's linear predictor, added to `total`."""

    def predictors(self) -> list[Floats]:
        """One for each category but the first."""

    def errors(self) -> Floats:
        """Those of a linear model, with their scale, weights and correlations."""

    def trials(self) -> Floats | None: ...

    def uniform(self) -> Floats: ...

    def sample(self, name: str, *parameters: Floats | float, purpose: str = "errors") -> Floats:
        """A draw for each row from a named distribution. Each purpose has a stream of its own."""


@inline
def nothing(y: Lanes, n: Lanes, shape: Lanes) -> Lanes:
    return splat(0.0)


class Density(NamedTuple):
    """The log density of one row and its derivatives: all that the kernels know of a family.

    Each function takes the outcome y, a weight n (trials, or 0 for padding), the linear predictor
    eta, t = exp(eta), and the family's shape parameter. A log density is returned as (a, b),
    meaning a - log(b), so that one logarithm serves many rows. Derivatives are the score, the
    weight (minus the score's derivative), and the weight's first two derivatives.
    """

    log_density: Callable[..., Pair]
    derivatives: Callable[..., Any]
    # The part of the log density that depends on the shape but not on eta.
    normaliser: Callable[..., Lanes] = nothing


@dataclass(frozen=True)
class Rows:
    """What is fitted. Row i stems from the design's row `source[i]`, or else from row i."""

    density: Density
    bounds: Ints
    outcome: Floats
    trials: Floats
    offset: Floats
    columns: Floats
    # More than one predictor a row means the multinomial. Each has coefficients for all `columns`.
    width: int = 1
    source: Ints | None = None
    # Whether the density's shape is estimated.
    shaped: bool = False
    # The part of each row's log density that has no parameter.
    constant: Floats | None = None
    # (gaps, rows): 1 where a row adds log(1 - exp(-gap)) for a gap between the last coefficients.
    gaps: Floats | None = None
    # (random parts, rows): how far each row moves with the random part of each predictor.
    slopes: Floats | None = None

    @property
    def located(self) -> int:
        """The number of coefficients."""
        return self.width * len(self.columns)


class Linearised(NamedTuple):
    """The family near given predictors, as a few independent normal rows for each of its own."""

    # (normal rows, rows)
    weight: Floats
    residual: Floats
    # (normal rows, predictors, rows); None where each is 1.
    slopes: Floats | None = None


class Family:
    """A family of outcomes. The defaults suit one predictor, of which the mean is a function.

    In its methods, `eta` is (..., predictors), and `own` holds the values of the family's own
    parameters: its thresholds, or its `parameters`.
    """

    # It decides how the outcome is read and checked. A count has the log link, and a binary
    # outcome or a category the logit.
    outcome: Literal["number", "binary", "count", "category"]
    # Whether the categories are ordered, with thresholds between them in place of an intercept.
    has_thresholds = False
    # Whether each category but the first has a predictor of its own. There is then no one mean.
    by_category = False
    # Positive ones, beyond those of the linear predictors.
    parameters: tuple[str, ...] = ()
    # The family that it becomes on the boundary of those.
    special_case: str | None = None
    # All that `rows` may give.
    densities: tuple[Density, ...] = ()

    @property
    def has_levels(self) -> bool:
        return self.outcome in ("binary", "category")

    def draw(self, drawing: Drawing) -> Floats:
        """Each row's outcome. Categories count from 0, and an impossible predictor gives NaN."""
        raise NotImplementedError

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """The outcome's mean and variance, for one trial. Ordered categories count from 0."""
        raise NotImplementedError

    def variance(self, mean: Floats, own: Floats) -> Floats:
        """Of a count."""
        raise NotImplementedError

    def probabilities(self, eta: Floats, own: Floats) -> Floats:
        """Of each level: (..., levels). The predictors are log odds against the first."""
        logits = np.concatenate([np.zeros_like(eta[..., :1]), eta], axis=-1)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def logits(self, probabilities: Floats) -> Floats:
        """The log odds that the family models, from the probabilities of all the levels."""
        return np.log(probabilities[..., 1:] / probabilities[..., :1])

    def logit_labels(self, levels: Sequence[str]) -> list[str]:
        """What tells those log odds apart, if there are several."""
        return []

    def describe(self, levels: Sequence[str]) -> str:
        """How the levels enter the model, for a printed fit."""
        raise NotImplementedError

    def rows(self, design: Design) -> Rows:
        raise NotImplementedError

    def counts(self, design: Design) -> Floats:
        """(sets, categories): amounts that must all be above 0 for the estimates to be finite."""
        raise NotImplementedError

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        """Rough predictors, less the offset: (width, rows)."""
        raise NotImplementedError

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        raise NotImplementedError

    def predictors(self, design: Design) -> tuple[Floats, Floats]:
        """The columns of each predictor, and the sign with which each random part enters it."""
        return design.location.values[None], np.ones((1, 1))

    def recession(self, y: Floats, n: Floats, width: int) -> Floats:
        """(rows, vectors, width): a row's likelihood never falls as eta moves by v if a'v >= 0."""
        return np.stack([y > 0, -1.0 * ((y < n) | (self.outcome == "count"))], axis=1)[..., None]


def plain_rows(design: Design, density: Density) -> Rows:
    count = len(design.outcome)
    trials = np.ones(count) if design.trials is None else design.trials
    offset = np.zeros(count) if design.offset is None else design.offset
    return Rows(density, design.bounds, design.outcome, trials, offset, design.location.values)


def each_row(values: Floats, rows: Rows) -> Floats:
    return np.repeat(values, np.diff(rows.bounds), axis=-1)


def log_factorial(counts: Floats) -> Floats:
    """From a table or by Stirling: scipy's takes longer to import than a small study to run."""
    values = _LOG_FACTORIALS.take(counts.astype(np.int64), mode="clip")
    large = np.flatnonzero(counts >= len(_LOG_FACTORIALS))
    n = counts[large]
    values[large] = (n + 0.5) * np.log(n) - n + math.log(2 * math.pi) / 2 + 1 / (12 * n)
    return values


def expit(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-eta))


def chosen(design: Design) -> Floats:
    return 1.0 * (design.outcome == np.arange(len(design.categories))[:, None])
