"""A model at given parameters: its linear predictors, and how they divide the variance."""

import numpy as np

from simstudy.model.design import Design, Matrix, RandomTerm
from simstudy.model.families import FAMILIES
from simstudy.model.naming import category_prefixes, term_parameters
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.numeric.arrays import Floats

LOGISTIC_VARIANCE = np.pi**2 / 3


class ModelAt:
    """The values may be estimates or truths. Only a multinomial model has several predictors."""

    def __init__(self, spec: ModelSpec, design: Design, values: Floats) -> None:
        self.spec, self.design, self.family = spec, design, FAMILIES[spec.family]
        self.prefixes = category_prefixes(spec, design)
        self.kinds = np.array([parameter.kind for parameter in design.parameters])
        # A correlation with a zero variance has no value, and any will do.
        self.values = np.where(self.kinds == Kind.CORRELATION, np.nan_to_num(values), values)
        # The family's own parameters: its thresholds, or its shape.
        self.own = self.of_kind(Kind.THRESHOLD, Kind.POSITIVE)

    def of_kind(self, *kinds: Kind) -> Floats:
        return self.values[np.isin(self.kinds, kinds)]

    def fixed(self, columns: Floats) -> Floats:
        """From the location's (columns, points) to (points, predictors), without any offset."""
        return (self.of_kind(Kind.LOCATION).reshape(len(self.prefixes), -1) @ columns).T

    def covariance(self, term: RandomTerm, columns: Floats, prefix: str = "") -> Floats:
        """From a random term's (effects, points) to its z'G z: (points, predictors, predictors)."""
        own = term_parameters(term, [prefix] if prefix else self.prefixes)
        values = self.values[[self.design.parameters.index(parameter) for parameter in own]]
        width, size = len(self.prefixes), len(columns)
        matrix = STRUCTURES[term.structure].matrix(values, width * size)
        return np.einsum(
            "ip,aibp->pab", columns, matrix.reshape(width, size, width, size) @ columns
        )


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
        mean, variance = model.family.moments(np.log([design.outcome.mean()]), model.own)
        return float(np.log1p(variance / mean**2))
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
