"""Refuses a model that cannot be fitted to its design, or cannot give the test asked of it."""

from collections.abc import Sequence

from simstudy.errors import InputError
from simstudy.fit.estimators import estimator_of
from simstudy.model.design import Design
from simstudy.model.families import FAMILIES
from simstudy.model.grouping import is_inside
from simstudy.model.keys import refusal
from simstudy.model.spec import ModelSpec

MOST_OCCASIONS, MOST_PARAMETERS = 1000, 1500
NO_LIKELIHOOD = {
    "pql": "is a quasi-likelihood fit: it maximises no likelihood of the data",
    "mql": "is a quasi-likelihood fit: it maximises no likelihood of the data",
    "two_step": "maximises no likelihood",
    "mcmc": "samples the posterior and maximises no likelihood",
}


def check_model(spec: ModelSpec, design: Design) -> None:
    """Refuse what only a data set's design can show to be wrong."""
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
    if estimator_of(spec) == "generalized":
        from simstudy.fit.generalized import nodes_of

        nodes_of(design, spec)
    elif design.occasions and spec.method != "mcmc":
        from simstudy.fit.linear_mixed import check_identified

        check_identified(design, spec)
    if spec.priors:
        from simstudy.fit.mcmc.priors import stated_priors

        stated_priors(spec, design.parameters)
    for group in design.groupings:
        if design.cluster and not is_inside(group, design.cluster, design.bounds):
            raise refusal(
                "se",
                f"{spec.se} needs independent clusters, but some units of '{group.name}' "
                f"lie in more than one '{design.cluster.name}'",
            )


def require_likelihood(name: str, spec: ModelSpec) -> None:
    if why := NO_LIKELIHOOD.get(spec.method):
        mend = "compare by dic or waic" if spec.method == "mcmc" else "use its default method"
        raise InputError(
            f"likelihood tests and criteria cannot use '{name}', as {spec.method} {why}. "
            f"Test a contrast instead, or {mend}"
        )


def require_same_outcome(names: Sequence[str], specs: Sequence[ModelSpec]) -> None:
    first = specs[0]
    for name, other in zip(names, specs, strict=True):
        if other.formula.outcome != first.formula.outcome:
            raise InputError(f"'{names[0]}' and '{name}' have different outcomes")
        if FAMILIES[first.family].outcome != FAMILIES[other.family].outcome:
            raise InputError(f"a {first.family} and a {other.family} likelihood do not compare")


def require_gaussian(spec: ModelSpec) -> None:
    if spec.family != "gaussian":
        raise InputError(f"an analysis of variance needs the gaussian family, not {spec.family}")


def require_linear(spec: ModelSpec) -> None:
    if estimator_of(spec) not in ("least_squares", "linear_mixed"):
        raise InputError(
            "residual diagnostics need a gaussian model with no random scale and no `between`, "
            "fitted by least squares, ml or reml"
        )
