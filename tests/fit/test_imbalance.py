import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from simstudy.fit.estimators import fit_design
from simstudy.model.build import build_design
from simstudy.model.frames import to_batch
from simstudy.model.options import parse_model

IDS = np.repeat(np.arange(12), [1] * 6 + [2, 3, 4, 8, 60, 150])
# Their likelihoods have two maxima.
SEEDS = {"gaussian": (35, 55, 73, 125), "binomial": (70, 79, 140, 207)}


def frame(seed, family):
    rng = np.random.default_rng(seed)
    eta = 0.5 * rng.normal(size=12)[IDS] + rng.logistic(size=len(IDS))
    y = 1 * (eta > 0) if family == "binomial" else eta
    return pd.DataFrame({"id": IDS, "z": rng.normal(size=12)[IDS], "y": y})


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_few_large_units_do_not_hide_a_higher_maximum(family):
    """Against the profile of the variance on a grid."""
    spec = parse_model({"formula": "y ~ z + (1 | id)", "family": family, "method": "ml"})
    design = build_design(spec, to_batch([frame(seed, family) for seed in SEEDS[family]], spec))
    fits = fit_design(design, spec, design.bounds[1:])
    likelihood = fits.likelihood()
    for index, estimate in enumerate(fits.estimate):

        def fall(others, variance, index=index):
            return -likelihood(np.array([index]), np.append(others, variance)[None])[0]

        profile = [-minimize(fall, estimate[:-1], own).fun for own in (0, 0.03, 0.1, 0.3, 1, 2)]
        assert fits.loglik[index] > max(profile) - 1e-3
