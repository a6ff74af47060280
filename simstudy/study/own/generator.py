"""Data that a user's own function draws, one data set at a time."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.population import MAX_ROWS
from simstudy.generate.random import Stream, digest
from simstudy.infer.analyse import analyse
from simstudy.infer.outcome import FAILED, MEASURES, Outcome
from simstudy.infer.tests.spec import TestSpec
from simstudy.model.constants import constant
from simstudy.model.data import Batch, Categorical
from simstudy.model.keys import mapping
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Ints
from simstudy.study.own.registry import Method, bind, describe, keeping_random_state

# The levels of categorical columns are those that this many data sets show.
SAMPLE_SETS = 10


class Drawn(NamedTuple):
    """A data set, or None if the generator raised. `note` is its exception or first warning."""

    frame: Any
    note: str = ""


@dataclass(frozen=True, eq=False)
class OwnData:
    method: Method
    truth: dict[str, float]

    @cached_property
    def key(self) -> str:
        return digest(self.method.content())

    @cached_property
    def expected_rows(self) -> float:
        return float(np.mean([len(frame) for frame in sample_frames(self)]))

    def draw(self, seed: int, replications: range) -> list[Drawn]:
        with keeping_random_state():
            seeds = Stream.of(seed, self.key, replications).seeds()
            return [self._draw_one(own) for own in seeds.tolist()]

    def sample(self, models: Iterable[ModelSpec]) -> Batch:
        from simstudy.model.frames import to_batch

        batch: Batch = to_batch(sample_frames(self), *models).with_pattern(lambda: batch)
        return batch

    def _draw_one(self, seed: int) -> Drawn:
        import pandas as pd

        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                frame = self.method.call(np.random.default_rng(seed), seed)
                if not isinstance(frame, pd.DataFrame) or not 0 < len(frame) <= MAX_ROWS:
                    raise TypeError(f"it must return a DataFrame of 1 to {MAX_ROWS:,} rows")
            except (Exception, SystemExit) as error:
                return Drawn(None, f"{self.method.name}: {describe(error)}")
        note = f"{self.method.name}: {describe(caught[0].message)}" if caught else ""  # type: ignore[arg-type]
        return Drawn(frame, note)

    def analyse(
        self,
        drawn: Sequence[Drawn],
        models: Mapping[str, ModelSpec],
        tests: Mapping[str, TestSpec],
        wanted: Sequence[str],
        alpha: float,
        seeds: Ints,
    ) -> dict[str, Outcome]:
        """Built-in models fit all the data sets as one batch."""
        from simstudy.model.frames import to_batch

        frames = sample_frames(self)
        faults = [_fault(one, frames[0]) for one in drawn]
        # A stand-in keeps the place of a data set that cannot be used.
        usable = [
            frames[0] if fault else one.frame for one, fault in zip(drawn, faults, strict=True)
        ]
        sample = self.sample(models.values())
        batch = to_batch(usable, *models.values()).with_pattern(lambda: sample)
        for name in sorted(frozenset().union(*(m.value_columns for m in models.values()))):
            _share_levels(batch, sample, name, faults)
        outcomes = analyse(batch, models, tests, wanted, alpha, seeds)
        return {name: with_notes(outcomes[name], drawn, faults) for name in wanted}


@lru_cache(maxsize=2)
def sample_frames(data: OwnData) -> list[Any]:
    """A few data sets that never change."""
    drawn = data.draw(-1, range(SAMPLE_SETS))
    if not (frames := [frame for frame, _ in drawn if frame is not None]):
        raise InputError(f"all of {SAMPLE_SETS} trial draws failed: {drawn[0].note}")
    return frames


def parse_own_data(keys: Mapping[str, Any], factors: Mapping[str, Any]) -> OwnData:
    truth = {}
    with located("truth"):
        for name, source in mapping(keys.get("truth", {})).items():
            with located(name):
                truth["".join(name.split())] = constant(source, factors)
    arguments = {key: value for key, value in keys.items() if key != "truth"}
    return OwnData(bind("generator", arguments, factors), truth)


def with_notes(outcome: Outcome, drawn: Sequence[Drawn], faults: Sequence[str]) -> Outcome:
    """A fault fails the fit. A generator's warning is the reason of a fit that has no other."""
    failed = np.array(list(map(bool, faults)))
    own = (outcome.reasons[code] for code in outcome.reason)
    texts = [fault or why or one.note for fault, why, one in zip(faults, own, drawn, strict=True)]
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    measures: dict[str, Any] = {
        name: np.where(failed[:, None], np.nan, getattr(outcome, name)) for name in MEASURES
    }
    return replace(
        outcome,
        status=np.where(failed, FAILED, outcome.status).astype(np.int8),
        loglik=np.where(failed, np.nan, outcome.loglik),
        reason=np.array([codes[text] for text in texts], np.int32),
        reasons=tuple(codes),
        **measures,
    )


def _fault(drawn: Drawn, example: Any) -> str:
    if drawn.frame is None:
        return drawn.note
    kinds = [
        {name: t.kind in "iuf" for name, t in f.dtypes.items()} for f in (drawn.frame, example)
    ]
    return "" if kinds[0] == kinds[1] else "the generator gave other columns than at first"


def _share_levels(batch: Batch, sample: Batch, name: str, faults: list[str]) -> None:
    """Parameters must not depend on the levels that a batch happens to hold."""
    column, example = batch.columns[name], sample.columns[name]
    if isinstance(column, Categorical) and isinstance(example, Categorical):
        fixed = batch.columns[name] = column.relevel(example.levels)
        for index in np.unique(batch.set_of_row[(fixed.codes < 0) & (column.codes >= 0)]):
            faults[index] = f"'{name}' has a new level: make it a pandas Categorical of all levels"
