"""What a fit predicts on a grid of its predictors: marginal means, probabilities and counts."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
import scipy

from simstudy.analysis.model_at import ModelAt
from simstudy.analysis.tables.estimates import Estimates, first, quietly
from simstudy.errors import InputError, unknown
from simstudy.infer.tests.hypotheses import Hypothesis
from simstudy.infer.tests.wald import row_tests
from simstudy.model.data import Categorical, label
from simstudy.model.expression import names_in
from simstudy.model.families import FAMILIES
from simstudy.model.families.family import expit
from simstudy.model.formula import squeeze
from simstudy.model.keys import one_of
from simstudy.model.parameters import Kind
from simstudy.model.prediction import Points
from simstudy.numeric.arrays import Floats
from simstudy.numeric.quadrature import gauss_hermite
from simstudy.summarize.together import holm

MAX_POINTS, MAX_PAIRED = 10_000, 100
# Each scale, from the link's; the first is the default.
LOGIT_SCALES = {"probability": expit, "odds": np.exp, "logit": np.positive}
LOG_SCALES = {"mean": np.exp, "log": np.positive}
# Nodes a dimension for averaging over one to four predictors; more take Sobol points.
NODES, SOBOL_POINTS = (201, 41, 17, 9), 2**14
# The delta method's step, in standard errors.
STEP = 1e-4

# The values of each predictor along its own axis of a grid.
Axes = Mapping[str, Sequence[Any]]


def scales(family: str) -> dict[str, Any]:
    return LOGIT_SCALES if FAMILIES[family].has_levels else LOG_SCALES


class Predictions(Estimates):
    @quietly
    def means(
        self, *by: str, at: Mapping[str, Any] | None = None, pairs: bool = False
    ) -> pd.DataFrame:
        """Estimated marginal means for the levels of `by` and the values in `at`.

        Other factors weigh equally, and other numbers stand at their means. With `pairs`, their
        differences, with Holm's p beside the plain one.
        """
        if FAMILIES[self.spec.family].by_category:
            raise InputError("a multinomial model has no single mean: ask for its predictions")
        axes, points = self._grid(by, at or {}, MAX_PAIRED if pairs else MAX_POINTS)
        columns = points.columns(self.design.location)
        rows = np.pad(columns.T, [(0, 0), (0, len(self.terms) - len(columns))])
        if not pairs:
            tests = first(row_tests(self.fitted, Hypothesis(rows), self.alpha))
            index = _index(axes) if axes else pd.Index(["overall"])
            table = pd.DataFrame(tests, index if len(axes) > 1 else index.get_level_values(0))
            return table.drop(columns="p")
        if len(rows) < 2:
            raise InputError("differences need at least two means")
        differences = Hypothesis(np.array([b - a for a, b in combinations(rows, 2)]))
        tests = first(row_tests(self.fitted, differences, self.alpha))
        names = [", ".join(map(label, point)) for point in product(*axes.values())]
        index = pd.Index([f"{b} - {a}" for a, b in combinations(names, 2)], name="difference")
        return pd.DataFrame(tests, index).assign(p_holm=holm(tests["p"]))

    @quietly
    def predict(
        self, *by: str, at: Mapping[str, Any] | None = None, scale: str | None = None
    ) -> pd.DataFrame:
        """Predictions on the grid of `means`, for a `typical` subject and on `average` over all.

        `scale` is `probability`, `odds` or `logit`; for counts it is `mean` or `log`.
        """
        if self.spec.family == "gaussian":
            raise InputError("a gaussian model predicts its means: ask for those")
        valid = [n for v in self.spec.formula.predictors for n in (*names_in(v.expression), v.name)]
        for name in at or {}:
            if name not in valid and squeeze(name) not in valid:
                raise unknown("predictor", name, dict.fromkeys(valid))
        offered = scales(self.spec.family)
        scale = one_of("scale", offered)(scale or next(iter(offered)))
        axes, points = self._grid(by, at or {}, MAX_POINTS)
        location, offset = points.columns(self.design.location), points.offset()[:, None]
        effects = [points.columns(term.effects) for term in self.design.random]
        labels, link = _link(self._at_estimates(), scale)

        def linked(values: Floats) -> Floats:
            model = ModelAt(self.spec, self.design, values)
            return link(_by_subject(model, model.fixed(location) + offset, effects)).ravel()

        estimate = linked(self.fits.estimate[0])
        margin = scipy.special.ndtri(1 - self.alpha / 2) * self._standard_errors(linked)
        columns = {"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin}
        levels = [("subject", ["typical", "average"] if effects else ["typical"])]
        levels += [("category", labels)] if labels else []
        return offered[scale](pd.DataFrame(columns, _index(axes, *levels)))

    def predictor_values(self) -> dict[str, list[Any]]:
        """The distinct values of each column in the location's fixed part, in the rows used."""
        found = {}
        for variable in self.spec.formula.fixed.variables:
            for name in names_in(variable.expression, units=False):
                column = self.batch.columns[name][self.design.kept]
                if isinstance(column, Categorical):
                    found[name] = list(column.used_levels())
                else:
                    found[name] = np.unique(column).tolist()
        return found

    def _grid(self, by: Sequence[str], at: Mapping[str, Any], most: int) -> tuple[Axes, Points]:
        known: dict[str, Any] = self.predictor_values() | self.design.location.levels if by else {}
        for name in by:
            if name not in known and name not in at:
                raise unknown("predictor", name, known)
        axes = {name: list(known[name]) for name in by if name not in at}
        axes |= {name: np.atleast_1d(values).tolist() for name, values in at.items()}
        if not 0 < (count := np.prod([float(len(values)) for values in axes.values()])) <= most:
            raise InputError(
                f"{count:,.0f} combinations of predictors: expected from 1 to {most:,}"
            )
        points = dict(zip(axes, zip(*product(*axes.values()), strict=True), strict=True))
        return axes, Points(self.spec, self.batch, self.design, points)

    def _standard_errors(self, function: Callable[[Floats], Floats]) -> Floats:
        """By the delta method. A parameter on its boundary counts as known."""
        covariance, estimate = self.fitted.covariance[0], self.fits.estimate[0]
        steps, free = STEP * np.sqrt(np.diag(covariance)), []
        for index, parameter in enumerate(self.fits.parameters):
            room = {Kind.VARIANCE: estimate[index], Kind.CORRELATION: 1 - abs(estimate[index])}
            if np.isfinite(estimate[index]) and room.get(parameter.kind, np.inf) > steps[index]:
                free.append(index)
        changes = [function(estimate + m) - function(estimate - m) for m in np.diag(steps)[free]]
        slopes = np.array(changes) / (2 * steps[free, None])
        return np.sqrt((covariance[np.ix_(free, free)] @ slopes * slopes).sum(axis=0))


def _index(axes: Axes, *further: tuple[str, list[str]]) -> pd.MultiIndex:
    names, levels = zip(*axes.items(), *further, strict=True)
    return pd.MultiIndex.from_product(levels, names=names)


def _link(model: ModelAt, scale: str) -> tuple[list[str], Callable[[Floats], Floats]]:
    """The categories that are predicted, and the way to the scale on which intervals are formed."""
    family, levels = model.family, model.design.categories
    if not family.has_levels:
        return [], np.positive
    if family.outcome == "category" and scale == "probability":
        return list(levels), lambda p: scipy.special.logit(p.clip(1e-300, 1 - 1e-16))
    return family.logit_labels(levels), family.logits


def _by_subject(model: ModelAt, eta: Floats, effects: list[Floats]) -> Floats:
    """The probabilities, or a count's log mean: (points, typical and average subject, values)."""
    family = model.family
    typical = family.probabilities(eta, model.own) if family.has_levels else eta
    if not effects:
        return typical[:, None]
    covariance = np.sum(list(map(model.covariance, model.design.random, effects)), axis=0)
    if not family.has_levels:
        return np.stack([typical, eta + covariance[:, 0] / 2], axis=1)
    variances, axes = np.linalg.eigh(covariance)
    roots = axes * np.sqrt(variances.clip(0))[:, None] @ axes.mT
    nodes, weights = _normal_points(eta.shape[1])
    average = [
        weights @ family.probabilities(centre + nodes @ root, model.own)
        for centre, root in zip(eta, roots, strict=True)
    ]
    return np.stack([typical, average], axis=1)


def _normal_points(dimensions: int) -> tuple[Floats, Floats]:
    if dimensions <= len(NODES):
        return gauss_hermite(NODES[dimensions - 1], dimensions)[:2]
    points = scipy.stats.qmc.Sobol(dimensions, scramble=False).random(SOBOL_POINTS)
    return scipy.special.ndtri(points + 0.5 / SOBOL_POINTS), np.full(len(points), 1 / len(points))
