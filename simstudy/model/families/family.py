"""What a family says of itself: its outcome, how that is drawn, and its likelihood."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from simstudy.model.design import Design
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import Lanes, where
from simstudy.numeric.symbols import Numbers
from simstudy.numeric.traced import call

Pair = tuple[Lanes, Lanes]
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


class Expansion(NamedTuple):
    """A row's log density and its derivatives by the predictors: all that the kernel knows."""

    # (a, b) means a - log(b), so that one logarithm serves many rows.
    log: Pair
    score: Numbers
    # Minus the score's derivative. Its own derivative along a vector, and its second along two.
    weight: Numbers
    skew: Callable[..., Numbers]
    kurtosis: Callable[..., Numbers]


# A traced function of the outcome y, a weight n (trials, or 0 for padding), the predictors eta,
# t = exp(eta), and the family's shape parameter.
Density = Callable[..., Expansion]


def one_predictor(function: Callable[..., tuple]) -> Density:
    """From a function of lanes that gives the five parts of the expansion, as plain numbers."""
    inline(function)

    def density(y: Lanes, n: Lanes, eta: Numbers, t: Numbers, shape: Lanes) -> Expansion:
        log, score, *rest = call(function, y, n, eta[0], t[0], shape)
        weight, skew, kurtosis = np.reshape(rest, (3, 1, 1))
        return Expansion(
            log, np.array([score]), weight, skew.__mul__, lambda u, v: kurtosis * u * v
        )

    return density


@inline
def same(first: Lanes, second: Lanes, value: Lanes) -> Lanes:
    """The value where the two are equal, and else 0."""
    return where(first == second, value, 0.0)


@dataclass(frozen=True)
class Rows:
    """What is fitted. Row i stems from the design's row `source[i]`, or else from row i."""

    density: Density
    bounds: Ints
    outcome: Floats
    trials: Floats
    columns: Floats
    offset: Floats
    # (1 + gaps, rows). A row's log density also has a constant, and so many times
    # log(1 - exp(-gap)) for each gap between the last coefficients.
    tallies: Floats
    # Where the shape is estimated: the log density's part in y, n and the shape alone.
    normaliser: Callable[..., Lanes] | None = None
    # Predictors a row. Each has coefficients for all the `columns`.
    width: int = 1
    source: Ints | None = None
    # (random parts, rows): how far each row moves with the random part of each predictor.
    slopes: Floats | None = None

    @property
    def located(self) -> int:
        """The number of coefficients."""
        return self.width * len(self.columns)

    @property
    def shaped(self) -> bool:
        return self.normaliser is not None

    @cached_property
    def rounding(self) -> Floats:
        """Of each data set's log-likelihood, which with large counts is a small difference."""
        return 1e-16 * np.abs(block_sums(self.tallies[0], self.bounds))

    def each(self, values: Floats) -> Floats:
        """From (..., sets) to (..., rows)."""
        return np.repeat(values, np.diff(self.bounds), axis=-1)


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

    @property
    def has_levels(self) -> bool:
        return self.outcome in ("binary", "category")

    def draw(self, drawing: Drawing) -> Floats:
        """Each row's outcome. Categories count from 0, and an impossible predictor gives NaN."""
        raise NotImplementedError

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """The outcome's mean and variance, for one trial. Ordered categories count from 0."""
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
        return block_sums(chosen(design), design.bounds)

    def guess(self, rows: Rows, counts: Floats) -> Floats:
        """Rough predictors, less the offset: (width, rows)."""
        raise NotImplementedError

    def linearise(self, design: Design, eta: Floats) -> Linearised:
        """The default suits a canonical link, with the shape at its limit."""
        mean, variance = self.moments(eta[..., None], np.array([np.inf]))
        n = 1 if design.trials is None else design.trials
        return Linearised(n * variance, (design.outcome / n - mean) / variance)

    def predictors(self, design: Design) -> tuple[Floats, Floats]:
        """The columns of each predictor, and the sign with which each random part enters it."""
        return design.location.values[None], np.ones((1, 1))

    def recession(self, y: Floats, n: Floats, width: int) -> Floats:
        """(rows, vectors, width): a row's likelihood never falls as eta moves by v if a'v >= 0."""
        return np.stack([y > 0, -1.0 * ((y < n) | (self.outcome == "count"))], axis=1)[..., None]


def plain_rows(design: Design, density: Density, constant: Floats | None = None) -> Rows:
    zeros, y = np.zeros(len(design.outcome)), design.outcome
    trials = zeros + 1 if design.trials is None else design.trials
    offset, constant = (zeros if own is None else own for own in (design.offset, constant))
    return Rows(density, design.bounds, y, trials, design.location.values, offset, constant[None])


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
