"""From a batch of data sets to the rows that are stored for each model and test."""

from collections.abc import Collection, Mapping

import numpy as np

from simstudy.infer.fit_cache import FitCache, Models
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome, outcome_of
from simstudy.infer.tests.spec import TestSpec
from simstudy.infer.tests.wald import NO_TEST, parameter_tests
from simstudy.infer.uncertainty.profile import profile_limits
from simstudy.model.data import Batch
from simstudy.numeric.arrays import Ints


@np.errstate(all="ignore")
def analyse(
    batch: Batch,
    models: Models,
    tests: Mapping[str, TestSpec],
    wanted: Collection[str],
    alpha: float,
    seeds: Ints | None = None,
) -> dict[str, Outcome]:
    """Each wanted model or test. A data set that cannot be analysed gets a status that says so."""
    cache = FitCache(batch, models, seeds)
    return {
        name: tests[name].run(cache, alpha)
        if name in tests
        else model_outcome(cache.fitted(name), alpha)
        for name in wanted
    }


def model_outcome(fitted: Fitted, alpha: float) -> Outcome:
    """Every parameter's estimate, standard error and interval, and each coefficient's test."""
    fits, measures = fitted.fits, parameter_tests(fitted, alpha)
    if fitted.spec.interval == "profile":
        columns = fitted.variance_columns
        limits = profile_limits(fits, columns, alpha)
        measures["lower"][:, columns], measures["upper"][:, columns] = limits
    untested = np.isnan(measures["p"][:, : fitted.n_location].sum(axis=1))
    return outcome_of(fitted.names, measures, fits.loglik, fits.ending, untested, NO_TEST)
