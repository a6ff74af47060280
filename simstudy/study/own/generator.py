"""Data that a user's own function draws, one data set at a time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.population import MAX_ROWS
from simstudy.generate.random import Stream, digest
from simstudy.infer.outcome import FAILED, MEASURES, Outcome
from simstudy.model.data import Batch, Categorical
from simstudy.model.evaluate import constant
from simstudy.model.keys import mapping
from simstudy.model.spec import ModelSpec
from simstudy.study.own.fitter import coded_reasons
from simstudy.study.own.method import Bind, Method, attempt
from simstudy.study.own.randomness import keeping_random_state

# The levels of categorical columns are those that this many data sets show.
SAMPLE_SETS = 10


@dataclass(frozen=True, eq=False)
class OwnData:
    method: Method
    truth: dict[str, float]

    @cached_property
    def key(self) -> str:
        return digest([self.method.code.outline, self.method.arguments])

    @cached_property
    def expected_rows(self) -> float:
        return float(np.mean([len(frame) for frame in sample_frames(self)]))

    def sample(self, models: Collection[ModelSpec]) -> Batch:
        from simstudy.model.frames import to_batch

        return to_batch(sample_frames(self), *models).as_pattern()


def parse_own_data(keys: Mapping[str, Any], levels: Mapping[str, Any], bind: Bind) -> OwnData:
    truth = {}
    with located("truth"):
        for name, source in mapping(keys.get("truth", {})).items():
            with located(name):
                truth["".join(name.split())] = constant(source, levels)
    arguments = {key: value for key, value in keys.items() if key != "truth"}
    return OwnData(bind("generator", arguments), truth)


class Generated:
    """The data sets of some replications, and what went wrong in drawing them."""

    def __init__(self, data: OwnData, seed: int, replications: range) -> None:
        self.data = data
        with keeping_random_state():
            seeds = Stream.of(seed, data.key, replications).seeds().tolist()
            drawn = [attempt(partial(self._draw_one, own)) for own in seeds]
        # None where the generator raised.
        self.frames = [frame for frame, _ in drawn]
        # Its exception, or its first warning.
        self.notes = [note and f"{data.method.name}: {note}" for _, note in drawn]
        # By data set, why no built-in model can use it; by column, the data sets with a new level.
        self.faults: dict[int, str] = {}
        self.new_levels: dict[str, list[int]] = {}

    def copies(self) -> Iterator[Any]:
        """For a user's own fitter, which may change them."""
        return (None if frame is None else frame.copy() for frame in self.frames)

    def as_batch(self, models: Collection[ModelSpec]) -> Batch:
        """For built-in models. A stand-in keeps the place of a data set that they cannot use."""
        from simstudy.model.frames import to_batch

        example, sample = sample_frames(self.data)[0], self.data.sample(models)
        kinds = _kinds(example)
        for index, frame in enumerate(self.frames):
            if frame is None:
                self.faults[index] = self.notes[index]
            elif _kinds(frame) != kinds:
                self.faults[index] = "the generator gave other columns than at first"
        usable = [example if i in self.faults else frame for i, frame in enumerate(self.frames)]
        batch = to_batch(usable, *models).with_pattern(lambda: sample)
        # Parameters must not depend on the levels that a batch happens to hold.
        for name in frozenset().union(*(model.value_columns for model in models)):
            column, known = batch.columns[name], sample.columns[name]
            if isinstance(column, Categorical) and isinstance(known, Categorical):
                fixed = batch.columns[name] = column.relevel(known.levels)
                is_new = (fixed.codes < 0) & (column.codes >= 0)
                self.new_levels[name] = np.unique(batch.set_of_row[is_new]).tolist()
        return batch

    def with_notes(self, outcome: Outcome, models: Collection[ModelSpec] = ()) -> Outcome:
        """Fail the fits of data that these built-in models could not use, and give the reason.

        The generator's note is the reason of any fit that has no other.
        """
        faults = dict(self.faults) if models else {}
        for name in sorted(frozenset().union(*(model.value_columns for model in models))):
            fault = f"'{name}' has a new level: make it a pandas Categorical of all levels"
            faults |= dict.fromkeys(self.new_levels.get(name, ()), fault)
        failed = np.isin(range(len(self.notes)), list(faults))
        texts = [
            faults.get(index) or outcome.reasons[code] or self.notes[index]
            for index, code in enumerate(outcome.reason)
        ]
        changes = coded_reasons(texts)
        for name in MEASURES:
            changes[name] = np.where(failed[:, None], np.nan, getattr(outcome, name))
        status = np.where(failed, FAILED, outcome.status).astype(np.int8)
        loglik = np.where(failed, np.nan, outcome.loglik)
        return replace(outcome, status=status, loglik=loglik, **changes)

    def _draw_one(self, seed: int) -> Any:
        import pandas as pd

        frame = self.data.method.call(np.random.default_rng(seed), seed)
        if not isinstance(frame, pd.DataFrame) or not 0 < len(frame) <= MAX_ROWS:
            raise TypeError(f"it must return a DataFrame of 1 to {MAX_ROWS:,} rows")
        return frame


@lru_cache(maxsize=2)
def sample_frames(data: OwnData) -> list[Any]:
    """A few data sets that never change."""
    drawn = Generated(data, -1, range(SAMPLE_SETS))
    if not (frames := [frame for frame in drawn.frames if frame is not None]):
        raise InputError(f"all of {SAMPLE_SETS} trial draws failed: {drawn.notes[0]}")
    return frames


def _kinds(frame: Any) -> dict[str, bool]:
    """For each column, whether it holds numbers."""
    return {name: dtype.kind in "iuf" for name, dtype in frame.dtypes.items()}
