"""The true values of a generating model's parameters, and the roots of its covariance matrices."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from simstudy.errors import InputError, located
from simstudy.generate.plan import Block, Plan
from simstudy.model.evaluate import constant
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spelling import find_name, match_name, normalise
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Floats

_RANGES = {
    Kind.VARIANCE: (lambda value: value >= 0, "a variance cannot be negative"),
    Kind.CORRELATION: (lambda value: -1 <= value <= 1, "a correlation lies from -1 to 1"),
    Kind.POSITIVE: (lambda value: value > 0, "it must be above 0"),
}
MAX_DRAWN_OCCASIONS = 1_000


def parse_truth(
    stated: Mapping[str, object],
    parameters: tuple[Parameter, ...],
    factors: Mapping[str, object],
    spare: bool = False,
) -> dict[str, float]:
    """Every parameter's value, in their order. Correlations default to 0.

    With `spare`, names that the model lacks are passed over, as long as no truth is missing.
    """
    kinds = {parameter.name: parameter.kind for parameter in parameters}
    spellings = {normalise(name): name for name in kinds}
    values: dict[str, float] = {}
    for key, source in stated.items():
        name = spellings.get(normalise(key)) or (find_name if spare else match_name)(key, kinds)
        if name is None:
            continue
        with located(key):
            if name in values:
                raise InputError(f"'{name}' is given twice")
            values[name] = constant(source, factors)
            allowed, rule = _RANGES.get(kinds[name], (None, ""))
            if allowed and not allowed(values[name]):
                raise InputError(f"{rule}, but this is {values[name]:g}")
    lacking = [name for name in kinds if name not in values and kinds[name] != Kind.CORRELATION]
    if lacking:
        for key in stated:
            match_name(key, kinds)
        more = f" and {len(lacking) - 20} more" if len(lacking) > 20 else ""
        raise InputError(f"no true value for {', '.join(lacking[:20])}{more}: add one for each")
    for lower, upper in pairwise(name for name in kinds if kinds[name] == Kind.THRESHOLD):
        if values[lower] >= values[upper]:
            raise InputError(
                f"{upper} = {values[upper]:g} must be above {lower}, {values[lower]:g}"
            )
    return {name: values.get(name, 0.0) for name in kinds}


def block_root(block: Block, truth: Mapping[str, float]) -> Floats:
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
    return _checked(sd[:, None] * _cholesky(correlation), list(truth), truth)


def residual_root(structure: str, plan: Plan, truth: Mapping[str, float], size: int) -> Floats:
    """The root of the residual covariance. Its leading blocks do not depend on `size`."""
    if size > MAX_DRAWN_OCCASIONS:
        raise InputError(f"{size:,} occasions are over the limit of {MAX_DRAWN_OCCASIONS:,}")
    # Under a `scale` the structure has no variance of its own.
    values = tuple(truth.get(name, 1.0) for name in plan.residual)
    root = _residual_root(structure, values, size)
    _checked(root[: plan.n_occasions, : plan.n_occasions], plan.residual, truth)
    return root


@lru_cache(maxsize=8)
def _residual_root(structure: str, values: tuple[float, ...], size: int) -> Floats:
    sd, correlation = _split(structure, values, size)
    return sd[:, None] * _cholesky(correlation)


def _split(name: str, values: tuple[float, ...], size: int) -> tuple[Floats, Floats]:
    """Standard deviations and correlations; the latter must hold even where a variance is 0."""
    structure, stated = STRUCTURES[name], np.array(values)
    with np.errstate(all="ignore"):
        sd = np.sqrt(np.diag(structure.matrix(stated, size)))
        return sd, structure.correlations(stated, size)


def _cholesky(correlation: Floats) -> Floats:
    """Cholesky's factor, which may be singular; NaN from the row at which there is none."""
    rest, root = correlation.copy(), np.zeros_like(correlation)
    for j in range(len(rest)):
        if rest[j, j] > 1e-12:
            column = root[j:, j] = rest[j:, j] / np.sqrt(rest[j, j])
            rest[j:, j:] -= np.outer(column, column)
        else:
            root[j:, j] = np.where(np.abs(rest[j:, j]) < 1e-6, 0.0, np.nan)
    return root


def _checked(root: Floats, names: Sequence[str], truth: Mapping[str, float]) -> Floats:
    if not np.isfinite(root).all():
        names = [name for name in names if not name.startswith("var(")]
        stated = ", ".join(f"{name} = {truth[name]:g}" for name in names[:10])
        raise InputError(
            f"no covariance matrix has {stated}: it would not be positive semi-definite"
        )
    return root
