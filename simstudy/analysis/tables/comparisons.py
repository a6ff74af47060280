"""One fit against others on the same data: likelihood ratios, criteria and the pseudo-R-squared."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.tables.estimates import Estimates, frame, quietly
from simstudy.errors import InputError
from simstudy.fit.result import STATUSES
from simstudy.infer.fit_cache import FitCache, for_likelihood
from simstudy.infer.requirements import require_same_outcome
from simstudy.infer.tests.likelihood_ratio import LikelihoodRatio
from simstudy.infer.tests.nesting import Nesting
from simstudy.infer.tests.pseudo_r2 import pseudo_r2
from simstudy.infer.tests.selection import COUNTS, CRITERIA, POSTERIOR_CRITERIA, criterion
from simstudy.infer.tests.tails import chi_square_p
from simstudy.model.data import Batch, is_same
from simstudy.model.formula import Bar, Formula, Terms
from simstudy.model.keys import one_of
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name

PAIR = ("smaller", "larger")


class Comparisons(Estimates):
    def criteria(self, count: str = "all") -> dict[str, float]:
        """AIC, AICC, BIC and CAIC. `count` is `all` (as in R), `sas` or `spss`.

        An MCMC fit has DIC and WAIC instead.
        """
        if self.spec.method == "mcmc":
            return {name: float(criterion(self.fitted, name)[0]) for name in POSTERIOR_CRITERIA}
        return {name: self._criterion(name, one_of("count", COUNTS)(count)) for name in CRITERIA}

    @property
    def aic(self) -> float:
        """Of the restricted likelihood for a REML fit, as is `bic`."""
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        return self._criterion("bic")

    @quietly
    def compare(self, other: Estimates) -> pd.Series:
        """The likelihood-ratio test against a nested fit to the same data, in either order."""
        cache = _cache_of(*sorted([self, other], key=lambda fit: len(fit.terms)))
        test = LikelihoodRatio("", {"compare": PAIR}, cache.models)
        try:
            test.check([cache.design(name) for name in PAIR])
        except InputError as error:
            raise InputError(error.message.replace("with `by: aic`", "by their criteria")) from None
        return pd.Series(_likelihood_ratio(cache))

    @quietly
    def random_tests(self) -> pd.DataFrame:
        """The likelihood-ratio test for dropping each random term in turn."""
        self._require_likelihood()
        rows = {}
        for name, spec in _reductions(self.spec):
            cache = FitCache(self.batch, {"smaller": spec, "larger": self.spec})
            cache.adopt("larger", self.fitted)
            if not spec.groups:
                designs = [cache.design(model) for model in PAIR]
                if Nesting([spec, self.spec], designs).lacking():
                    raise InputError("lag() loses its units with the random term: give it `per=`")
            rows[name] = _likelihood_ratio(cache)
        if not rows:
            raise InputError("the model has no random term to drop")
        return frame(rows, list(rows.values()), "dropped").drop(columns="loglik_larger")

    @quietly
    def pseudo_r2(self, smaller: Estimates) -> pd.Series:
        """The share of each variance of a smaller model that this one's predictors explain."""
        cache = _cache_of(smaller, self)
        require_same_outcome(PAIR, [smaller.spec, self.spec])
        small, large = (cache.fitted(name, PAIR) for name in PAIR)
        variances = [p.name for p in large.fits.parameters if p.kind == Kind.VARIANCE]
        shared = [name for name in variances if find_name(name, small.names)]
        shares = [pseudo_r2(name, small, large)[0] for name in shared]
        return frame(shared, {"pseudo_r2": shares})["pseudo_r2"]

    @quietly
    def _criterion(self, name: str, count: str = "all") -> float:
        self._require_likelihood()
        return float(criterion(self.fitted, name, count)[0])


def _likelihood_ratio(cache: FitCache) -> dict[str, Any]:
    outcome = LikelihoodRatio("", {"compare": PAIR}, cache.models).run(cache, 0)
    small, large = cache.comparable(PAIR)
    return {
        "loglik_smaller": small.fits.loglik[0],
        "loglik_larger": large.fits.loglik[0],
        "statistic": outcome.estimate.item(),
        "df": outcome.df.item(),
        "p": outcome.p.item(),
        "p_chi_square": chi_square_p(outcome.estimate, len(large.names) - len(small.names)).item(),
        "likelihood": "reml" if large.spec.method == "reml" else "ml",
        "status": STATUSES[outcome.status[0]],
    }


def _cache_of(smaller: Estimates, larger: Estimates) -> FitCache:
    first, second = smaller.batch, larger.batch
    shared = first.columns.keys() & second.columns.keys()
    alike = all(is_same(first.columns[name], second.columns[name]) for name in shared)
    if first.n_rows != second.n_rows or not alike:
        raise InputError("the two fits were not given the same table, so they do not compare")
    batch = Batch(first.bounds, {**first.columns, **second.columns}, row_names=first.row_names)
    cache = FitCache(batch, {"smaller": smaller.spec, "larger": larger.spec}, np.array([1]))
    cache.adopt("smaller", smaller.fitted)
    cache.adopt("larger", larger.fitted)
    return cache


def _reductions(spec: ModelSpec) -> Iterator[tuple[str, ModelSpec]]:
    """The model without each random slope, and without each term that has none."""
    for key, varying in (("formula", "between"), ("scale", "scale_between")):
        formula: Formula | None = getattr(spec, key)
        for place, bar in enumerate(formula.random if formula else ()):
            assert formula is not None
            for name, rest in _smaller_effects(bar):
                kept = (replace(bar, effects=rest),) if rest.intercept or rest.terms else ()
                bars = (*formula.random[:place], *kept, *formula.random[place + 1 :])
                changes: dict[str, Any] = {key: replace(formula, random=bars)}
                if bar.effects.intercept and not rest.intercept:
                    changes[varying] = None
                reduced = for_likelihood(replace(spec, **changes), spec.method, spec.nagq)
                yield f"{'scale.' * (key == 'scale')}{name} | {bar.name}", reduced


def _smaller_effects(bar: Bar) -> Iterator[tuple[str, Terms]]:
    intercept, terms = bar.effects.intercept, bar.effects.terms
    names = [":".join(variable.name for variable in term) for term in terms]
    if bar.structure not in ("un", "diag"):
        yield " + ".join(["Intercept"] * intercept + names), Terms(False, ())
        return
    if intercept and (not terms or bar.structure == "diag"):
        yield "Intercept", Terms(False, terms)
    for name, term in zip(names, terms, strict=True):
        if not any(set(term) < set(other) for other in terms):
            yield name, Terms(intercept, tuple(other for other in terms if other != term))
