"""What all entries of `tests` share. Each kind of entry is a subclass of `TestSpec`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from simstudy.fit.result import ENDINGS, STATUS_OF_ENDING, Ending
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.outcome import FAILED, MEASURES, NOT_CONVERGED, Outcome
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Bools, Floats, Ints

Models = Mapping[str, ModelSpec]
Designs = Mapping[str, Design]
# The true value, and whether the null hypothesis holds.
Truth = tuple[float | None, bool | None]
REASONS = tuple(ENDINGS[ending][1] for ending in Ending)


class Known(NamedTuple):
    """What is true of a cell: each model's parameters, and the `DataSpec` that draws it."""

    models: Models
    designs: Designs
    truths: Mapping[str, Mapping[str, float | None]]
    data: Any


@dataclass(frozen=True)
class TestSpec:
    name: str
    models: tuple[str, ...]

    __test__ = False
    # The keys that the entry may have, beside the one that tells its kind.
    OPTIONS: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        raise NotImplementedError

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        raise NotImplementedError

    def check(self, models: Models, designs: Designs) -> None:
        """Refuse what only a trial data set's designs can show to be wrong."""

    def truth(self, known: Known) -> Truth:
        return None, None

    def needs_refit(self, models: Models) -> bool:
        """Whether its intervals at another alpha take a new fit."""
        return False

    @property
    def model(self) -> str:
        """The model under which it is listed."""
        return self.models[-1]

    @property
    def terms(self) -> tuple[str, ...]:
        return (self.name,)

    def content(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}

    def outcome(
        self, endings: Sequence[Ints], fault: str, faulty: Bools | None = None, **given: Floats
    ) -> Outcome:
        """Take the worst of the fits' endings. Usable fits that give no result fail by `fault`."""
        shape = (len(endings[0]), len(self.terms))
        measures: dict[str, Any] = {name: np.full(shape, np.nan) for name in MEASURES}
        for name, values in given.items():
            measures[name][:] = values.reshape(len(values), -1)
        ending = endings[0]
        for other in endings[1:]:
            ending = np.where(STATUS_OF_ENDING[other] > STATUS_OF_ENDING[ending], other, ending)
        if faulty is None:
            faulty = np.isnan(measures["p" if "p" in given else "estimate"][:, 0])
        ended = statuses(ending, fault, faulty)
        for values in measures.values():
            values[ended["status"] == FAILED] = np.nan
        return Outcome(self.terms, **measures, loglik=np.full(len(ending), np.nan), **ended)


def statuses(ending: Ints, fault: str, faulty: Bools) -> dict[str, Any]:
    """An outcome's `status`, `reason` and `reasons`."""
    status, reason = STATUS_OF_ENDING[ending], ending.astype(np.int32)
    if faulty.any():
        faulty = faulty & (status < NOT_CONVERGED)
        status[faulty], reason[faulty] = FAILED, len(REASONS)
    return {"status": status, "reason": reason, "reasons": (*REASONS, fault)}


def all_zero(values: Sequence[float | None]) -> bool | None:
    """Whether these true values are all 0, as far as those that are known can tell."""
    if any(values):
        return False
    return None if None in values else True
