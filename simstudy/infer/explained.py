"""How a Gaussian model divides the outcome's variance: R-squared and intraclass correlations."""

from collections.abc import Iterator

import numpy as np

from simstudy.infer.fitted import Fitted
from simstudy.infer.whitening import linear_predictor
from simstudy.model.design import Matrix, RandomTerm
from simstudy.model.naming import residual_parameters, term_parameters
from simstudy.model.structures import RESIDUAL, STRUCTURES
from simstudy.numeric.arrays import Floats
from simstudy.numeric.blocks import block_of_row, block_sums, block_transform


def variance_parts(fitted: Fitted) -> dict[str, Floats]:
    """The variance that each grouping, and the residual, gives a row, averaged over the rows."""
    design, parts = fitted.design, {RESIDUAL: _mean(fitted, _residual_variance(fitted))}
    for term, variance in _effect_variances(fitted, design.random, "", "between"):
        parts[term.group.name] = parts.get(term.group.name, 0) + _mean(fitted, variance)
    return parts


def intraclass_correlations(fitted: Fitted) -> dict[str, Floats]:
    """Each grouping's share of the variance that the fixed effects leave."""
    parts = variance_parts(fitted)
    return {name: part / sum(parts.values()) for name, part in parts.items() if name != RESIDUAL}


def r_squared(fitted: Fitted) -> dict[str, Floats]:
    """A regression's plain and adjusted values; otherwise the marginal and conditional ones."""
    design, rows = fitted.design, np.diff(fitted.design.bounds)
    sets = block_of_row(design.bounds)
    offset = 0.0 if design.offset is None else design.offset
    predicted = linear_predictor(design, fitted.fits) - offset
    if not fitted.spec.is_regression:
        fixed = _mean(fitted, (predicted - _mean(fitted, predicted)[sets]) ** 2) * rows / (rows - 1)
        parts = variance_parts(fitted)
        total = fixed + sum(parts.values())
        return {"marginal": fixed / total, "conditional": 1 - parts[RESIDUAL] / total}
    outcome, intercept = design.outcome - offset, fitted.spec.formula.fixed.intercept
    weights = np.ones(len(outcome)) if design.weights is None else design.weights
    centre = intercept * _mean(fitted, weights * outcome) / _mean(fitted, weights)
    left = _mean(fitted, weights * (outcome - predicted) ** 2)
    left /= _mean(fitted, weights * (outcome - centre[sets]) ** 2)
    return {
        "plain": 1 - left,
        "adjusted": 1 - left * (rows - intercept) / (rows - fitted.n_location),
    }


def _mean(fitted: Fitted, values: Floats) -> Floats:
    return block_sums(values, fitted.design.bounds) / np.diff(fitted.design.bounds)


def _values(fitted: Fitted, names: list[str]) -> Floats:
    """A correlation with a zero variance counts as 0."""
    values = fitted.fits.estimate[:, [fitted.names.index(name) for name in names]]
    return np.where(
        [name.startswith(("cor(", "rho(")) for name in names], np.nan_to_num(values), values
    )


def _predictor(fitted: Fitted, key: str) -> Floats:
    matrix: Matrix = getattr(fitted.design, key)
    coefficients = _values(fitted, [f"{key}.{name}" for name in matrix.names])
    return block_transform(coefficients[:, None], matrix.values, fitted.design.bounds)[0]


def _effect_variances(
    fitted: Fitted, terms: tuple[RandomTerm, ...], prefix: str, varying: str
) -> Iterator[tuple[RandomTerm, Floats]]:
    """Each term's z'G z in each row, where the model `varying` scales the intercept's variance."""
    for term in terms:
        values = _values(fitted, [p.name for p in term_parameters(term, [prefix])])
        covariance = STRUCTURES[term.structure].matrix(values, len(term.effects.names))
        effects = np.array(term.effects.values)
        if getattr(fitted.design, varying) and "Intercept" in term.effects.terms:
            effects[0] *= np.exp(_predictor(fitted, varying) / 2)
        yield term, (block_transform(covariance, effects, fitted.design.bounds) * effects).sum(0)


def _residual_variance(fitted: Fitted) -> Floats:
    design = fitted.design
    if design.scale is not None:
        random = _effect_variances(fitted, design.scale_random, "scale.", "scale_between")
        variance = np.exp(_predictor(fitted, "scale") + sum(part for _, part in random) / 2)
    else:
        values = _values(fitted, [p.name for p in residual_parameters(fitted.spec, design)])
        by_occasion = STRUCTURES[fitted.spec.residual_structure].heterogeneous
        columns = design.occasions.times if design.occasions and by_occasion else 0
        variance = values[block_of_row(design.bounds), columns]
    return variance if design.weights is None else variance / design.weights
