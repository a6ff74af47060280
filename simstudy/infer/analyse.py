"""From a batch of data sets to the rows that are stored for each model and test."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError, located
from simstudy.fit.estimators import estimator_of
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.spec import Models, TestSpec, statuses
from simstudy.infer.uncertainty.intervals import limits
from simstudy.model.data import Batch
from simstudy.model.design import Design
from simstudy.model.grouping import is_inside
from simstudy.model.spec import ModelSpec
from simstudy.numeric.student import two_sided_p

MOST_OCCASIONS, MOST_PARAMETERS = 1000, 1500
NO_TEST = "the data leave a coefficient without a standard error or without degrees of freedom"


def analyse(
    batch: Batch,
    models: Models,
    tests: Mapping[str, TestSpec],
    wanted: Collection[str],
    alpha: float,
    seeds: Any = None,
) -> dict[str, Outcome]:
    """Each wanted model or test. A data set that cannot be analysed gets a status that says so."""
    fitter = Fitter(batch, models, seeds)
    with np.errstate(all="ignore"):
        return {
            name: tests[name].run(fitter, alpha)
            if name in tests
            else model_outcome(fitter.fitted(name), alpha)
            for name in wanted
        }


def model_outcome(fitted: Fitted, alpha: float) -> Outcome:
    """Every parameter's estimate, standard error and interval, and each coefficient's test."""
    fits, df = fitted.fits, fitted.df
    se = np.sqrt(fitted.covariance.diagonal(axis1=1, axis2=2))
    lower, upper = limits(fitted.spec, fitted.names, fits.estimate, se, df, alpha)
    p = two_sided_p(fits.estimate / se, df)
    if fits.draws is not None:
        from simstudy.infer.uncertainty.posterior import credible

        lower, upper, p = credible(fits.draws, alpha)
        p[:, fitted.variance_parameters] = np.nan
    elif fitted.spec.interval == "profile":
        from simstudy.infer.uncertainty.profile import profile_limits

        columns = fitted.variance_parameters
        lower[:, columns], upper[:, columns] = profile_limits(fits, columns, alpha)
    ended = statuses(fits.ending, NO_TEST, np.isnan(p[:, : fitted.n_location].sum(axis=1)))
    return Outcome(
        fitted.names, fits.estimate, se, df, lower, upper, p, loglik=fits.loglik, **ended
    )


def check_model(spec: ModelSpec, design: Design) -> None:
    """Refuse what only a data set's design can show to be wrong."""
    _check_size(design)
    if estimator_of(spec) == "generalized":
        from simstudy.fit.generalized import nodes_of

        nodes_of(design, spec)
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
