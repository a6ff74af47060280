"""The likelihood-ratio test of a model against one that it is nested in."""

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.outcome import Outcome
from simstudy.infer.requirements import require_likelihood
from simstudy.infer.tests.mixture import ZERO, boundary_weights, mixture_p
from simstudy.infer.tests.nesting import Nesting, structure_holds
from simstudy.infer.tests.spec import Keys, Known, TestSpec, Truth, all_hold, all_zero
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL, STRUCTURES

# How far quadrature may put a larger model's deviance above that of one nested in it.
SLACK = 0.02


class LikelihoodRatio(TestSpec):
    """The estimate is the statistic, and the df is the number of added parameters."""

    KEYS = ("compare",)
    FAULT = "the larger model's likelihood is below the smaller one's, so a maximum was missed"

    def read(self, keys: Keys) -> None:
        for model, spec in zip(self.models, self.specs, strict=True):
            require_likelihood(model, spec)

    def check(self, designs: list[Design]) -> None:
        small, large = self.models
        if missing := Nesting(self.specs, designs).lacking():
            reverse = not Nesting(self.specs[::-1], designs[::-1]).lacking()
            mend = f"write [{large}, {small}]" if reverse else "compare them with `by: aic`"
            raise InputError(f"'{small}' is not nested in '{large}', which lacks {missing}: {mend}")
        if len(designs[1].parameters) <= len(designs[0].parameters):
            raise InputError(f"'{large}' has no more parameters than '{small}': nothing is tested")

    def truth(self, known: Known) -> Truth:
        return None, smaller_is_true(self.specs, known)

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        small, large = cache.comparable(self.models)
        statistic = 2 * (large.fits.loglik - small.fits.loglik)
        statistic[statistic < -SLACK] = np.nan
        statistic[statistic < ZERO] = 0
        df, weights = len(large.names) - len(small.names), boundary_weights(small, large)
        p = mixture_p(statistic, df + 1 - len(weights), weights)
        return self.outcome([small, large], estimate=statistic, df=np.full(len(p), df), p=p)


def smaller_is_true(specs: list[ModelSpec], known: Known) -> bool | None:
    """Whether all that the larger of two models adds is 0 in truth."""
    small_spec, large_spec = specs
    small, large = ({_common_name(p.name): p for p in d.parameters} for d in known.designs)
    added = [parameter for name, parameter in large.items() if name not in small]
    verdicts: list[bool | None] = []
    if small_spec.residual_structure != large_spec.residual_structure:
        added = [parameter for parameter in added if parameter.group != RESIDUAL]
        small = {name: p for name, p in small.items() if p.group != RESIDUAL}
        verdicts.append(_has_true_residual(small_spec, known))
    if small_spec.family != large_spec.family:
        added = [parameter for parameter in added if parameter.kind != Kind.POSITIVE]
        verdicts.append(known.data.model.family == small_spec.family if known.data else None)
    # An offset holds a coefficient at some other value than 0.
    same_offsets = set(small_spec.formula.offsets) == set(large_spec.formula.offsets)
    if not (small.keys() <= large.keys() and same_offsets):
        return None
    truths = {parameter: known.truths.get(parameter.name) for parameter in added}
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
