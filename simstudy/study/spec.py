"""A checked study and its cells: what is run, stored and summarised."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from simstudy.study.condition.scalars import Level
from simstudy.version import NUMERICS

if TYPE_CHECKING:
    from simstudy.generate.spec import DataSpec
    from simstudy.infer.tests.spec import TestSpec
    from simstudy.study.models import Model
    from simstudy.study.own.generator import OwnData

MAX_REPLICATIONS = 2**31 - 1
# How the names of terms without a test of their own begin.
UNTESTED = ("var(", "cor(", "rho(", "lambda(")


class Truth(NamedTuple):
    """A term's true value and whether its null hypothesis holds; None where it has none."""

    value: float | None = None
    null: bool | None = None


@dataclass(frozen=True)
class Cell:
    """One combination of the factors' levels.

    Models and tests never share a name. `keys` and `truths` have an entry for each of them.
    """

    factors: Mapping[str, Level]
    data: "DataSpec | OwnData"
    models: Mapping[str, "Model"]
    tests: Mapping[str, "TestSpec"]
    # A hash of the name and of all that decides the numbers. Two cells may share one.
    keys: Mapping[str, str]
    # By term, in the order of the outcome's terms.
    truths: Mapping[str, Mapping[str, Truth]]

    @property
    def own_arguments(self) -> list[str]:
        """What a user's own generator and fitters are given. A factor reaches them by its name."""
        methods = (getattr(part, "method", None) for part in (self.data, *self.models.values()))
        return [name for method in methods for name in getattr(method, "arguments", ())]

    def fitted_for(self, name: str) -> tuple[str, ...]:
        """The models that this model or test needs."""
        return self.tests[name].models if name in self.tests else (name,)

    def listed_under(self, name: str) -> str:
        """What the results' `model` column holds for this model or test."""
        return self.tests[name].model if name in self.tests else name

    def record(self) -> dict[str, Any]:
        """All that a summary needs of the cell, as JSON."""
        outcomes = {
            name: {"model": self.listed_under(name), "key": key, "truths": self.truths[name]}
            for name, key in self.keys.items()
        }
        return {"factors": self.factors, "outcomes": outcomes}


@dataclass(frozen=True)
class Study:
    """The cells are in the order of the factors' product; the last factor changes fastest."""

    name: str
    description: str
    replications: int
    seed: int
    alpha: float
    output: Path
    # The composed `cluster` group, with its overrides.
    cluster: Mapping[str, Any]
    # Constants too. The levels of one factor are all of one type; numbers are sorted.
    factors: Mapping[str, tuple[Level, ...]]
    cells: tuple[Cell, ...]
    # The condition after `defaults` and overrides: `load_study(study.condition)` gives the study.
    condition: Mapping[str, Any]
    # A bound on the Monte Carlo error of power and coverage, in place of `replications`.
    precision: float | None
    # Whether to find what each estimate tends to in large samples.
    limits: bool
    # Tests whose power is wanted jointly: {name: {"model": ..., "terms": [...]}}.
    together: Mapping[str, Any]
    # Pairs of models whose differences are wanted.
    differences: Mapping[str, list[str]]
    # The term and the measure that the report opens with.
    focus: Mapping[str, str] | None

    def record(self) -> dict[str, Any]:
        """The resolved study, as JSON. A truth is the pair `[value, null]`."""
        record = {k: v for k, v in vars(self).items() if k not in ("output", "cluster", "cells")}
        return record | {"numerics": NUMERICS, "cells": [cell.record() for cell in self.cells]}
