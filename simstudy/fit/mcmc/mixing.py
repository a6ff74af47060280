"""Rank-normalised R-hat and bulk and tail effective sizes (Vehtari and others 2021)."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.jit import lean_kernel, routine
from simstudy.numeric.linalg import long_dot

LARGEST_R_HAT, LEAST_EFFECTIVE = 1.01, 400


class Mixing(NamedTuple):
    """Each is (sets, parameters)."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats

    @property
    def mixed(self) -> Bools:
        enough = np.minimum(self.ess_bulk, self.ess_tail) >= LEAST_EFFECTIVE
        return np.all(enough & (self.r_hat < LARGEST_R_HAT), axis=1)


def mixing_of(draws: Floats) -> Mixing:
    """Of draws (sets, chains, draws, parameters). Each chain is split in two."""
    count, _, length, size = draws.shape
    by_parameter, half = draws.transpose(0, 3, 1, 2), length // 2
    halves = np.concatenate([by_parameter[..., :half], by_parameter[..., -half:]], axis=2)
    series = np.ascontiguousarray(halves.reshape(count * size, -1))
    found, orders = np.empty((3, len(series))), np.argsort(series)
    scratch = np.empty(halves.shape[2:]), np.empty_like(orders[0])
    _diagnose(series, orders, _scores(series.shape[1]), *scratch, found)
    return Mixing(*found.reshape(3, count, size))


@cache
def _scores(count: int) -> Floats:
    """The normal score of each rank from 1, by halves."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


@lean_kernel
def _diagnose(
    series: Floats, orders: Ints, scores: Floats, chains: Floats, folded: Ints, found: Floats
) -> None:
    """Overwrites `series`. `chains` and `folded` are scratch."""
    count, flat = series.shape[1], chains.reshape(-1)
    for index in range(len(series)):
        values, order = series[index], orders[index]
        found[2, index] = math.inf
        for share in (0.05, 0.95):
            quantile = values[order[int(share * (count - 1))]]
            for draw in range(count):
                flat[draw] = values[draw] <= quantile
            found[2, index] = min(found[2, index], _compare_chains(chains, True)[1])
        _score_ranks(values, order, scores, flat)
        r_hat, found[1, index] = _compare_chains(chains, True)
        _fold(values, order, folded)
        _score_ranks(values, folded, scores, flat)
        found[0, index] = max(r_hat, _compare_chains(chains, False)[0])


@routine
def _score_ranks(values: Floats, order: Ints, scores: Floats, out: Floats) -> None:
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for tied in range(first, last + 1):
                out[order[tied]] = scores[first + last]
            first = last + 1


@routine
def _fold(values: Floats, order: Ints, folded: Ints) -> None:
    """Turn values into distances from the median, and order those from both ends inward."""
    low, high = 0, len(order) - 1
    median = (values[order[high // 2]] + values[order[high // 2 + 1]]) / 2
    for draw in range(len(values)):
        values[draw] = abs(values[draw] - median)
    for rank in range(high, -1, -1):
        is_low = values[order[low]] > values[order[high]]
        folded[rank] = order[low if is_low else high]
        low, high = low + is_low, high - (not is_low)


@routine
def _compare_chains(chains: Floats, with_size: bool) -> tuple[float, float]:
    """R-hat, and the effective size by Geyer's initial monotone sequence. Centres the chains."""
    count, length = chains.shape
    summed = squares = 0.0
    for chain in range(count):
        own, mean = chains[chain], 0.0
        for draw in range(length):
            mean += own[draw]
        mean /= length
        summed, squares = summed + mean, squares + mean**2
        for draw in range(length):
            own[draw] -= mean
    plain = _autocovariance(chains, 0)
    if not plain > 0:
        return math.nan, 0.0
    within = plain * length / (length - 1)
    pooled = plain + (squares - summed**2 / count) / (count - 1)
    time, pair = -1.0, math.inf
    for lag in range(0, length - 3 if with_size else 0, 2):
        even = 1 - (within - _autocovariance(chains, lag)) / pooled if lag else 1.0
        both = even + 1 - (within - _autocovariance(chains, lag + 1)) / pooled
        if not both > 0:
            time += max(even, 0.0)
            break
        pair = min(pair, both)
        time += 2 * pair
    total = count * length
    return math.sqrt(pooled / within), total / max(time, 1 / math.log10(total))


@routine
def _autocovariance(chains: Floats, lag: int) -> float:
    count, length = chains.shape
    products = 0.0
    for chain in range(count):
        products += long_dot(chains[chain][: length - lag], chains[chain][lag:])
    return products / (count * length)
