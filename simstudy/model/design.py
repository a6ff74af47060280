"""A model's numbers for a batch of data sets: all that a fitter sees."""

from dataclasses import dataclass, field

import numpy as np

from simstudy.model.parameters import Parameter
from simstudy.numeric.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Matrix:
    """Design columns. `values[j]` is column `j` over all rows; an intercept comes first.

    `terms` maps each term of the formula, such as `arm:time`, to its columns.
    """

    names: tuple[str, ...]
    values: Floats
    terms: dict[str, tuple[int, ...]]
    # For each column, the (variable, level) pairs that it multiplies; a plain number's level is "".
    parts: tuple[tuple[tuple[str, str], ...], ...] = ()
    # All the levels of each categorical variable, the reference first.
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Grouping:
    """Each row's unit, numbered from 0 without gaps in each data set, and how many each has."""

    name: str
    codes: Ints
    counts: Ints
    # What a user's own data set calls its units.
    labels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class RandomTerm:
    """One block of random effects. `(x || g)` gives a term for each effect."""

    group: Grouping
    effects: Matrix
    structure: str = "un"


@dataclass(frozen=True)
class Occasions:
    """Where each row stands in its subject's residual covariance: `times` indexes `labels`."""

    subject: Grouping
    times: Ints
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Design:
    """The complete rows of each data set: `bounds[i]:bounds[i + 1]`, possibly none.

    Random terms come in order of their number of units, fewest first, so outer before inner.
    Rows are sorted by those groupings in turn, then by the residual's subject and time.
    `rows` gives their places in the batch, or is None where all are kept in their order.
    `parameters` lists the location coefficients first, and orders the columns of every fit.
    Arrays may be shared with the batch and with other designs: nothing may write into them.
    """

    bounds: Ints
    rows: Ints | None
    parameters: tuple[Parameter, ...]
    # Successes for a binomial outcome; an index into `categories` for an ordinal or multinomial.
    outcome: Floats
    location: Matrix
    random: tuple[RandomTerm, ...] = ()
    scale: Matrix | None = None
    scale_random: tuple[RandomTerm, ...] = ()
    # These two hold no intercept: the variance itself is the value at zero.
    between: Matrix | None = None
    scale_between: Matrix | None = None
    occasions: Occasions | None = None
    # The units of `cr0` and `cr2`.
    cluster: Grouping | None = None
    categories: tuple[str, ...] = ()
    trials: Floats | None = None
    offset: Floats | None = None
    weights: Floats | None = None
    # Drawn data sets that hold an impossible value, such as the log of 0. They have no rows.
    impossible: Bools | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def kept(self) -> Ints | slice:
        """The index that takes the design's rows from a column of the batch."""
        return slice(None) if self.rows is None else self.rows

    @property
    def groupings(self) -> list[Grouping]:
        """Those of the random terms, outer first, then the residual's subject. They may repeat."""
        subject = [self.occasions.subject] if self.occasions else []
        return [term.group for term in (*self.random, *self.scale_random)] + subject

    @property
    def random_groupings(self) -> dict[str, Grouping]:
        """Those of the location's random terms, each once, by name."""
        return {term.group.name: term.group for term in self.random}

    def outcome_less_offset(self) -> Floats:
        return self.outcome if self.offset is None else self.outcome - self.offset


def shared_rows(*designs: Design) -> tuple[Ints, Ints]:
    """For two designs of one batch, where each has the rows that both keep."""
    first, second = (np.arange(d.bounds[-1]) if d.rows is None else d.rows for d in designs)
    return np.intersect1d(first, second, return_indices=True)[1:]
