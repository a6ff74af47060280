"""Information criteria, and the entry that counts how often one picks each model."""

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.result import Ending, Fits
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.requirements import require_likelihood
from simstudy.infer.tests.likelihood_ratio import smaller_is_true
from simstudy.infer.tests.mixture import ZERO
from simstudy.infer.tests.nesting import Nesting
from simstudy.infer.tests.spec import Keys, Known, TestSpec, Truth
from simstudy.model.keys import one_of, read
from simstudy.model.parameters import Kind
from simstudy.numeric.arrays import Floats

CRITERIA = ("aic", "aicc", "bic", "caic")
# These integrate the random effects out, so they ask how well new top-level units are predicted.
POSTERIOR_CRITERIA = ("dic", "waic")
# The ways in which programs count parameters and observations. `all` counts each, as R does.
COUNTS = ("all", "sas", "spss")
# WAIC evaluates each unit at this many of the draws at most, evenly spaced.
WAIC_DRAWS = 1000


def criterion(fitted: Fitted, name: str, count: str = "all") -> Floats:
    """On the deviance's scale: smaller is better."""
    fits, design = fitted.fits, fitted.design
    if name in POSTERIOR_CRITERIA:
        return _dic(fits) if name == "dic" else _waic(fits)
    rows = units = np.diff(design.bounds).astype(np.float64)
    size = np.full(len(rows), float(len(fits.parameters)))
    if count != "all" and fitted.spec.method == "reml":
        size -= fitted.n_location
        rows = units = rows - fitted.n_location
    if count == "sas":
        kinds = np.array([parameter.kind for parameter in fits.parameters])
        size -= (fits.estimate[:, kinds == Kind.VARIANCE] == 0).sum(axis=1)
        size -= (~(np.abs(fits.estimate[:, kinds == Kind.CORRELATION]) < 1)).sum(axis=1)
        groups = design.groupings
        units = np.min([group.counts for group in groups], axis=0) if groups else rows
        rows = np.maximum(rows, size + 2)
    penalties = {
        "aic": 2.0,
        "aicc": 2 * rows / np.maximum(rows - size - 1, 0),
        "bic": np.log(units),
        "caic": np.log(units) + 1,
    }
    return -2 * fits.loglik + size * penalties[name]


def _dic(fits: Fits) -> Floats:
    assert fits.draw_loglik is not None
    return 2 * fits.loglik - 4 * fits.draw_loglik.reshape(len(fits.loglik), -1).mean(axis=1)


def _waic(fits: Fits) -> Floats:
    assert fits.draws is not None and fits.likelihood is not None
    count, size = fits.estimate.shape
    found, sets = np.full(count, np.nan), np.flatnonzero(fits.ending <= Ending.NOT_MIXED)
    if not len(sets):
        return found
    draws = fits.draws[sets].reshape(len(sets), -1, size)
    draws = draws[:, :: -(-draws.shape[1] // WAIC_DRAWS)]
    shares = fits.likelihood().by_unit(sets.repeat(draws.shape[1]), draws.reshape(-1, size))
    # Each unit's log-likelihood at each draw: (sets, units, draws).
    shares = np.ascontiguousarray(shares.reshape(*draws.shape[:2], -1).mT)
    top = shares.max(axis=2)
    predictive = top + np.log(np.exp(shares - top[..., None]).mean(axis=2))
    # A running sum, which the zeros that pad it cannot alter.
    found[sets] = -2 * np.cumsum(predictive - shares.var(axis=2, ddof=1), axis=1)[:, -1]
    # Crossed effects tie all the rows into one unit, and leave nothing to hold out.
    found[sets[np.count_nonzero(top, axis=1) < 2]] = np.nan
    return found


class Selection(TestSpec):
    """The estimate is by how much a model beats the best of the others; p is 0 where it does.

    So power is how often the criterion picks that model.
    """

    KEYS = ("by", "compare", "count")
    FAULT = "too few rows for the criterion"

    def read(self, keys: Keys) -> None:
        self.target = by = str(read(keys, "by", one_of("criterion", CRITERIA + POSTERIOR_CRITERIA)))
        self.count = read(keys, "count", one_of("count", COUNTS)) or "all"
        for model, spec in zip(self.models, self.specs, strict=True):
            if by in CRITERIA:
                require_likelihood(model, spec)
            elif spec.method != "mcmc":
                raise InputError(f"{by} needs posterior draws: give '{model}' `method: mcmc`")
        if by not in CRITERIA and "count" in keys:
            raise InputError(f"'count' does not apply to {by}")

    @property
    def terms(self) -> tuple[str, ...]:
        """Its name stands for the last model. Among more than two, each has a term as well."""
        each = [f"{self.name}[{model}]" for model in self.models]
        return (self.name, *each) if len(each) > 2 else (self.name,)

    def truth(self, known: Known) -> Truth:
        if len(self.models) > 2 or Nesting(self.specs, known.designs).lacking():
            return None, None
        return None, smaller_is_true(self.specs, known)

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        fits = cache.comparable(self.models)
        values = np.stack([criterion(fitted, self.target, self.count) for fitted in fits], axis=1)
        ranked = np.sort(values, axis=1)
        best, second, worst = ranked[:, :1], ranked[:, 1:2], ranked[:, -1:]
        # A tie, as with a variance at 0 that is not counted, goes to the model listed first.
        picked = np.arange(len(fits)) == np.argmax(values < best + ZERO, axis=1)[:, None]
        lead = np.where(picked, second, best) - values
        lead[np.isinf(lead)] = np.nan
        p = np.where(np.isnan(worst) | np.isinf(best), np.nan, 1.0 - picked)
        columns = [-1, *range(len(fits))][: len(self.terms)]
        return self.outcome(fits, estimate=lead[:, columns], p=p[:, columns])
