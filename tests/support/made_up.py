"""Results folders with made-up estimates, whose right summary is known."""

import itertools

import numpy as np
from scipy import special

from simstudy.infer.outcome import Outcome, cut
from simstudy.store.columns import Rows
from simstudy.store.files import write_file
from simstudy.store.manifest import Manifest
from simstudy.store.reader import open_store
from simstudy.version import NUMERICS

HOSTILE = [
    "<b>",
    "50%_a&b",
    "=1+1",
    "</script><img src=x onerror=alert(1)>",
    r"\input{x} $^~# [a](b) *c* _d_ `e` a|b --",
    '\N{GREEK SMALL LETTER SIGMA}\N{SUPERSCRIPT TWO} é ą 数 "two\nlines"',
]
REASONS = ("", "at zero", "no maximum", "rank deficient")


def outcome(terms, estimate, se=1.0, status=None, **given):
    """Wald intervals and tests, unless others are given."""
    estimate = np.array(estimate, float).reshape(-1, len(terms))
    se = np.broadcast_to(se, estimate.shape).astype(float)
    status = np.zeros(len(estimate), np.int8) if status is None else np.array(status, np.int8)
    columns = {
        "lower": estimate - 1.959964 * se,
        "upper": estimate + 1.959964 * se,
        "p": 2 * special.ndtr(-abs(estimate / se)),
    } | {name: np.array(values, float).reshape(estimate.shape) for name, values in given.items()}
    return Outcome(
        tuple(terms),
        estimate,
        se,
        df=np.full(estimate.shape, np.inf),
        status=status,
        loglik=np.zeros(len(status)),
        reason=status.astype(np.int32),
        reasons=REASONS,
        **columns,
    )


def write_folder(folder, make, factors=None, replications=None, piece=10**9, **record):
    """`make(**levels)` gives a cell's `{model: (truths, outcome)}`. A truth of 0 is a null."""
    factors = factors or {}
    cells, outcomes = [], []
    for index, levels in enumerate(itertools.product(*factors.values())):
        levels = dict(zip(factors, levels, strict=True))
        made = make(**levels)
        outcomes.append({name: result for name, (_, result) in made.items()})
        described = {
            name: {
                "model": name,
                "key": f"{index}-{name}",
                "truths": {t: [v, None if v is None else v == 0] for t, v in truths.items()},
            }
            for name, (truths, _) in made.items()
        }
        cells.append({"factors": levels, "outcomes": described})
    replications = replications or max(len(o.status) for o in outcomes[0].values())
    study = {"name": "made_up", "description": "", "seed": 1, "alpha": 0.05, "factors": factors}
    study |= {"condition": {"data": {"units": {"id": "n"}}}, "replications": replications}
    study |= {"precision": None, "numerics": NUMERICS}
    manifest = Manifest.of(study | {"cells": cells} | record, [replications] * len(cells))
    manifest.write(folder)
    parts = [
        Rows(slots[name], start, cut(result, start, start + piece))
        for slots, made in zip(manifest.slots, outcomes, strict=True)
        for name, result in made.items()
        if result is not None
        for start in range(0, len(result.status), piece)
    ]
    size = 1 if piece < replications else 500
    for start in reversed(range(0, len(parts), size)):
        write_file(folder / "estimates", parts[start : start + size])
    return open_store(folder)


def t_tests(replications=400, seed=0, term="x", models=("honest", "hasty")):
    """A maker of cells: the first model is right, and the second's errors are too small."""
    rng = np.random.default_rng(seed)

    def make(n=50, effect=0.3, **others):
        spread = (1 + 0.25 * sum(v for v in others.values() if not isinstance(v, str))) / n**0.5
        estimate = rng.normal([1, effect], spread, (replications, 2))
        truths = {"Intercept": 1, term: effect}
        return {
            model: (
                truths,
                outcome(
                    truths, estimate + np.array([0.4 * spread * index, 0]), spread / (1 + index / 2)
                ),
            )
            for index, model in enumerate(models)
        }

    return make
