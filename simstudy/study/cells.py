"""Builds and checks the cells. Cells that differ little share the work."""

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
        with _naming_levels(condition, factors):
            data, analysis = parser.parse(factors)
        alike.setdefault(sample_key(data, analysis), []).append((index, factors, data, analysis))
    cells = {}
    for group in alike.values():
        # It holds designs of sample data, so only one is kept at a time.
        check = None
        for index, factors, data, analysis in group:
            with _naming_levels(condition, factors):
                check = check or SampleCheck(data, analysis)
                truths = check.truths(data, factors)
            drawn = data.key if isinstance(data, DataSpec) else data.method.content()
            keys = {
                name: digest([NUMERICS, seed, drawn, name, content])
                for name, content in analysis.digests.items()
            }
            cells[index] = Cell(factors, data, analysis.models, analysis.tests, keys, truths)
    return tuple(cells[index] for index in range(len(cells)))


def cell_at(study: Study, levels: dict[str, Level]) -> Cell:
    return build_cells(study.condition, [levels], study.seed, study.alpha)[0]


class _Parser:
    """Reads `data`, `models` and `tests` at given levels. Cells share an analysis if they can."""

    def __init__(self, condition: Mapping[str, Any], alpha: float) -> None:
        self.alpha, self.binder = alpha, Binder()
        self.data, self.analysis = condition["data"], [condition["models"], condition["tests"]]
        self.in_data = filled_factors(self.data)
        # A user's own fitter may take any factor.
        has_fitter = mentioned(["fitter"], condition["models"])
        self.in_analysis = condition["factors"] if has_fitter else filled_factors(self.analysis)
        # By the levels of the factors `in_analysis`.
        self.analyses: dict[tuple[Level, ...], Analysis] = {}

    def parse(self, factors: Mapping[str, Level]) -> tuple[DataSpec | OwnData, Analysis]:
        levels = {name: whole(level) for name, level in factors.items()}
        bind = partial(self.binder.bind, levels)
        with located("data"):
            data = _parse_data(fill(self.data, levels) if self.in_data else self.data, levels, bind)
        key = tuple(levels[name] for name in self.in_analysis)
        if key not in self.analyses:
            models, tests = fill(self.analysis, levels)
            self.analyses[key] = Analysis(models, tests, bind, self.alpha)
        return data, self.analyses[key]


@contextmanager
def _naming_levels(condition: Mapping[str, Any], factors: Mapping[str, Level]) -> Iterator[None]:
    """Add to an error the levels of the varied factors that the faulty key mentions."""
    try:
        yield
    except InputError as error:
        place: Any = condition
        for key in error.keys:
            place = place.get(key, place) if isinstance(place, dict) else place
        names = [name for name in mentioned(factors, place) if len(condition["factors"][name]) > 1]
        if names and error.keys[1:] and not error.message.startswith("unknown"):
            error.message += f" (where {as_settings({name: factors[name] for name in names})})"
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
