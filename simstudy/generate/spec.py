"""The `data` of a condition, checked for one combination of its factors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.distributions import Shape
from simstudy.generate.outcome import Outcome, parse_outcome, uses_lag
from simstudy.generate.plan import Plan, make_plan
from simstudy.generate.population import Population
from simstudy.generate.predictors import fixed_sample, sample_stream
from simstudy.generate.random import digest
from simstudy.generate.reader import Reader, named_entries
from simstudy.generate.scope import DrawScope
from simstudy.generate.truth import block_root, parse_truth, residual_root
from simstudy.model.build import Builder
from simstudy.model.data import label
from simstudy.model.expression import Expression, calls_in, names_in
from simstudy.model.inputs import Response
from simstudy.model.keys import mapping, read
from simstudy.model.options import parse_process
from simstudy.model.parameters import Parameter
from simstudy.model.spec import PROCESS_KEYS, ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.variables import Variables
from simstudy.numeric.arrays import Floats

KEYS = (
    "units", "crossed", "resample", "variables", *PROCESS_KEYS, "truth", "errors", "effects",
    "missing", "dropout",
)  # fmt: skip
MAX_UNITS = 10
_NEED_SIZES = ("factor", "poly", "mean", "sd", "scale")


@dataclass(frozen=True, eq=False)
class DataSpec:
    """A generating model. Two that draw the same data are equal, however they were written."""

    population: Population
    model: ModelSpec
    outcome: Outcome
    plan: Plan
    # Every parameter's true value, by its name in results.
    truth: dict[str, float]
    # The root of the covariance of each of the plan's blocks.
    roots: tuple[Floats, ...]
    errors: Shape
    effects: tuple[tuple[tuple[str, ...], Shape], ...]
    # A column and when it is missing; a unit and when it leaves.
    missing: tuple[tuple[str, Expression], ...]
    dropout: tuple[str, Expression] | None

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.plan.parameters

    @property
    def expected_rows(self) -> float:
        """The mean number of rows in a data set, before any drop out."""
        return self.population.fixed_rows or self.plan.mean_rows

    def content(self) -> dict[str, Any]:
        """All that decides the data, in a form that the order of terms and truths leaves alone."""
        model, prefixes = self.model, self.plan.prefixes
        structured = [bar for bar in model.formula.random if bar.is_structured]
        return {
            **self.population.content(),
            "outcome": repr(tuple(self.outcome)),
            "predictors": sorted([v.name, repr(v.expression)] for v in model.predictors),
            "structures": sorted(
                [sorted(bar.group), sorted(v.name for v in bar.effects.variables), bar.structure]
                for bar in structured
            ),
            "process": repr((model.family, model.weights, model.residual)),
            "truth": {
                normalise(name, prefixes): value
                for name, value in self.truth.items()
                if value or not name.startswith("cor(")
            },
            "shapes": repr((self.errors, self.effects)),
            "losses": repr((self.missing, self.dropout)),
        }

    @cached_property
    def key(self) -> str:
        return digest(self.content())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataSpec) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def parse_data(
    keys: Mapping[str, Any], factors: Mapping[str, Any], spare_truths: bool = False
) -> DataSpec:
    """Check all but what only a drawn outcome shows, which `draw.checked_sample` does."""
    keys = mapping(keys, KEYS)
    units = named_entries(keys, "units", MAX_UNITS)
    if not units:
        raise InputError("`units` is missing: say how many there are, as in {id: 50, occasion: 4}")
    model = parse_process(keys, subject=tuple(units)[-2:-1], time=list(units)[-1])
    stated = read(keys, "truth", mapping) or {}
    outcome = parse_outcome(model, stated)
    model = replace(model, levels=())
    reader = Reader(factors, outcome.name)
    population = reader.population(keys, units)
    for name in factors.keys() & set(model.columns) - {outcome.name, *reader.columns}:
        raise InputError(
            f"'{name}' is a factor, not a column: in a formula, write ${{factors.{name}}}"
        )
    if uses_lag(population, model, outcome.name):
        population = replace(population, lagged=(outcome.name, outcome.levels))
    plan = _plan(_without_sizes(population, model), model, tuple(map(label, outcome.levels)))
    with located("truth"):
        truth = parse_truth(stated, plan.parameters, factors, spare_truths)
        roots = tuple(block_root(block, truth) for block in plan.blocks)
        if model.residual:
            residual_root(model.residual.structure, plan, truth, plan.n_occasions)
    errors = read(keys, "errors", reader.shape) or Shape()
    if errors != Shape() and model.family != "gaussian":
        raise InputError(f"`errors` needs the gaussian family, not {model.family}")
    return DataSpec(
        population,
        model,
        outcome,
        plan,
        truth,
        roots,
        errors,
        read(keys, "effects", lambda value: reader.effects(value, model)) or (),
        read(keys, "missing", reader.missing) or (),
        read(keys, "dropout", reader.dropout),
    )


def _without_sizes(population: Population, model: ModelSpec) -> Population:
    """Give one size to the units whose number names no parameter, so that cells share a plan."""
    sources = [v.expression for v in model.predictors]
    sources += [expression for _, expression in population.variables]
    if not population.fixed_rows or any(calls_in(source, *_NEED_SIZES) for source in sources):
        return population
    used = {name for source in sources for name in names_in(source, units=False)}
    if model.residual:
        if model.residual.time not in dict(population.units):
            return population
        used.add(model.residual.time or "")
    units = [
        (name, count if name in used or count == 1 else 2.0) for name, count in population.units
    ]
    return replace(population, units=tuple(units))


@lru_cache(maxsize=4096)
def _plan(population: Population, model: ModelSpec, categories: tuple[str, ...]) -> Plan:
    sample = fixed_sample(population)
    scope = DrawScope(sample, sample_stream(population, len(sample)), population)
    variables = Variables(model, sample, scope)
    design = Builder(variables).design(Response(np.zeros(sample.n_rows), categories))
    variables.raise_faults()
    return make_plan(model, design, sample.n_rows / len(sample))
