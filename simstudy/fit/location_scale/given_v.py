"""The linear mixed model that a subject follows once v is given, in terms of M alone.

A row's error is u'psi, where psi = (-location effects, 1), so the log density is -psi'M psi / 2
and its slope in the location effects is t = M psi. Integrating z out leaves (psi, t) jointly
normal, but for a minus sign in the covariance of t. The density's first and second derivatives by
any statistics, over the density itself, are then second and fourth moments of these.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.fit.location_scale.arrays import Shape
from simstudy.numeric.symbols import Number, Numbers, mirrored


class Given(NamedTuple):
    """Eight subjects at one node, where their M is `sums` times the square of `root`."""

    factor: Numbers
    sums: Numbers
    root: Number
    v: Numbers


class Conditional(NamedTuple):
    # Of (psi, t).
    mean: Numbers
    covariance: Numbers
    # The density is exp(-squares / 2) times the root of `shrinkage`.
    squares: Number
    shrinkage: Number


def condition(shape: Shape, node: Given) -> Conditional:
    """Start from z = 0, and integrate out one z at a time."""
    location, width, (factor, sums, root, v) = shape.location, shape.width, node
    loadings, sums = factor[shape.scale :], root * root * sums
    psi = np.append(-loadings[:, : shape.scale] @ v, 1)
    pull = sums @ psi
    mean, squares, shrinkage = np.append(psi, pull[:location]), psi @ pull, 1
    covariance = np.zeros((len(mean), len(mean)), object)
    covariance[width:, :location] = -np.eye(location)
    covariance[width:, width:] = -sums[:location, :location]
    for loading in loadings[:, shape.scale :].T:
        direction = mirrored(covariance)[:, width:] @ loading
        variance, slope = 1 / (1 - direction[width:] @ loading), mean[width:] @ loading
        mean = mean + variance * direction * slope
        covariance = covariance + np.outer(variance * direction, direction)
        squares, shrinkage = squares - variance * slope * slope, shrinkage * variance
    return Conditional(mean, mirrored(covariance), squares, shrinkage)


def moments(shape: Shape, node: Given, rows: Numbers, share: Number) -> Numbers:
    """A node's share of the fourth moments, and then of the second; see `information`."""
    given = condition(shape, node)
    # M is the one at v = 0, so psi takes the root. v joins as a constant.
    scaling = np.array([node.root] * shape.width + [1] * shape.location, object)
    covariance = np.zeros((len(scaling) + shape.scale,) * 2, object)
    covariance[: len(scaling), : len(scaling)] = scaling[:, None] * given.covariance * scaling
    moment = _moments(np.append(scaling * given.mean, node.v), mirrored(covariance), share)
    pairs, weights = _products(shape)
    second = np.array([moment(*pair) for pair in pairs])
    fourth = np.array([[moment(*pair, *other) for other in pairs] for pair in pairs])
    if shape.scale and not shape.by_row:
        # The one entry of K divides M by exp(K v), and adds K v to each log variance.
        count, half, v_back = shape.sums, 0.5 * rows[0], -node.v[0]
        through = weights[:count] * node.sums[np.tril_indices(shape.width)]
        is_sum = np.arange(len(pairs)) < count
        row = v_back * (through @ fourth[:count] + (half + is_sum) * second)
        own = v_back * (through @ second[:count] + half * share)
        corner = v_back * (through @ row[:count] + half * own)
        second, fourth = np.insert(second, count, own), np.insert(fourth, count, row, axis=0)
        fourth = np.insert(fourth, count, np.insert(row, count, corner), axis=1)
    return np.vstack([np.tril(fourth), second])


def information(shape: Shape, found: Numbers, weight: Number) -> tuple[Numbers, Numbers]:
    """The statistics' score and weighted Hessian, from the `moments` summed over nodes."""
    weights, fourth, second = _products(shape)[1], found[:-1], found[-1]
    weights = np.insert(weights, shape.sums, np.ones(shape.statistics - len(weights)))
    spread = fourth - np.outer(second, second)
    return weights * second, mirrored(weight * np.outer(weights, weights) * spread)


def _products(shape: Shape) -> tuple[list[tuple[int, int]], Numbers]:
    """The score of each entry of M, A and L L' is a weight times a pair of (psi, t, v)."""
    t, v = shape.width, shape.width + shape.location
    pairs = [(a, b) for a in range(shape.width) for b in range(a + 1)]
    for a in range(t, v):
        pairs += [(a, b) for b in (*range(v, v + shape.scale), *range(t, a + 1))]
    return pairs, np.array([(-1 if a < t else 1) / (1 + (a == b)) for a, b in pairs])


def _moments(centre: Numbers, covariance: Numbers, share: Number) -> Callable[..., Number]:
    """`share` times the mean of a product of entries of a normal vector, by Stein's lemma."""

    def moment(*entries: int) -> Number:
        # Constants are taken out first, so that more products share the rest.
        return in_order(*sorted(entries, key=lambda own: (covariance[own, own] != 0, -own)))

    @cache
    def in_order(*entries: int) -> Number:
        if not entries:
            return share
        first, *rest = entries
        found = centre[first] * moment(*rest)
        for other in sorted(set(rest)):
            place = rest.index(other)
            remaining = moment(*rest[:place], *rest[place + 1 :])
            found += rest.count(other) * covariance[first, other] * remaining
        return found

    return moment


def effects(shape: Shape, node: Given) -> Numbers:
    """The means of the effects' products, and then of each effect, the scale's first."""
    given, scale, location = condition(shape, node), shape.scale, shape.location
    mean = np.append(node.factor[:scale, :scale] @ node.v, -given.mean[:location])
    products = np.outer(mean, mean)
    products[scale:, scale:] += given.covariance[:location, :location]
    return np.vstack([products, mean])
