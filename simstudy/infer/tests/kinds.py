"""The entries of a condition's `tests`: the table of their kinds, and how one is read."""

import numpy as np

from simstudy.errors import InputError, located
from simstudy.infer.fit_cache import Models
from simstudy.infer.tests.anova.entries import ExpectedMeanSquares, Mauchly, RepeatedAnova
from simstudy.infer.tests.diagnostics import Diagnostic, diagnostic_of
from simstudy.infer.tests.likelihood_ratio import LikelihoodRatio
from simstudy.infer.tests.pseudo_r2 import PseudoRSquared
from simstudy.infer.tests.selection import Selection
from simstudy.infer.tests.spec import TestSpec
from simstudy.infer.tests.wald import Contrast, Effect, WaldZ
from simstudy.model.design import Design
from simstudy.model.keys import mapping

# An entry is of the first kind whose key it has.
KINDS: tuple[type[TestSpec], ...] = (
    Selection,
    PseudoRSquared,
    LikelihoodRatio,
    Contrast,
    Effect,
    WaldZ,
    Diagnostic,
    RepeatedAnova,
    ExpectedMeanSquares,
)


def parse_test(name: str, keys: object, models: Models) -> TestSpec:
    given = mapping(keys, dict.fromkeys(key for kind in KINDS for key in kind.KEYS))
    kind = next((kind for kind in KINDS if kind.KEYS[0] in given), None)
    if kind is None:
        raise InputError(f"expected one of the keys {', '.join(kind.KEYS[0] for kind in KINDS)}")
    for key in given:
        if key not in kind.KEYS:
            valid = ", ".join(kind.KEYS)
            raise InputError(f"'{key}' does not go with '{kind.KEYS[0]}', which takes: {valid}")
    if kind is Diagnostic and diagnostic_of(given) == "mauchly":
        kind = Mauchly
    return kind(name, given, models)


def check_test(test: TestSpec, designs: list[Design]) -> None:
    """Check an entry's names, and the nesting of its models, on the designs of sample data."""
    with located(test.KEYS[0]), np.errstate(all="ignore"):
        test.check(designs)
