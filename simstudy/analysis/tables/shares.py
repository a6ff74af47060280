"""How a model divides the outcome's variance: R-squared and intraclass correlations."""

import numpy as np

from simstudy.analysis.model_at import ModelAt
from simstudy.analysis.tables.estimates import Estimates, quietly
from simstudy.errors import InputError
from simstudy.model.design import Matrix, RandomTerm
from simstudy.model.parameters import Kind
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.numeric.arrays import Floats

LOGISTIC_VARIANCE = np.pi**2 / 3


class Shares(Estimates):
    @quietly
    def r_squared(self) -> dict[str, float]:
        """`plain` and `adjusted` for a regression; otherwise `marginal` and `conditional`."""
        if self.spec.family != "gaussian" or self.spec.method == "two_step":
            raise InputError("R-squared needs a gaussian model with estimates of its variances")
        model = self._at_estimates()
        return _regression_r_squared(model) if self.spec.is_regression else mixed_r_squared(model)

    @quietly
    def icc(self) -> dict[str, float]:
        """Each grouping's share of the variance that the fixed effects leave.

        Outside the Gaussian family it is the latent ICC, on the scale of the link.
        """
        if self.spec.method == "two_step":
            raise InputError("the ICC needs a model with estimates of its variances")
        return intraclass_correlations(self._at_estimates())


def intraclass_correlations(model: ModelAt) -> dict[str, float]:
    parts = _group_variances(model)
    total = sum(parts.values()) + _residual_variance(model)
    return {
        prefix + group: float(share)
        for group, part in parts.items()
        for prefix, share in zip(model.prefixes, part / total, strict=True)
    }


def mixed_r_squared(model: ModelAt, ddof: int = 1) -> dict[str, float]:
    """`ddof` is numpy's, for the variance of the fixed part over the rows."""
    fixed = model.fixed(model.design.location.values).var(ddof=ddof)
    random = sum(part.item() for part in _group_variances(model).values())
    total = fixed + random + _residual_variance(model)
    return {"marginal": float(fixed / total), "conditional": float((fixed + random) / total)}


def _regression_r_squared(model: ModelAt) -> dict[str, float]:
    design, intercept = model.design, model.spec.formula.fixed.intercept
    outcome, (size, rows) = design.outcome_less_offset(), design.location.values.shape
    weights = np.ones(rows) if design.weights is None else design.weights
    centre = intercept * (weights @ outcome) / weights.sum()
    residuals = outcome - model.fixed(design.location.values)[:, 0]
    left = (weights @ residuals**2) / (weights @ (outcome - centre) ** 2)
    adjusted = 1 - left * (rows - intercept) / (rows - size)
    return {"plain": float(1 - left), "adjusted": float(adjusted)}


def _group_variances(model: ModelAt) -> dict[str, Floats]:
    """The variance that each grouping gives each linear predictor, averaged over the rows."""
    parts: dict[str, Floats] = {}
    for term in model.design.random:
        columns = _effect_columns(model, term, model.design.between, Kind.BETWEEN)
        variance = np.diag(model.covariance(term, columns).mean(axis=0))
        parts[term.group.name] = parts.get(term.group.name, 0) + variance
    return parts


def _effect_columns(model: ModelAt, term: RandomTerm, between: Matrix | None, kind: Kind) -> Floats:
    """The term's columns, with the intercept's scaled by the model `between` of its variance."""
    columns = np.array(term.effects.values)
    if between and "Intercept" in term.effects.terms:
        columns[0] *= np.exp(model.of_kind(kind) @ between.values / 2)
    return columns


def _residual_variance(model: ModelAt) -> float:
    """Averaged over the rows. A count's is that of the lognormal with its relative spread."""
    design = model.design
    if model.family.has_levels:
        return LOGISTIC_VARIANCE
    if model.family.outcome == "count":
        mean = design.outcome.mean()
        return float(np.log1p(model.family.variance(mean, model.own) / mean**2))
    if design.scale is not None:
        log_variance = model.of_kind(Kind.SCALE) @ design.scale.values
        for term in design.scale_random:
            columns = _effect_columns(model, term, design.scale_between, Kind.SCALE_BETWEEN)
            log_variance += model.covariance(term, columns, "scale.")[:, 0, 0] / 2
        variance = np.exp(log_variance)
    else:
        values = model.values[[parameter.group == RESIDUAL for parameter in design.parameters]]
        by_occasion = STRUCTURES[model.spec.residual_structure].heterogeneous
        variance = values[design.occasions.times if design.occasions and by_occasion else 0]
    return float(np.mean(variance if design.weights is None else variance / design.weights))
