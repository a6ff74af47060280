"""Tries a cell's models and tests on sample data, and gives each term its truth."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from simstudy.errors import InputError, located
from simstudy.generate.draw import checked_sample, complete_sample
from simstudy.generate.scope import DRAWS
from simstudy.generate.spec import DataSpec
from simstudy.infer.analyse import check_model
from simstudy.infer.tests.kinds import TestSpec, check_test, truth_of
from simstudy.model.build import build_design
from simstudy.model.constants import constant
from simstudy.model.design import Design
from simstudy.model.expression import Expression, calls_in, names_in
from simstudy.model.naming import find_name, match_name
from simstudy.model.spec import ModelSpec
from simstudy.study.own.fitter import OwnModel
from simstudy.study.own.generator import OwnData, sample_frames
from simstudy.study.spec import Level, Truth
from simstudy.study.truths.counterparts import Counterpart, find_counterparts
from simstudy.study.truths.designs import on_shared_rows, sources


def trial_key(data: DataSpec | OwnData, valued: frozenset[str]) -> Hashable:
    """Equal for data on which the same models have the same terms and counterparts.

    `valued` are the columns that the models read as values. The count of any other unit matters
    only where it is small, so a grid of sizes needs few trials.
    """
    if isinstance(data, OwnData):
        return data.key
    expressions = (value for _, value in data.population.variables)
    valued = valued.union(data.model.value_columns, *map(_names_as_values, expressions))
    units = tuple(
        (name, count if name in valued or not isinstance(count, float) else _coarse(count))
        for name, count in data.population.units
    )
    return (
        replace(data.population, units=units),
        data.model,
        data.outcome,
        data.missing,
        data.dropout,
    )


@lru_cache(maxsize=1024)
def _names_as_values(expression: Expression) -> list[str]:
    return names_in(expression, units=False)


def _coarse(count: float) -> float:
    return min(count, 2.0 ** max(int(count).bit_length() - 1, 3))


class Trial:
    """It serves every cell whose data have the same `trial_key`."""

    def __init__(
        self,
        data: DataSpec | OwnData,
        models: Mapping[str, ModelSpec | OwnModel],
        tests: Mapping[str, TestSpec],
        alpha: float,
    ) -> None:
        self.tests = tests
        self.built_in = {name: m for name, m in models.items() if isinstance(m, ModelSpec)}
        self.designs: dict[str, Design] = {}
        # For each model, by term.
        self.counterparts: dict[str, dict[str, Counterpart | None]] = {}
        with located("data"):
            reference = _Drawn(data) if isinstance(data, DataSpec) else _Generated(data)
        for name, model in models.items():
            with located("models", name):
                self.counterparts[name] = self._try_model(name, model, reference, alpha)
        for name, test in tests.items():
            with located("tests", name):
                check_test(test, self.built_in, self.designs)
                if name in self.counterparts[test.model]:
                    raise InputError(f"'{test.model}' has a term of this name: rename the test")

    def _try_model(
        self, name: str, model: ModelSpec | OwnModel, reference: "_Drawn | _Generated", alpha: float
    ) -> dict[str, Counterpart | None]:
        if isinstance(model, ModelSpec):
            design = self.designs[name] = reference.design(model)
            check_model(model, design)
            found = reference.counterparts(model, design)
            return {parameter.name: found.get(parameter.name) for parameter in design.parameters}
        if model.spec:
            design = reference.design(model.spec)
            found = reference.counterparts(model.spec, design)
            known = [parameter.name for parameter in design.parameters]
        else:
            found = {term: Counterpart(term) for term in reference.data.truth}
            known = list(found)
        terms = model.find_terms(reference.frames(model.spec), known, alpha)
        return {term: found.get(term) for term in terms}

    def truths(
        self,
        data: DataSpec | OwnData,
        stated: Mapping[str, Mapping[str, Any]],
        factors: Mapping[str, Level],
    ) -> dict[str, dict[str, Truth]]:
        values, truths = {}, {}
        for name, counterparts in self.counterparts.items():
            values[name] = _true_values(counterparts, data.truth)
            for key, source in stated[name].items():
                with located("models", name, "truth"):
                    term = match_name(key, counterparts)
                    with located(key):
                        values[name][term] = None if source is None else constant(source, factors)
            truths[name] = {
                term: Truth(value, None if value is None else value == 0)
                for term, value in values[name].items()
            }
        drawn = data if isinstance(data, DataSpec) else None
        for name, test in self.tests.items():
            with located("tests", name):
                truth = Truth(*truth_of(test, self.built_in, self.designs, values, drawn))
            truths[name] = dict.fromkeys(test.terms, truth)
        return truths


def _true_values(
    counterparts: Mapping[str, Counterpart | None], truth: Mapping[str, float]
) -> dict[str, float | None]:
    values: dict[str, float | None] = dict.fromkeys(counterparts)
    found = {term: twin for term, twin in counterparts.items() if twin}
    for term, twin in found.items():
        if not any(truth[name] for name in twin.zero):
            value = twin.convert(truth[twin.name]) if twin.name else 0.0
            values[term] = value if math.isfinite(value) else None
    for term, twin in found.items():
        if not all(values.get(variance) for variance in twin.positive):
            values[term] = None
    return values


class _Drawn:
    """Data from a generating model, against which a fitted one can be laid."""

    def __init__(self, data: DataSpec) -> None:
        self.data = data
        self.sample = checked_sample(data)
        self.complete = complete_sample(data)
        self.true = (data.model, build_design(data.model, self.complete))
        self.derived: dict[str, frozenset[str]] = {}
        for name, expression in data.population.variables:
            if not calls_in(expression, *DRAWS):
                self.derived[name] = sources(expression, self.derived)

    def design(self, model: ModelSpec) -> Design:
        return build_design(model, self.sample, strict=True)

    def counterparts(self, model: ModelSpec, design: Design) -> dict[str, Counterpart]:
        if self.sample is not self.complete:
            design = build_design(model, self.complete)
        return find_counterparts(*on_shared_rows(self.derived, (model, design), self.true))

    def frames(self, model: ModelSpec | None) -> list[Any]:
        from simstudy.model.frames import to_frame

        sets = range(min(len(self.sample), 5))
        return [to_frame(self.sample, index, filter(None, [model])) for index in sets]


class _Generated:
    """Data from a user's own generator, of which only the stated truths are known."""

    def __init__(self, data: OwnData) -> None:
        self.data = data

    def design(self, model: ModelSpec) -> Design:
        return build_design(model, self.data.sample([model]))

    def counterparts(self, model: ModelSpec, design: Design) -> dict[str, Counterpart]:
        twins = {p.name: find_name(p.name, self.data.truth) for p in design.parameters}
        return {term: Counterpart(twin) for term, twin in twins.items() if twin}

    def frames(self, model: ModelSpec | None) -> list[Any]:
        return sample_frames(self.data)
