"""What all entries of `tests` share. Each kind of entry is a subclass of `TestSpec`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.fit.result import STATUS_OF_ENDING, Ending
from simstudy.generate.spec import DataSpec
from simstudy.infer.fit_cache import FitCache, Models
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import FAILED, MEASURES, Outcome, outcome_of
from simstudy.infer.requirements import require_same_outcome
from simstudy.model.design import Design
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

Keys = Mapping[str, Any]
# The true value, and whether the null hypothesis holds. None is unknown.
Truth = tuple[float | None, bool | None]


class Known(NamedTuple):
    """What is true of a cell, for one entry: the parameters, and how the data are drawn."""

    # Of each of its models, on sample data.
    designs: list[Design]
    # Of its last model.
    truths: Mapping[str, float | None]
    # None for a user's own generator.
    data: DataSpec | None

    def gaussian_data(self, spec: ModelSpec) -> DataSpec | None:
        """The generating model, if it is a gaussian one of this model's outcome."""
        drawn = self.data and self.data.model
        is_alike = drawn and drawn.formula.outcome == spec.formula.outcome
        return self.data if drawn and is_alike and drawn.family == "gaussian" else None


class TestSpec:
    """An entry as it was read. `models` names those that it uses, and `specs` holds them."""

    __test__ = False
    # The key that tells the kind, then the others that the entry may have.
    KEYS: ClassVar[tuple[str, ...]]
    # Why the test fails where its fits are usable and it has no result.
    FAULT: ClassVar[str]
    # The attributes whose values may change without new fits.
    UNKEYED: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, keys: Keys, models: Models) -> None:
        self.name = name
        self.models = _compared(keys, models) if "compare" in self.KEYS else _tested(keys, models)
        self.specs = [models[model] for model in self.models]
        # What the first key names, such as a term or a parameter.
        self.target = str(keys[self.KEYS[0]])
        if len(self.models) > 2 and "by" not in self.KEYS:
            raise InputError(f"compare: expected [smaller, larger], not {len(self.models)} models")
        require_same_outcome(self.models, self.specs)
        self.read(keys)

    def read(self, keys: Keys) -> None:
        """Take the kind's further keys, and refuse models that do not suit it."""

    def check(self, designs: list[Design]) -> None:
        """Refuse what only a sample data set's designs can show to be wrong."""

    def truth(self, known: Known) -> Truth:
        raise NotImplementedError

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        raise NotImplementedError

    def needs_refit(self) -> bool:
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
        """All that decides its results, beside its models' own content."""
        own = {name: value for name, value in vars(self).items() if name != "specs"}
        return {"kind": self.KEYS[0]} | own | dict.fromkeys(self.UNKEYED)

    def outcome(self, used: Sequence[Fitted], **given: Floats) -> Outcome:
        """The given measures, with the worst ending of the fits that they come from."""
        count = len(given["estimate"])
        measures = {name: np.full((count, len(self.terms)), np.nan) for name in MEASURES}
        for name, values in given.items():
            measures[name][:] = values.reshape(count, -1)
        ending = np.full(count, Ending.CONVERGED.value)
        for fitted in used:
            worse = STATUS_OF_ENDING[fitted.fits.ending] > STATUS_OF_ENDING[ending]
            ending[worse] = fitted.fits.ending[worse]
        empty = np.isnan(measures["p" if "p" in given else "estimate"][:, 0])
        found = outcome_of(self.terms, measures, np.full(count, np.nan), ending, empty, self.FAULT)
        for values in measures.values():
            values[found.status == FAILED] = np.nan
        return found


def all_hold(verdicts: Iterable[bool | None]) -> bool | None:
    """False if any is false; otherwise unknown if any is unknown."""
    found = set(verdicts)
    if False in found:
        return False
    return None if None in found else True


def all_zero(truths: Iterable[float | None]) -> bool | None:
    return all_hold(None if truth is None else truth == 0 for truth in truths)


def _compared(keys: Keys, models: Models) -> tuple[str, ...]:
    names = keys.get("compare")
    with located("compare"):
        if not isinstance(names, list | tuple) or len(set(map(str, names))) < max(len(names), 2):
            raise InputError(f"expected different models, as in [smaller, larger], not {names!r}")
        return tuple(_model_name(name, models) for name in names)


def _tested(keys: Keys, models: Models) -> tuple[str, ...]:
    with located("model"):
        if "model" not in keys and len(models) != 1:
            raise InputError(f"say which model is tested: {', '.join(models)}")
        return (_model_name(keys.get("model", next(iter(models), None)), models),)


def _model_name(name: object, models: Models) -> str:
    if str(name) not in models:
        raise unknown("model", name, models)
    return str(name)
