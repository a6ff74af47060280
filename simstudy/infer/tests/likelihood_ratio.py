"""The likelihood-ratio test of a model against one that it is nested in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.mixture import ZERO, boundary_weights, mixture_p
from simstudy.infer.tests.nesting import lacking, structure_holds
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth, all_hold, all_zero
from simstudy.model.families import FAMILIES
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL, STRUCTURES

# How far quadrature may put a larger model's deviance above that of one nested in it.
SLACK = 0.02
NO_LIKELIHOOD = {
    "pql": "pql is a quasi-likelihood fit: it maximises no likelihood of the data",
    "mql": "mql is a quasi-likelihood fit: it maximises no likelihood of the data",
    "two_step": "two_step maximises no likelihood",
    "mcmc": "mcmc samples the posterior and maximises no likelihood",
}


class LikelihoodRatio(TestSpec):
    """The estimate is the statistic, and the df is the number of added parameters."""

    KEYS = ("compare",)
    FAULT = "the larger model's likelihood is below the smaller one's, so a maximum was missed"

    def __init__(self, name: str, keys: Mapping[str, Any], models: Models) -> None:
        super().__init__(name, keys, models)
        require_two(self.models)
        require_same_outcome(self.models, models)
        for model in self.models:
            require_likelihood(model, models[model])

    def check(self, models: Models, designs: Designs) -> None:
        small, large = self.models
        if missing := lacking(small, large, models, designs):
            reverse = not lacking(large, small, models, designs)
            mend = f"write [{large}, {small}]" if reverse else "compare them with `by: aic`"
            raise InputError(f"'{small}' is not nested in '{large}', which lacks {missing}: {mend}")
        if len(designs[large].parameters) <= len(designs[small].parameters):
            raise InputError(f"'{large}' has no more parameters than '{small}': nothing is tested")

    def truth(self, known: Known) -> Truth:
        return None, smaller_is_true(self.models, known)

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        small, large = cache.comparable(self.models)
        statistic = 2 * (large.fits.loglik - small.fits.loglik)
        statistic[statistic < -SLACK] = np.nan
        statistic[statistic < ZERO] = 0
        df, weights = len(large.names) - len(small.names), boundary_weights(small, large)
        p = mixture_p(statistic, df + 1 - len(weights), weights)
        return self.outcome([small, large], estimate=statistic, df=np.full(len(p), df), p=p)


def require_likelihood(name: str, spec: ModelSpec) -> None:
    if spec.method in NO_LIKELIHOOD:
        mend = "compare by dic or waic" if spec.method == "mcmc" else "use its default method"
        raise InputError(
            f"likelihood tests and criteria cannot use '{name}', as {NO_LIKELIHOOD[spec.method]}. "
            f"Test a contrast instead, or {mend}"
        )


def require_same_outcome(names: Sequence[str], models: Models) -> None:
    first = models[names[0]]
    for name in names[1:]:
        other = models[name]
        if other.formula.outcome != first.formula.outcome:
            raise InputError(f"'{names[0]}' and '{name}' have different outcomes")
        if FAMILIES[first.family].outcome != FAMILIES[other.family].outcome:
            raise InputError(f"a {first.family} and a {other.family} likelihood do not compare")


def require_two(names: Sequence[str]) -> None:
    if len(names) != 2:
        raise InputError(f"compare: expected [smaller, larger], not {len(names)} models")


def smaller_is_true(names: Sequence[str], known: Known) -> bool | None:
    """Whether all that the larger of two models adds is 0 in truth."""
    small_spec, large_spec = (known.models[name] for name in names)
    small, large = (
        {_common_name(p.name): p for p in known.designs[name].parameters} for name in names
    )
    added = [parameter for name, parameter in large.items() if name not in small]
    verdicts: list[bool | None] = []
    if small_spec.residual_structure != large_spec.residual_structure:
        added = [parameter for parameter in added if parameter.group != RESIDUAL]
        small = {name: p for name, p in small.items() if p.group != RESIDUAL}
        verdicts.append(_has_true_residual(small_spec, known))
    if small_spec.family != large_spec.family:
        added = [parameter for parameter in added if parameter.kind != Kind.POSITIVE]
        verdicts.append(known.data.model.family == small_spec.family if known.data else None)
    if not small.keys() <= large.keys():
        return None
    truths = {parameter: known.truths[names[1]].get(parameter.name) for parameter in added}
    # A correlation with a zero variance has no truth, and needs none.
    needed = (truth for p, truth in truths.items() if truth is not None or len(p.effects) < 2)
    return all_hold([*verdicts, all_zero(needed)])


def _has_true_residual(spec: ModelSpec, known: Known) -> bool | None:
    """Whether a model's residual structure can give the one that draws the data."""
    if known.data is None:
        return None
    drawn, fitted = known.data.model, spec.residual_structure
    if not set(drawn.groups) <= set(spec.groups) or drawn.scale:
        return None
    structure = STRUCTURES[drawn.residual_structure]
    truth = {key: value for key, value in known.data.truth.items() if f"({RESIDUAL}" in key}
    variances = {value for key, value in truth.items() if key.startswith("var(")}
    if len(variances) > 1 and not STRUCTURES[fitted].heterogeneous:
        return False
    independent = not any(value for key, value in truth.items() if not key.startswith("var("))
    if independent and structure.pattern != "huynh_feldt":
        return fitted != "hf" or len(variances) == 1
    return structure_holds(fitted, drawn.residual_structure)


def _common_name(name: str) -> str:
    return normalise("var(residual)" if name == "scale.Intercept" else name)
