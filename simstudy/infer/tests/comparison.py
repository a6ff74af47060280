"""Entries that compare models: by their likelihood ratio, or by an information criterion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fit_cache import Fitter
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.criteria import (
    COUNTS,
    CRITERIA,
    POSTERIOR_CRITERIA,
    criterion,
    require_likelihood,
)
from simstudy.infer.tests.mixture import ZERO, mixture_p, mixture_weights, weights_from_design
from simstudy.infer.tests.nesting import Nesting, boundary_blocks, structure_holds
from simstudy.infer.tests.spec import Designs, Known, Models, TestSpec, Truth, all_zero
from simstudy.model.families import FAMILIES
from simstudy.model.keys import one_of, read
from simstudy.model.parameters import Kind
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.numeric.arrays import Floats

# How far quadrature may put a larger model's deviance above that of one nested in it.
SLACK = 0.02
BELOW = "the larger model's likelihood is below the smaller one's, so a maximum was missed"


class Ratio(NamedTuple):
    statistic: Floats
    df: int
    p: Floats


def likelihood_ratio(small: Fitted, large: Fitted) -> Ratio:
    """Of comparable fits. The p-value is NaN where the larger model fits worse."""
    statistic = 2 * (large.fits.loglik - small.fits.loglik)
    df = len(large.names) - len(small.names)
    blocks = boundary_blocks([small.spec, large.spec], [small.design, large.design])
    weights = mixture_weights([len(block) for block in blocks])[: df + 1]
    if small.spec.is_regression and not small.spec.weights:
        exact = weights_from_design(large.design)
        weights = weights if exact is None else exact
    statistic = np.where(statistic < -SLACK, np.nan, np.where(statistic < ZERO, 0, statistic))
    return Ratio(
        statistic, df, mixture_p(statistic, df + 1 - len(weights), weights / weights.sum(0))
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


@dataclass(frozen=True)
class LikelihoodRatio(TestSpec):
    """The estimate is the statistic, and the df is the number of added parameters."""

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        require_two(chosen)
        require_same_outcome(chosen, models)
        for model in chosen:
            require_likelihood(model, models[model])
        return cls(name, chosen)

    def check(self, models: Models, designs: Designs) -> None:
        small, large = self.models
        if lacking := _lacking(self.models, models, designs):
            reverse = not _lacking(self.models[::-1], models, designs)
            mend = f"write [{large}, {small}]" if reverse else "compare them with `by: aic`"
            raise InputError(f"'{small}' is not nested in '{large}', which lacks {lacking}: {mend}")
        if len(designs[large].parameters) <= len(designs[small].parameters):
            raise InputError(f"'{large}' has no more parameters than '{small}': nothing is tested")

    def truth(self, known: Known) -> Truth:
        return None, _smaller_is_true(self.models, known)

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        pair = fitter.comparable(self.models)
        statistic, df, p = likelihood_ratio(*pair)
        endings = [fitted.fits.ending for fitted in pair]
        return self.outcome(endings, BELOW, estimate=statistic, df=np.full(len(p), df), p=p)


@dataclass(frozen=True)
class Selection(TestSpec):
    """The estimate is by how much a model beats the best of the others; p is 0 where it does."""

    by: str
    count: str

    OPTIONS = ("compare", "count")

    @classmethod
    def parse(
        cls, name: str, chosen: tuple[str, ...], keys: dict[str, Any], models: Models
    ) -> Self:
        by = read(keys, "by", one_of("criterion", CRITERIA + POSTERIOR_CRITERIA)) or ""
        require_same_outcome(chosen, models)
        for model in chosen:
            if by in CRITERIA:
                require_likelihood(model, models[model])
            elif models[model].method != "mcmc":
                raise InputError(f"{by} needs posterior draws: give '{model}' `method: mcmc`")
        if by not in CRITERIA and "count" in keys:
            raise InputError(f"'count' does not apply to {by}")
        return cls(name, chosen, by, read(keys, "count", one_of("count", COUNTS)) or COUNTS[0])

    @property
    def terms(self) -> tuple[str, ...]:
        each = [f"{self.name}[{model}]" for model in self.models]
        return (self.name, *each) if len(each) > 2 else (self.name,)

    def truth(self, known: Known) -> Truth:
        nested = len(self.models) == 2 and not _lacking(self.models, known.models, known.designs)
        return None, _smaller_is_true(self.models, known) if nested else None

    def run(self, fitter: Fitter, alpha: float) -> Outcome:
        fits = fitter.comparable(self.models)
        values = np.stack([criterion(fitted, self.by, self.count) for fitted in fits], axis=1)
        ranked = np.sort(values, axis=1)
        # A tie, as with a variance at 0 that is not counted, goes to the model listed first.
        picked = np.arange(len(fits)) == np.argmax(values < ranked[:, :1] + ZERO, axis=1)[:, None]
        lead = np.where(picked, ranked[:, 1:2], ranked[:, :1]) - values
        p = np.where(np.isnan(ranked[:, -1:]) | np.isinf(ranked[:, :1]), np.nan, 1.0 - picked)
        columns = [-1, *range(len(fits))][: len(self.terms)]
        return self.outcome(
            [fitted.fits.ending for fitted in fits],
            "too few rows for the criterion",
            estimate=np.where(np.isfinite(lead), lead, np.nan)[:, columns],
            p=p[:, columns],
        )


def _lacking(names: Sequence[str], models: Models, designs: Designs) -> str | None:
    return Nesting([models[name] for name in names], [designs[name] for name in names]).lacking()


def _smaller_is_true(names: Sequence[str], known: Known) -> bool | None:
    """Whether all that the larger model adds is 0 in truth."""
    small, large = (
        {_common_name(p.name): p for p in known.designs[name].parameters} for name in names
    )
    added = [parameter for name, parameter in large.items() if name not in small]
    truths = known.truths[names[1]]
    specs = [known.models[name] for name in names]
    verdicts: list[bool | None] = []
    if specs[0].residual_structure != specs[1].residual_structure:
        added = [parameter for parameter in added if parameter.group != RESIDUAL]
        small = {name: p for name, p in small.items() if p.group != RESIDUAL}
        verdicts.append(_has_true_residual(names[0], known))
    if specs[0].family != specs[1].family:
        added = [parameter for parameter in added if parameter.kind != Kind.POSITIVE]
        verdicts.append(known.data and known.data.model.family == specs[0].family)
    if not small.keys() <= large.keys():
        return None
    values = [truths.get(parameter.name) for parameter in added]
    # A correlation with a zero variance has no truth, and needs none.
    settled = [v for v, p in zip(values, added, strict=True) if v is not None or len(p.effects) < 2]
    verdicts.append(all_zero(settled))
    return all_zero([None if verdict is None else float(not verdict) for verdict in verdicts])


def _has_true_residual(name: str, known: Known) -> bool | None:
    """Whether a model's residual structure can give the one that draws the data."""
    if known.data is None:
        return None
    drawn, fitted = known.data.model, known.models[name].residual_structure
    if not set(drawn.groups) <= set(known.models[name].groups) or drawn.scale:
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
