"""Builds and checks the cells. Cells that differ little share the work."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from simstudy.errors import InputError, located
from simstudy.generate.random import digest
from simstudy.generate.spec import DataSpec, parse_data
from simstudy.model.keys import mapping
from simstudy.study.condition.references import fill, filled_factors, mentioned
from simstudy.study.condition.scalars import Level, as_settings, whole
from simstudy.study.models import Analysis
from simstudy.study.own.generator import OwnData, parse_own_data
from simstudy.study.own.method import Bind, Binder
from simstudy.study.spec import Cell, Study
from simstudy.study.truths.sample import SampleCheck, sample_key
from simstudy.version import NUMERICS


def build_cells(
    condition: Mapping[str, Any], levels: Iterable[dict[str, Level]], seed: int, alpha: float
) -> tuple[Cell, ...]:
    """A cell for each setting of the factors, which need not be among the condition's levels."""
    parser = _Parser(condition, alpha)
    alike: dict[Hashable, list[Any]] = {}
    for index, factors in enumerate(levels):
        with parser.naming_levels(factors):
            written, data, analysis = parser.parse(factors)
        key = sample_key(data, analysis)
        alike.setdefault(key, []).append((index, factors, written, data, analysis))
    cells = {}
    for group in alike.values():
        # It holds designs of sample data, so only one is kept at a time.
        check = None
        for index, factors, written, data, analysis in group:
            with parser.naming_levels(factors):
                check = check or SampleCheck(data, analysis)
                truths = check.truths(data, factors)
            keys = {
                name: digest([NUMERICS, seed, data.key, name, content])
                for name, content in analysis.digests.items()
            }
            models, tests = analysis.models, analysis.tests
            cells[index] = Cell(factors, data, models, tests, keys, truths, written)
    return tuple(cells[index] for index in range(len(cells)))


def cell_at(study: Study, levels: dict[str, Level]) -> Cell:
    return build_cells(study.condition, [levels], study.seed, study.alpha)[0]


class _Parser:
    """Reads `data`, `models` and `tests` at given levels, and remembers what cells can share."""

    def __init__(self, condition: Mapping[str, Any], alpha: float) -> None:
        self.parts = {key: condition[key] for key in ("data", "models", "tests")}
        self.alpha, self.binder = alpha, Binder()
        self.varied = [name for name, levels in condition["factors"].items() if len(levels) > 1]
        self.in_text = filled_factors(self.parts)
        self.in_models = filled_factors([condition["models"], condition["tests"]])
        if mentioned(["fitter"], condition["models"]):
            self.in_models = list(condition["factors"])
        # By the levels of the factors `in_text`, by those of `in_models`, and by content.
        self.written: dict[tuple[Level, ...], dict[str, Any]] = {}
        self.analyses: dict[tuple[Level, ...], Analysis] = {}
        self.distinct: dict[str, Analysis] = {}

    def parse(
        self, factors: Mapping[str, Level]
    ) -> tuple[dict[str, Any], DataSpec | OwnData, Analysis]:
        levels = {name: whole(level) for name, level in factors.items()}
        bind = partial(self.binder.bind, levels)
        key = tuple(levels[name] for name in self.in_text)
        if key not in self.written:
            self.written[key] = fill(self.parts, levels)
        written = self.written[key]
        with located("data"):
            data = _parse_data(written["data"], levels, bind)
        key = tuple(levels[name] for name in self.in_models)
        if key not in self.analyses:
            analysis = Analysis(written, bind, self.alpha)
            content = json.dumps([analysis.digests, written["models"], written["tests"]])
            self.analyses[key] = self.distinct.setdefault(content, analysis)
        return written, data, self.analyses[key]

    @contextmanager
    def naming_levels(self, factors: Mapping[str, Level]) -> Iterator[None]:
        """Add to an error the levels of the factors that the faulty key mentions."""
        try:
            yield
        except InputError as error:
            place: Any = self.parts
            for key in error.keys:
                place = place.get(key, place) if isinstance(place, dict) else place
            names = mentioned(self.varied, place)
            if names and error.keys[1:] and not error.message.startswith("unknown"):
                error.message += f" (where {as_settings({n: factors[n] for n in names})})"
            raise


def _parse_data(
    keys: dict[str, Any], levels: Mapping[str, Level], bind: Bind
) -> DataSpec | OwnData:
    if not keys:
        raise InputError("it is missing: give `units`, a `formula` and its `truth`")
    if "generator" in keys:
        return parse_own_data(keys, levels, bind)
    # An entry set to null removes one that the condition inherits.
    named = {k: mapping(keys[k]) for k in ("units", "variables") if isinstance(keys.get(k), dict)}
    return parse_data(keys | named, levels, spare_truths=True)
