"""The null distribution of a likelihood ratio where variances are tested on their boundary."""

import math
from collections import Counter
from functools import cache, reduce
from itertools import combinations, combinations_with_replacement

import numpy as np
import scipy

from simstudy.infer.fitted import Fitted
from simstudy.infer.tests.tails import chi_square_p
from simstudy.model.design import Design, Grouping
from simstudy.model.families import FAMILIES
from simstudy.model.grouping import batch_codes
from simstudy.model.naming import category_prefixes
from simstudy.model.parameters import Kind
from simstudy.model.sorting import number_units
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import normalise
from simstudy.model.structures import RESIDUAL
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_sums, bounds_of
from simstudy.numeric.linalg import inverses, semidefinite_factors

# Below this a statistic is 0 but for the optimiser's rounding.
ZERO = 1e-7
DRAWS, ANGLES = 400_000, 32


def mixture_p(statistic: Floats, free: int, weights: Floats) -> Floats:
    """The upper tail, where `free` further parameters are tested inside their range.

    `weights` has shape (df + 1,) or (df + 1, sets).
    """
    tail = sum(
        weight * chi_square_p(statistic, df) for df, weight in enumerate(weights, free) if df
    )
    return np.where(statistic < ZERO, 1.0, tail)


def boundary_weights(small: Fitted, large: Fitted) -> Floats:
    """The weights of chi-squares on 0, 1, ... df, for the variances that the larger model adds."""
    is_plain = small.spec.is_regression and not small.spec.weights
    if is_plain and (exact := _weights_from_design(large.design)) is not None:
        return exact
    sizes = boundary_blocks([small.spec, large.spec], [small.design, large.design])
    weights = reduce(np.convolve, map(block_weights, sizes), np.ones(1))
    weights = weights[: len(large.names) - len(small.names) + 1]
    return weights / weights.sum()


def boundary_blocks(specs: list[ModelSpec], designs: list[Design]) -> list[int]:
    """The sizes of the correlated blocks of effects whose variances the smaller holds at 0."""
    small, large = designs
    known = {normalise(parameter.name) for parameter in small.parameters}
    new = _effect_counts(specs[1], large) - _effect_counts(specs[0], small)
    # Each added effect, with those that it correlates with.
    linked = {}
    for parameter in reversed(large.parameters):
        group = normalise(parameter.group)
        is_new = parameter.kind == Kind.VARIANCE and normalise(parameter.name) not in known
        if is_new and group != RESIDUAL and new[group] > 0:
            new[group] -= 1
            effect = parameter.group, parameter.effects[0]
            linked[effect] = {effect}
    for parameter in large.parameters:
        pair = {(parameter.group, effect) for effect in parameter.effects}
        for key in pair if pair <= linked.keys() else ():
            linked[key] |= pair
    # Where only some of the correlations are free, they count as tested inside their range.
    whole = (
        block if all(linked[member] == block for member in block) else {key}
        for key, block in linked.items()
    )
    shapes = FAMILIES[specs[1].family].parameters if specs[0].family != specs[1].family else ()
    return [len(block) for block in dict.fromkeys(map(frozenset, whole))] + [1] * len(shapes)


def _effect_counts(spec: ModelSpec, design: Design) -> Counter[str]:
    counts: Counter[str] = Counter()
    for term in (*design.random, *design.scale_random):
        size = len(term.effects.names) * len(category_prefixes(spec, design))
        counts[normalise(term.group.name)] += size
    return counts


def _weights_from_design(design: Design) -> Floats | None:
    """The weights (df + 1, sets) against a regression, from each data set's information.

    They have a closed form for two or three variances, and for a pair with their covariance.
    """
    entries = [
        (term.group, *pair)
        for term in design.random
        for pair in combinations_with_replacement(term.effects.values, 2)
    ]
    plain = all(term.structure == "un" for term in design.random) and not design.scale_random
    if not plain or len(entries) not in (2, 3):
        return None
    information = _information(entries, design.bounds)
    if len(design.random) == 1:
        none, every = _cone_shares(information)
    else:
        none, every = _orthant_share(information), _orthant_share(inverses(information))
    if len(entries) == 2:
        return np.array([0.5 - every, np.full(len(every), 0.5), every])
    return np.array([none, 0.5 - every, 0.5 - none, every])


def _information(entries: list[tuple[Grouping, Floats, Floats]], bounds: Ints) -> Floats:
    """Up to a factor, at 0 and given the residual variance, for the weight of each a b' + b a'."""
    information = np.empty((len(bounds) - 1, len(entries), len(entries)))
    for i, j in combinations_with_replacement(range(len(entries)), 2):
        (one, a, b), (other, c, d) = entries[i], entries[j]
        cells = Grouping("", *number_units([one.codes, other.codes], bounds))
        codes = batch_codes(cells, bounds)
        ac, bd, ad, bc = (np.bincount(codes, x).astype(float) for x in (a * c, b * d, a * d, b * c))
        apart = 2 * block_sums(a * b, bounds) * block_sums(c * d, bounds) / np.diff(bounds)
        shared = block_sums(ac * bd + ad * bc, bounds_of(cells.counts))
        information[:, i, j] = information[:, j, i] = shared - apart
    return information


def _orthant_share(covariance: Floats) -> Floats:
    """How often two or three centred normals are all positive."""
    size, sd = covariance.shape[1], np.sqrt(np.linalg.diagonal(covariance))
    pairs = combinations(range(size), 2)
    angles = sum(np.arcsin(covariance[:, i, j] / (sd[:, i] * sd[:, j])) for i, j in pairs)
    return np.nan_to_num((1 + 2 * angles / np.pi) / 2**size, nan=0.5**size)


def _cone_shares(information: Floats) -> tuple[Floats, Floats]:
    """How often a free estimate (a, b, c) lies in the polar of the cone 4ac > b^2, and in it."""
    root = semidefinite_factors(np.nan_to_num(information))
    # In standard normal coordinates the polar is elliptic, with these squared half-axes.
    roots = np.linalg.eigvalsh(root.mT @ np.array([[0, 0, 0.5], [0, -1, 0], [0.5, 0, 0]]) @ root)
    axes = -roots[:, 2:] / roots[:, :2]
    turn = np.cos(np.linspace(0, np.pi / 2, 2 * ANGLES + 1)[1::2]) ** 2
    slopes = (ends[:, :1] * turn + ends[:, 1:] * (1 - turn) for ends in (1 / axes, axes))
    none, every = (0.5 - np.sqrt(slope / (1 + slope)).mean(axis=1) / 2 for slope in slopes)
    usual = block_weights(2)[0]
    return np.nan_to_num(none, nan=usual), np.nan_to_num(every, nan=usual)


@cache
def block_weights(size: int) -> Floats:
    """For a whole covariance matrix: the intrinsic volumes of the semidefinite cone."""
    root = math.sqrt(2)
    if size == 1:
        return np.array([0.5, 0.5])
    if size == 2:
        return np.array([2 - root, root, root, 2 - root]) / 4
    if size == 3:
        half = [1 / 4 - root / (2 * math.pi), (root - 1) / 4, root / (2 * math.pi)]
        return np.array([*half, 1 - 1 / root, *half[::-1]])
    return simulated_weights(size)


def simulated_weights(size: int) -> Floats:
    """Match a mixture to the squared length of a symmetric normal matrix's semidefinite part."""
    dimension = size * (size + 1) // 2
    noise = np.random.default_rng(0).standard_normal((DRAWS // size, size, size))
    roots = np.linalg.eigvalsh(noise + noise.mT)
    # On j df, that part's share of the whole is Beta(j / 2, (dimension - j) / 2).
    share = (np.maximum(roots, 0) ** 2).sum(axis=1) / (roots**2).sum(axis=1)
    share = np.sort(np.concatenate([share, 1 - share]))
    grid, df = np.linspace(1e-9, 1 - 1e-9, 400), np.arange(dimension + 1)
    curves = scipy.special.betainc(df / 2, (dimension - df) / 2, grid[:, None])
    seen = np.searchsorted(share, grid) / len(share)
    # The weights on even df sum to a half, as do those on odd df.
    parities = len(grid) * np.array([df % 2, 1 - df % 2])
    wanted = np.append(seen, [len(grid) / 2] * 2)
    return scipy.optimize.nnls(np.vstack([curves, parities]), wanted, maxiter=10_000)[0]
