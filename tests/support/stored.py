"""Made-up results whose every number says which key and replication it belongs to."""

import numpy as np
import pandas as pd

from simstudy.infer.outcome import Outcome
from simstudy.store.columns import Rows
from simstudy.store.files import write_file
from simstudy.store.layout import INCOMING
from simstudy.store.manifest import Manifest
from simstudy.version import NUMERICS


def manifest(cells, count, alpha=0.05):
    """`cells` are pairs of factors and a whole-number key, for one model named m."""
    records = [
        {"factors": factors, "outcomes": {"m": {"model": "m", "key": str(key), "truths": {}}}}
        for factors, key in cells
    ]
    return Manifest.of(
        {
            "name": "made up",
            "numerics": NUMERICS,
            "precision": None,
            "alpha": alpha,
            "cells": records,
        },
        [count] * len(cells),
    )


def outcome(key, span, terms=("a", "b")):
    numbers = np.array(span)
    estimate = int(key) * 1e6 + numbers[:, None] + np.arange(len(terms)) / 10
    p = np.where(numbers[:, None] % 3, estimate, np.nan)
    status, reason = (numbers % 4).astype(np.int8), (numbers % 2).astype(np.int32)
    measures = [estimate, estimate + 1, estimate + 2, estimate + 3, estimate + 4, p]
    return Outcome(terms, *measures, status, -1.0 * numbers, reason, ("", "née"))


def write(folder, study, *stretches):
    """One file with the given pairs of a cell and its replications."""
    slots = [(study.slots[cell]["m"], span) for cell, span in stretches]
    parts = [Rows(slot, span.start, outcome(slot.key, span)) for slot, span in slots]
    return write_file(folder / INCOMING, parts)


def assert_holds_exactly(folder, study):
    """As someone sees it who reads `estimates/` with pandas."""
    factors = list(study.record["cells"][0]["factors"])
    expected = [
        (*cell["factors"].values(), number, term, int(slots["m"].key) * 1e6 + number + column / 10)
        for cell, slots in zip(study.record["cells"], study.slots, strict=True)
        for number in range(cell["replications"])
        for column, term in enumerate("ab")
    ]
    frame = pd.read_parquet(folder / "estimates")
    assert list(frame.columns[: len(factors) + 1]) == [*factors, "replication"]
    found = frame[[*factors, "replication", "term", "estimate"]].itertuples(index=False, name=None)
    assert sorted(found) == sorted(expected)
