"""Short ways to a design and to drawn data."""

import numpy as np
import pandas as pd

from simstudy.generate.draw import checked_sample, draw
from simstudy.generate.spec import parse_data
from simstudy.model.build import build_design
from simstudy.model.data import Categorical
from simstudy.model.frames import to_batch
from simstudy.model.options import parse_model

BASIC = {
    "units": {"id": 6, "occasion": 4},
    "variables": {"x": "normal(0, 1)"},
    "formula": "y ~ x + (1 | id)",
    "truth": {"Intercept": 1, "x": 0.5, "var(residual)": 1, "var(Intercept | id)": 1},
}
NOISE = {"formula": "y ~ 1", "truth": {"Intercept": 0, "var(residual)": 1}}


def table(n_ids=20, n_times=4):
    rng, n = np.random.default_rng(0), n_ids * n_times
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(n_ids), n_times),
            "site": np.repeat(np.arange(n_ids) % 4, n_times),
            "time": np.tile(np.arange(n_times), n_ids),
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 2, n),
            "a": rng.choice(["p", "q", "r"], n),
            "b": rng.choice(["u", "v"], n),
        }
    )


def design_of(formula, frame=None, **keys):
    spec = parse_model({"formula": formula, **keys})
    return build_design(spec, to_batch(table() if frame is None else frame, spec))


def names_of(formula, frame=None, **keys):
    return [parameter.name for parameter in design_of(formula, frame, **keys).parameters]


def generating(keys, factors=None):
    data = parse_data(keys, factors or {})
    checked_sample(data)
    return data


def numbers(column):
    return column.codes if isinstance(column, Categorical) else column


def drawn(keys, n_sets=1, seed=1):
    """The columns of a batch, with categories as their codes."""
    batch = draw(generating(keys), seed, range(n_sets))
    return {name: numbers(column) for name, column in batch.columns.items()}
