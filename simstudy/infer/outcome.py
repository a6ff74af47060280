"""What one model or one test gives for a batch: the rows that are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simstudy.fit.result import STATUS_OF_ENDING, STATUSES, Ending
from simstudy.numeric.arrays import Bools, Floats, Ints

MEASURES = ("estimate", "se", "df", "lower", "upper", "p")
BOUNDARY, FAILED = STATUSES.index("boundary"), STATUSES.index("failed")
REASONS = tuple(ending.reason for ending in Ending)


@dataclass(frozen=True)
class Outcome:
    """The six measures have shape (sets, terms), with NaN where one does not apply.

    A model's terms are its parameters. A test has one term, its name, and takes the worst
    status of the fits that it needs.
    """

    terms: tuple[str, ...]
    estimate: Floats
    se: Floats
    df: Floats
    lower: Floats
    upper: Floats
    p: Floats
    # Indexes `STATUSES`.
    status: NDArray[np.int8]
    loglik: Floats
    # Indexes `reasons`, which say why a fit has its status.
    reason: NDArray[np.int32]
    reasons: tuple[str, ...]

    @property
    def usable(self) -> Bools:
        return self.status <= BOUNDARY


def outcome_of(
    terms: tuple[str, ...],
    measures: Mapping[str, Floats],
    loglik: Floats,
    ending: Ints,
    faulty: Bools,
    fault: str,
) -> Outcome:
    """Each fit has the status of its ending, but a usable one that is `faulty` fails by `fault`."""
    status, reason = STATUS_OF_ENDING[ending], ending.astype(np.int32)
    faulty = faulty & (status <= BOUNDARY)
    status[faulty], reason[faulty] = FAILED, len(REASONS)
    return Outcome(
        terms, **measures, status=status, loglik=loglik, reason=reason, reasons=(*REASONS, fault)
    )


def cut(outcome: Outcome, start: int, stop: int) -> Outcome:
    fields = (*MEASURES, "status", "loglik", "reason")
    return replace(outcome, **{field: getattr(outcome, field)[start:stop] for field in fields})


def join(parts: Sequence[Outcome]) -> Outcome:
    """One after another. A term that some lack, as users' own fitters may, is NaN there."""
    if len(parts) == 1:
        return parts[0]
    terms = tuple(dict.fromkeys(term for part in parts for term in part.terms))
    reasons = {why: None for part in parts for why in part.reasons}
    code = {why: index for index, why in enumerate(reasons)}

    def widened(part: Outcome, measure: str) -> Floats:
        if part.terms == terms:
            return getattr(part, measure)
        wide = np.full((len(part.status), len(terms)), np.nan)
        wide[:, [terms.index(term) for term in part.terms]] = getattr(part, measure)
        return wide

    return Outcome(
        terms=terms,
        status=np.concatenate([part.status for part in parts]),
        loglik=np.concatenate([part.loglik for part in parts]),
        reason=np.concatenate(
            [np.array([code[why] for why in p.reasons], np.int32)[p.reason] for p in parts]
        ),
        reasons=tuple(reasons),
        **{name: np.concatenate([widened(part, name) for part in parts]) for name in MEASURES},
    )
