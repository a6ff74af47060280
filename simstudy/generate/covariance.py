"""The roots of a generating model's covariance matrices, from its truths."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from simstudy.errors import InputError
from simstudy.generate.plan import Block, Plan
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Floats

MAX_DRAWN_OCCASIONS = 1_000


def block_factor(block: Block, truth: Mapping[str, float]) -> Floats:
    """The lower triangular root of a block's covariance."""
    names = [name for term in block.terms for name in term.parameters]
    names += [name for name, *_ in block.links]
    return _block_root(block, tuple((name, truth[name]) for name in names))


@lru_cache(maxsize=1024)
def _block_root(block: Block, stated: tuple[tuple[str, float], ...]) -> Floats:
    truth, size = dict(stated), len(block.effects)
    correlation, sd = np.eye(size), np.zeros(size)
    for term in block.terms:
        values, places = tuple(truth[name] for name in term.parameters), np.array(term.places)
        sd[places], within = _split(term.structure, values, len(places))
        correlation[np.ix_(places, places)] = within
    for name, first, second in block.links:
        correlation[first, second] = correlation[second, first] = truth[name]
    return _checked(sd[:, None] * _root(correlation), list(truth), truth)


def residual_factor(structure: str, plan: Plan, truth: Mapping[str, float], size: int) -> Floats:
    """The root of the residual covariance. Its leading blocks do not depend on `size`."""
    if size > MAX_DRAWN_OCCASIONS:
        raise InputError(f"{size:,} occasions are over the limit of {MAX_DRAWN_OCCASIONS:,}")
    # Under a `scale` the structure has no variance of its own.
    values = tuple(truth.get(name, 1.0) for name in plan.residual)
    factor = _residual_root(structure, values, size)
    _checked(factor[: plan.n_occasions, : plan.n_occasions], plan.residual, truth)
    return factor


@lru_cache(maxsize=8)
def _residual_root(structure: str, values: tuple[float, ...], size: int) -> Floats:
    sd, correlation = _split(structure, values, size)
    return sd[:, None] * _root(correlation)


def _split(name: str, values: tuple[float, ...], size: int) -> tuple[Floats, Floats]:
    """Standard deviations and correlations; the latter must hold even where a variance is 0."""
    structure, stated = STRUCTURES[name], np.array(values)
    with np.errstate(all="ignore"):
        return np.sqrt(np.diag(structure.matrix(stated, size))), structure.correlations(
            stated, size
        )


def _root(correlation: Floats) -> Floats:
    """Cholesky's factor, which may be singular; NaN from the row at which there is none."""
    rest, factor = correlation.copy(), np.zeros_like(correlation)
    for j in range(len(rest)):
        if rest[j, j] > 1e-12:
            column = factor[j:, j] = rest[j:, j] / np.sqrt(rest[j, j])
            rest[j:, j:] -= np.outer(column, column)
        else:
            factor[j:, j] = np.where(np.abs(rest[j:, j]) < 1e-6, 0.0, np.nan)
    return factor


def _checked(factor: Floats, names: Sequence[str], truth: Mapping[str, float]) -> Floats:
    if not np.isfinite(factor).all():
        names = [name for name in names if not name.startswith("var(")]
        stated = ", ".join(f"{name} = {truth[name]:g}" for name in names[:10])
        raise InputError(
            f"no covariance matrix has {stated}: it would not be positive semi-definite"
        )
    return factor
