"""A condition's `models` and `tests`, read for one setting of its factors."""

from collections.abc import Mapping
from typing import Any

from simstudy.errors import InputError, located
from simstudy.generate.random import digest
from simstudy.infer.tests.kinds import TestSpec, parse_test
from simstudy.infer.uncertainty.intervals import needs_refit
from simstudy.model.keys import mapping
from simstudy.model.options import parse_model
from simstudy.model.spec import KEYS, ModelSpec
from simstudy.study.own.fitter import OwnModel, parse_own_model
from simstudy.study.own.method import Bind

Model = ModelSpec | OwnModel

MAX_OUTCOMES = 200


def spec_of(model: Model) -> ModelSpec | None:
    """What the model's formula describes. A user's own fitter may have none."""
    return model.spec if isinstance(model, OwnModel) else model


def specs_in(models: Mapping[str, Model]) -> tuple[ModelSpec, ...]:
    return tuple(filter(None, map(spec_of, models.values())))


def built_in(models: Mapping[str, Model]) -> dict[str, ModelSpec]:
    return {name: model for name, model in models.items() if isinstance(model, ModelSpec)}


class Analysis:
    """All that is done with a cell's data sets. Many cells may share one."""

    def __init__(
        self, models: dict[str, Any], tests: dict[str, Any], bind: Bind, alpha: float
    ) -> None:
        self.alpha = alpha
        self.models: dict[str, Model] = {}
        self.tests: dict[str, TestSpec] = {}
        # Each model's own `truth:`, in which None says that a term has no truth.
        self.stated: dict[str, Mapping[str, Any]] = {}
        # For each model and test, a hash of all that decides its numbers on given data.
        self.digests: dict[str, str] = {}
        with located("models"):
            if not models:
                raise InputError(
                    "it is missing: give at least one, as in {mixed: {formula: y ~ x}}"
                )
            if len(models) + len(tests) > MAX_OUTCOMES:
                raise InputError(f"more models and tests than the limit of {MAX_OUTCOMES}")
        for name, keys in models.items():
            with located("models", name):
                self._add_model(name, {"formula": keys} if isinstance(keys, str) else keys, bind)
        for name, keys in tests.items():
            with located("tests", name):
                self._add_test(name, keys)
        self.specs = specs_in(self.models)
        # Equal for analyses whose terms get the same truths on the same data.
        self.key = digest([self.digests, models, tests])

    def _add_model(self, name: str, value: Any, bind: Bind) -> None:
        keys = mapping(value)
        self.stated[name] = keys.pop("truth", {})
        with located("truth"):
            mapping(self.stated[name])
        model: Model
        if "fitter" in keys:
            model = parse_own_model(bind("fitter", keys))
            refit = model.takes_alpha
        else:
            model = parse_model(mapping(keys, (*KEYS, "truth", "fitter")))
            refit = needs_refit(model)
        self.models[name] = model
        self.digests[name] = digest([model.content(), refit and self.alpha])

    def _add_test(self, name: str, keys: Any) -> None:
        if name in self.models:
            raise InputError("a model has this name too: rename one of them")
        models, given = built_in(self.models), mapping(keys)
        compared = given["compare"] if isinstance(given.get("compare"), list) else []
        for named in map(str, [given.get("model"), *compared]):
            if isinstance(self.models.get(named), OwnModel):
                raise InputError(f"'{named}' has a fitter of its own, which must give its tests")
        test = self.tests[name] = parse_test(name, keys, models)
        fitted = [spec.content() for spec in test.specs]
        self.digests[name] = digest([test.content(), fitted, test.needs_refit() and self.alpha])
