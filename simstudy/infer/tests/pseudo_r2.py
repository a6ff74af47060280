"""The pseudo-R-squared: the share of a variance that a larger model's predictors explain."""

import math

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.basis import orthonormal
from simstudy.generate.draw import draw
from simstudy.generate.spec import DataSpec
from simstudy.infer.fit_cache import FitCache
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import Outcome
from simstudy.infer.tests.spec import Keys, Known, TestSpec, Truth
from simstudy.model.design import Design, RandomTerm
from simstudy.model.evaluate import constant
from simstudy.model.grouping import batch_codes
from simstudy.model.keys import read
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spelling import match_name
from simstudy.model.structures import RESIDUAL
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import bounds_of
from simstudy.numeric.linalg import lower_inverses

# The true value rests on the predictors' moments in this many units, or else rows.
UNITS, MOST_ROWS = 100_000, 2_000_000


def variance_named(name: str, design: Design) -> Parameter:
    variances = {p.name: p for p in design.parameters if p.kind == Kind.VARIANCE}
    return variances[match_name(name, variances)]


def pseudo_r2(name: str, small: Fitted, large: Fitted) -> Floats:
    """It may be negative, and is NaN where the smaller model's variance is 0."""
    before, after = (
        fitted.fits.estimate[:, fitted.names.index(variance_named(name, fitted.design).name)]
        for fitted in (small, large)
    )
    return 1 - after / np.where(before > 0, before, np.nan)


class PseudoRSquared(TestSpec):
    """An estimate with a truth, and no test."""

    KEYS = ("pseudo_r2", "compare", "truth")
    FAULT = "the smaller model's variance is 0, so there is nothing to explain"
    UNKEYED = ("stated",)

    def read(self, keys: Keys) -> None:
        self.stated = read(keys, "truth", lambda source: constant(source, {}))

    def check(self, designs: list[Design]) -> None:
        for model, design in zip(self.models, designs, strict=True):
            variance_named(self.target, design)
            if design.between or design.scale_between:
                raise InputError(f"'{model}' has variances that differ from unit to unit")

    def run(self, cache: FitCache, alpha: float) -> Outcome:
        pair = [cache.fitted(model, self.models) for model in self.models]
        return self.outcome(pair, estimate=pseudo_r2(self.target, *pair))

    def truth(self, known: Known) -> Truth:
        """The added predictors' variance at that level, as a share of it plus what they leave."""
        if self.stated is not None:
            return self.stated, None
        design, spec = known.designs[1], self.specs[1]
        variance = variance_named(self.target, design)
        key, prefix = ("scale", "scale.") if "scale." in variance.effects[0] else ("location", "")
        weights = [known.truths.get(prefix + name) for name in getattr(design, key).names]
        left = known.truths.get(variance.name)
        simple = len(spec.groups) < 2 and spec.family == "gaussian" and not spec.residual
        simple &= not spec.weights and all(term.structure == "un" for term in design.random)
        if known.data is None or left is None or None in weights or not simple:
            return None, None
        small, large = self._large_designs(known.data, design)
        predictor = np.array(weights) @ getattr(large, key).values
        added = _unexplained(predictor, getattr(small, key).values)
        terms = large.scale_random if prefix else large.random
        explained = _variance_at(variance.effects[0].removeprefix(prefix), added, terms, large)
        return explained / (explained + left) if explained + left > 0 else None, None

    def _large_designs(self, data: DataSpec, sample: Design) -> list[Design]:
        """On the rows that the models share, in enough data sets to know the moments."""
        units = min((group.counts.mean() for group in sample.groupings), default=np.inf)
        rows = data.expected_rows
        sets = math.ceil(min(UNITS / max(min(units, rows), 1), MOST_ROWS / rows))
        models = dict(zip(self.models, self.specs, strict=True))
        cache = FitCache(draw(data, 0, range(sets)), models)
        return [cache.design(model, self.models) for model in models]


def _unexplained(values: Floats, columns: Floats) -> Floats:
    basis, factor = orthonormal(np.vstack([columns, values]), np.array([0, len(values)]))
    return basis[-1] * factor[0, -1, -1]


def _variance_at(
    effect: str, values: Floats, terms: tuple[RandomTerm, ...], design: Design
) -> float:
    """The variance of each unit's coefficient on one effect, less its noise; or that noise's."""
    if not terms:
        return float(np.mean(values**2))
    units = bounds_of(np.bincount(batch_codes(terms[0].group, design.bounds)))
    names = [name for term in terms for name in term.effects.names]
    columns = np.vstack([*(term.effects.values for term in terms), values])
    factor = orthonormal(columns, units).factor
    usable = (np.linalg.diagonal(factor)[:, :-1] > 0).all(axis=1)
    factor, rows = factor[usable], np.diff(units)[usable]
    noise = (factor[:, -1, -1] ** 2 * rows).sum() / max((rows - len(names)).sum(), 1)
    if effect == RESIDUAL:
        return float(noise)
    inverse = lower_inverses(factor[:, :-1, :-1])[:, :, names.index(effect)]
    coefficients = (factor[:, -1, :-1] * inverse).sum(axis=1)
    return max(float(coefficients.var() - noise * np.mean((inverse**2).sum(axis=1) / rows)), 0.0)
