"""From a batch of data sets to the rows that are stored for each model and test."""

from collections.abc import Collection, Mapping

import numpy as np

from simstudy.errors import InputError, located
from simstudy.fit.estimators import estimator_of
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome, outcome_of
from simstudy.infer.tests.spec import Models, TestSpec
from simstudy.infer.tests.wald import NO_TEST, parameter_tests
from simstudy.infer.uncertainty.profile import profile_limits
from simstudy.model.data import Batch
from simstudy.model.design import Design
from simstudy.model.grouping import is_inside
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Ints

MOST_OCCASIONS, MOST_PARAMETERS = 1000, 1500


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


def check_model(spec: ModelSpec, design: Design) -> None:
    """Refuse what only a data set's design can show to be wrong."""
    _check_size(design)
    if estimator_of(spec) == "generalized":
        from simstudy.fit.generalized import nodes_of

        nodes_of(design, spec)
    elif design.occasions and spec.method != "mcmc":
        from simstudy.fit.linear_mixed import check_identified

        check_identified(design, spec)
    if spec.priors:
        from simstudy.fit.mcmc.priors import stated_priors

        stated_priors(spec, design.parameters)
    if design.cluster is None:
        return
    for group in design.groupings:
        if not is_inside(group, design.cluster, design.bounds):
            with located("se"):
                raise InputError(
                    f"{spec.se} needs independent clusters, but some units of '{group.name}' "
                    f"lie in more than one '{design.cluster.name}'"
                )


def _check_size(design: Design) -> None:
    if (at := design.occasions) and len(at.labels) > MOST_OCCASIONS:
        raise InputError(
            f"the residual structure spans {len(at.labels):,} occasions of a {at.subject.name}, "
            f"and the limit is {MOST_OCCASIONS:,}"
        )
    if (count := len(design.parameters) - len(design.location.names)) > MOST_PARAMETERS:
        raise InputError(
            f"the model has {count:,} variances and correlations, and the limit is "
            f"{MOST_PARAMETERS:,}: choose a simpler structure"
        )
