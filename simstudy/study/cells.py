"""Builds and checks the cells. Cells that differ little share the work."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simstudy.errors import InputError, located
from simstudy.generate.random import digest
from simstudy.generate.spec import DataSpec, parse_data
from simstudy.infer.tests.kinds import TestSpec, parse_test
from simstudy.infer.uncertainty.intervals import needs_refit
from simstudy.model.keys import mapping
from simstudy.model.options import parse_model
from simstudy.model.spec import KEYS, ModelSpec
from simstudy.study.condition.factors import as_text, whole
from simstudy.study.condition.references import fill
from simstudy.study.own.fitter import OwnModel, parse_own_model
from simstudy.study.own.generator import OwnData, parse_own_data
from simstudy.study.spec import Cell, Level
from simstudy.study.truths.sample import Trial, trial_key
from simstudy.version import NUMERICS

MAX_OUTCOMES = 200


@dataclass(frozen=True, eq=False)
class _Analysis:
    """The models and tests of the cells that share them."""

    models: dict[str, ModelSpec | OwnModel]
    tests: dict[str, TestSpec]
    # Each model's own `truth:`.
    stated: dict[str, dict[str, Any]]
    digests: dict[str, str]

    @cached_property
    def valued(self) -> frozenset[str]:
        """The columns that a model reads as values, and not only as groups."""
        specs = (m.spec if isinstance(m, OwnModel) else m for m in self.models.values())
        return frozenset().union(*(spec.value_columns for spec in specs if spec))


def build_cells(
    condition: Mapping[str, Any], levels: Iterable[dict[str, Level]], seed: int, alpha: float
) -> tuple[Cell, ...]:
    """A cell for each setting of the factors, which need not be among the condition's levels."""
    builder = _Builder(condition, alpha)
    parsed, alike = [], dict[Hashable, list[int]]()
    for index, factors in enumerate(levels):
        with builder.in_cell(factors):
            parsed.append((factors, *builder.parse(factors)))
        _, _, data, analysis = parsed[-1]
        alike.setdefault((trial_key(data, analysis.valued), analysis), []).append(index)
    cells = {}
    for indices in alike.values():
        trial = None
        for index in indices:
            factors, written, data, analysis = parsed[index]
            with builder.in_cell(factors):
                trial = trial or Trial(data, analysis.models, analysis.tests, alpha)
                truths = trial.truths(data, analysis.stated, factors)
            keys = {
                name: digest([NUMERICS, seed, data.key, name, content])
                for name, content in analysis.digests.items()
            }
            cells[index] = Cell(
                factors, data, analysis.models, analysis.tests, keys, truths, written
            )
    return tuple(cells[index] for index in range(len(cells)))


class _Builder:
    def __init__(self, condition: Mapping[str, Any], alpha: float) -> None:
        self.parts = {key: condition[key] for key in ("data", "models", "tests")}
        self.alpha = alpha
        self.varied = [name for name, levels in condition["factors"].items() if len(levels) > 1]
        self.filled = _mentioned(self.parts, r"\$\{factors\.(\w+)\}", condition["factors"])
        self.in_models = _mentioned(
            [self.parts["models"], self.parts["tests"]], r"\w+", self.filled
        )
        if any(
            isinstance(keys, dict) and "fitter" in keys for keys in condition["models"].values()
        ):
            self.in_models = list(condition["factors"])
        self.written: dict[tuple[Level, ...], dict[str, Any]] = {}
        self.analyses: dict[tuple[Level, ...], _Analysis] = {}
        self.distinct: dict[str, _Analysis] = {}

    @contextmanager
    def in_cell(self, factors: Mapping[str, Level]) -> Iterator[None]:
        """Name the levels that a fault may depend on."""
        try:
            yield
        except InputError as error:
            place: Any = self.parts
            for key in error.keys:
                place = place.get(key, place) if isinstance(place, dict) else place
            if error.keys[1:] and not error.message.startswith("unknown"):
                names = _mentioned(place, r"\w+", self.varied)
                levels = ", ".join(f"{name}={as_text(factors[name])}" for name in names)
                error.message += f" (where {levels})" if levels else ""
            raise

    def parse(
        self, factors: Mapping[str, Level]
    ) -> tuple[dict[str, Any], DataSpec | OwnData, _Analysis]:
        key = tuple(factors[name] for name in self.filled)
        if key not in self.written:
            self.written[key] = fill(self.parts, factors)
        written = self.written[key]
        with located("data"):
            data = _parse_data(written["data"], factors)
        key = tuple(factors[name] for name in self.in_models)
        if key not in self.analyses:
            analysis = _parse_analysis(written, factors, self.alpha)
            content = json.dumps([analysis.digests, written["models"], written["tests"]])
            self.analyses[key] = self.distinct.setdefault(content, analysis)
        return written, data, self.analyses[key]


def _mentioned(keys: Any, pattern: str, names: Iterable[str]) -> list[str]:
    found = set(re.findall(pattern, json.dumps(keys, ensure_ascii=False)))
    return [name for name in names if name in found]


def _parse_data(keys: dict[str, Any], factors: Mapping[str, Level]) -> DataSpec | OwnData:
    if not keys:
        raise InputError("it is missing: give `units`, a `formula` and its `truth`")
    levels = {name: whole(level) for name, level in factors.items()}
    if "generator" in keys:
        return parse_own_data(keys, levels)
    # An entry set to null removes one that the condition inherits.
    named = {k: mapping(keys[k]) for k in ("units", "variables") if isinstance(keys.get(k), dict)}
    return parse_data(keys | named, levels, spare_truths=True)


def _parse_analysis(
    written: Mapping[str, Any], factors: Mapping[str, Level], alpha: float
) -> _Analysis:
    analysis = _Analysis({}, {}, {}, {})
    with located("models"):
        if not written["models"]:
            raise InputError("it is missing: give at least one, as in {mixed: {formula: y ~ x}}")
        if len(written["models"]) + len(written["tests"]) > MAX_OUTCOMES:
            raise InputError(f"more models and tests than the limit of {MAX_OUTCOMES}")
    for name, value in written["models"].items():
        with located("models", name):
            keys = mapping({"formula": value} if isinstance(value, str) else value)
            if "fitter" not in keys:
                mapping(keys, (*KEYS, "truth", "fitter"))
            with located("truth"):
                analysis.stated[name] = _stated_truths(keys.pop("truth", {}))
            model = parse_own_model(keys, factors) if "fitter" in keys else parse_model(keys)
        refit = model.takes_alpha if isinstance(model, OwnModel) else needs_refit(model)
        analysis.models[name] = model
        analysis.digests[name] = digest([model.content(), refit and alpha])
    built_in = {name: m for name, m in analysis.models.items() if isinstance(m, ModelSpec)}
    for name, keys in written["tests"].items():
        with located("tests", name):
            if name in analysis.models:
                raise InputError("a model has this name too: rename one of them")
            if own := _mentioned(keys, r'"([^"]*)"', analysis.models.keys() - built_in.keys()):
                raise InputError(f"'{own[0]}' has a fitter of its own, which must give its tests")
            test = analysis.tests[name] = parse_test(name, keys, built_in)
        fitted = [built_in[model].content() for model in test.models]
        refit = test.needs_refit(built_in)
        analysis.digests[name] = digest([test.content(), fitted, refit and alpha])
    return analysis


def _stated_truths(value: Any) -> dict[str, Any]:
    """Here null is kept: it says that a term has no truth."""
    mapping(value)
    return dict(value)
