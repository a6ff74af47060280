"""Tries a cell's models and tests on sample data, and gives each term its truth."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from simstudy.errors import InputError, located
from simstudy.generate.draw import checked_sample, complete_sample
from simstudy.generate.scope import DRAWS
from simstudy.generate.spec import DataSpec
from simstudy.infer.requirements import check_model
from simstudy.infer.tests.kinds import check_test
from simstudy.infer.tests.spec import Known
from simstudy.model.build import build_design
from simstudy.model.data import Categorical
from simstudy.model.design import Design, shared_rows
from simstudy.model.evaluate import constant
from simstudy.model.expression import Expression, calls_in, names_in
from simstudy.model.families import FAMILIES
from simstudy.model.misreads import ordered_columns, refuse_doubtful_order
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name, match_name
from simstudy.study.condition.scalars import Level
from simstudy.study.models import Analysis, Model, spec_of
from simstudy.study.own.fitter import OwnModel
from simstudy.study.own.generator import OwnData, sample_frames
from simstudy.study.spec import Truth
from simstudy.study.truths.counterparts import Counterpart, find_counterparts
from simstudy.study.truths.designs import SampleDesign, sources

# For each term of a fitted model, in order.
Counterparts = dict[str, Counterpart | None]

# A user's own fitter gets this many data sets on which to show its terms.
TRIES = 5


def sample_key(data: DataSpec | OwnData, analysis: Analysis) -> Hashable:
    """Equal for cells whose models have the same terms and counterparts.

    Levels that are made from numbers are those that the cell's own sample shows. Without such, the
    count of a unit that nothing reads matters only where it is small, so a grid needs few checks.
    """
    if isinstance(data, OwnData):
        return analysis.key, data.key, *data.truth
    population, outcome = data.population, data.outcome
    names, makes_levels = _what_is_read(population.variables, (data.model, *analysis.specs))
    follows_outcome = (makes_levels and outcome.name in names) or any(
        FAMILIES[spec.family].outcome == "category"
        and not (outcome.levels and spec.formula.outcome == data.model.formula.outcome)
        for spec in analysis.specs
    )
    if not makes_levels:
        units = tuple((name, n if name in names else _coarse(n)) for name, n in population.units)
        population = replace(population, units=units)
    drawn = data.key if follows_outcome else (population, outcome, data.missing, data.dropout)
    return analysis.key, data.model, drawn


@lru_cache(maxsize=64)
def _what_is_read(
    variables: tuple[tuple[str, Expression], ...], specs: tuple[ModelSpec, ...]
) -> tuple[set[str], bool]:
    """The columns that predictors read as values, and whether any numbers become levels."""
    read = [value for _, value in variables] + [v.expression for s in specs for v in s.predictors]
    names = {name for value in read for name in names_in(value, units=False)}
    has_factor = any(calls_in(value, "factor") for value in read)
    return names, has_factor or any(spec.residual for spec in specs)


def _coarse(count: Expression | None) -> Expression | None:
    """Fixed counts above 8 are rounded down to a power of 2."""
    return 2.0 ** math.floor(math.log2(count)) if isinstance(count, float) and count > 8 else count


class SampleCheck:
    """It raises whatever is wrong with a cell, and serves all cells of the same `sample_key`."""

    def __init__(self, data: DataSpec | OwnData, analysis: Analysis) -> None:
        self.analysis = analysis
        self.designs: dict[str, Design] = {}
        self.counterparts: dict[str, Counterparts] = {}
        with located("data"):
            sample = _DrawnSample(data) if isinstance(data, DataSpec) else _OwnSample(data)
        for name, model in analysis.models.items():
            with located("models", name):
                self.counterparts[name] = self._try_model(name, model, sample)
        for name, test in analysis.tests.items():
            with located("tests", name):
                check_test(test, [self.designs[model] for model in test.models])
                if name in self.counterparts[test.model]:
                    raise InputError(f"'{test.model}' has a term of this name: rename the test")

    def truths(
        self, data: DataSpec | OwnData, factors: Mapping[str, Level]
    ) -> dict[str, dict[str, Truth]]:
        """For each model and test, by term."""
        values, truths = {}, {}
        for name, counterparts in self.counterparts.items():
            values[name] = _true_values(counterparts, data.truth)
            for key, source in self.analysis.stated[name].items():
                with located("models", name, "truth"):
                    term = match_name(key, counterparts)
                    with located(key):
                        values[name][term] = None if source is None else constant(source, factors)
            truths[name] = {
                term: Truth(value, None if value is None else value == 0)
                for term, value in values[name].items()
            }
        drawn = data if isinstance(data, DataSpec) else None
        for name, test in self.analysis.tests.items():
            with located("tests", name):
                designs = [self.designs[model] for model in test.models]
                truth = Truth(*test.truth(Known(designs, values[test.model], drawn)))
            truths[name] = dict.fromkeys(test.terms, truth)
        return truths

    def _try_model(
        self, name: str, model: Model, sample: "_DrawnSample | _OwnSample"
    ) -> Counterparts:
        found: Counterparts = {term: Counterpart(term) for term in sample.data.truth}
        if spec := spec_of(model):
            design, found = sample.compare(spec)
        if isinstance(model, ModelSpec):
            check_model(model, design)
            self.designs[name] = design
            return found
        terms = model.find_terms(sample.frames(model), list(found), self.analysis.alpha)
        return {term: found.get(term) for term in terms}


def _true_values(counterparts: Counterparts, truth: Mapping[str, float]) -> dict[str, float | None]:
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


class _DrawnSample:
    """Data from a generating model, whose design a fitted one is compared with."""

    def __init__(self, data: DataSpec) -> None:
        self.data = data
        self.observed, self.complete = checked_sample(data), complete_sample(data)
        self._check_orders(data.model, [expression for _, expression in data.population.variables])
        self.design = build_design(data.model, self.complete)
        self.derived: dict[str, frozenset[str]] = {}
        for name, expression in data.population.variables:
            if not calls_in(expression, *DRAWS):
                self.derived[name] = sources(expression, self.derived)

    def compare(self, model: ModelSpec) -> tuple[Design, Counterparts]:
        self._check_orders(model)
        design = complete = build_design(model, self.observed, strict=True)
        if self.observed is not self.complete:
            complete = build_design(model, self.complete)
        rows, true_rows = shared_rows(complete, self.design)
        found = find_counterparts(
            SampleDesign(model, complete, rows, self.derived),
            SampleDesign(self.data.model, self.design, true_rows, self.derived),
        )
        return design, {p.name: found.get(p.name) for p in design.parameters}

    def frames(self, model: OwnModel) -> Iterable[Any]:
        return islice(model.frames_of(self.observed), TRIES)

    def _check_orders(self, model: ModelSpec, variables: Sequence[Expression] = ()) -> None:
        for name, fewest in ordered_columns(model, variables).items():
            column = self.complete.columns.get(name)
            if isinstance(column, Categorical) and name in self.data.population.unordered:
                refuse_doubtful_order(name, column.levels, len(column.levels) >= fewest)


class _OwnSample:
    """Data from a user's own generator, of which only the stated truths are known."""

    def __init__(self, data: OwnData) -> None:
        self.data = data

    def compare(self, model: ModelSpec) -> tuple[Design, Counterparts]:
        design = build_design(model, self.data.sample([model]))
        twins = {p.name: find_name(p.name, self.data.truth) for p in design.parameters}
        return design, {term: Counterpart(twin) if twin else None for term, twin in twins.items()}

    def frames(self, model: OwnModel) -> Iterable[Any]:
        return (frame.copy() for frame in sample_frames(self.data))
