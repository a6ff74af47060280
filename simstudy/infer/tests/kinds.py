"""The entries of a condition's `tests`: the table of their kinds, and how one is read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError, located, unknown
from simstudy.infer.tests.anova.entries import ExpectedMeanSquares, RepeatedAnova
from simstudy.infer.tests.comparison import LikelihoodRatio, Selection
from simstudy.infer.tests.diagnostics import Diagnostic
from simstudy.infer.tests.pseudo_r2 import PseudoRSquared
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth
from simstudy.infer.tests.wald import Contrast, Effect, WaldZ
from simstudy.model.keys import mapping

# The first of these keys that an entry has tells its kind.
KINDS: dict[str, type[TestSpec]] = {
    "by": Selection,
    "pseudo_r2": PseudoRSquared,
    "compare": LikelihoodRatio,
    "contrast": Contrast,
    "effect": Effect,
    "wald_z": WaldZ,
    "diagnostic": Diagnostic,
    "rm_anova": RepeatedAnova,
    "ems": ExpectedMeanSquares,
}


def parse_test(name: str, keys: object, models: Models) -> TestSpec:
    every = [key for kind, entry in KINDS.items() for key in (kind, *entry.OPTIONS)]
    given = mapping(keys, dict.fromkeys(every))
    kind = next((kind for kind in KINDS if kind in given), None)
    if kind is None:
        raise InputError(f"expected one of the keys {', '.join(KINDS)}")
    valid = (kind, *KINDS[kind].OPTIONS)
    for key in given:
        if key not in valid:
            raise InputError(f"'{key}' does not go with '{kind}', which takes: {', '.join(valid)}")
    chosen = _compared(given, models) if "compare" in valid else _tested(given, models)
    return KINDS[kind].parse(name, chosen, given, models)


def check_test(test: TestSpec, models: Models, designs: Designs) -> None:
    """Check an entry's names, and the nesting of its models, on the designs of one data set."""
    with np.errstate(all="ignore"):
        test.check(models, designs)


def truth_of(
    test: TestSpec,
    models: Models,
    designs: Designs,
    truths: Mapping[str, Mapping[str, float | None]],
    data: Any = None,
) -> Truth:
    """An entry's true value and whether its null holds, from its models' and the `DataSpec`."""
    return test.truth(Known(models, designs, truths, data))


def _compared(keys: dict[str, Any], models: Models) -> tuple[str, ...]:
    names = keys.get("compare")
    with located("compare"):
        if not isinstance(names, list | tuple) or len(set(map(str, names))) < max(len(names), 2):
            raise InputError(f"expected different models, as in [smaller, larger], not {names!r}")
        return tuple(_known(name, models) for name in names)


def _tested(keys: dict[str, Any], models: Models) -> tuple[str, ...]:
    with located("model"):
        if "model" not in keys and len(models) != 1:
            raise InputError(f"say which model is tested: {', '.join(models)}")
        return (_known(keys.get("model", next(iter(models), None)), models),)


def _known(name: object, models: Models) -> str:
    if str(name) not in models:
        raise unknown("model", name, models)
    return str(name)
