"""Standard errors of parameters that are on the edge of their range."""

from functools import cache

import numpy as np

from simstudy.fit.result import Fits
from simstudy.model.parameters import Kind, Parameter
from simstudy.numeric.arrays import Bools, Floats, Ints

NORMAL_975 = 1.959963984540054
EDGE_PASSES = 12


def add_edge_errors(fits: Fits, typical: Floats) -> None:
    """Give a standard error to each variance at 0 and each correlation at 1 or -1, in place.

    The delta method gives 0 there. Instead, move the parameter into its range until the
    log-likelihood has fallen by 1.92, and divide that distance by 1.96. A correlation moves with
    all those of one of its effects, which keeps their matrix valid, and the effect that can go
    further counts. `typical` is like `fits.estimate`, and holds a variance's order of size.
    """
    kinds = np.array([parameter.kind for parameter in fits.parameters])
    correlation = kinds == Kind.CORRELATION
    on_edge = np.where(correlation, np.abs(fits.estimate) == 1, fits.estimate == 0)
    on_edge &= correlation | (kinds == Kind.VARIANCE)
    if not on_edge.any() or fits.likelihood is None:
        return
    owners, moved = _moves(fits.parameters)
    sets, moves = np.nonzero(on_edge[:, owners])
    columns = owners[moves]
    start = np.where(correlation, np.nan_to_num(fits.estimate), fits.estimate)[sets]
    directions: Floats = moved[moves].astype(np.float64) * np.where(correlation, -start, 1.0)
    farthest = np.where(correlation[columns], 2, np.inf)
    first = np.where(correlation[columns], 2, typical[sets, columns])
    found = _distances(fits, sets, start, directions, first, farthest)
    distances = np.zeros(on_edge.shape)
    np.maximum.at(distances, (sets, columns), found)
    fits.covariance[sets, columns, :] = fits.covariance[sets, :, columns] = 0
    fits.covariance[sets, columns, columns] = (distances[sets, columns] / NORMAL_975) ** 2


@cache
def _moves(parameters: tuple[Parameter, ...]) -> tuple[Ints, Bools]:
    """Each way to move a parameter: its column, and all the columns that move."""
    moves = []
    for column, own in enumerate(parameters):
        kin = [p.effects if (p.kind, p.group) == (own.kind, own.group) else () for p in parameters]
        shared = own.effects if own.kind == Kind.CORRELATION else ()
        masks = {tuple(effect in effects for effects in kin) for effect in shared}
        alone = tuple(other is own for other in parameters)
        moves += [(column, mask) for mask in sorted(masks) or [alone]]
    owners, moved = zip(*moves, strict=True)
    return np.array(owners), np.array(moved)


def _distances(
    fits: Fits, sets: Ints, start: Floats, directions: Floats, first: Floats, farthest: Floats
) -> Floats:
    """By the secant method on log(fall) against log(distance), which is close to a line."""
    likelihood, distance, limit = fits.quickest_likelihood(), np.log(first), np.log(farthest)
    previous, open_ = np.full((2, len(sets)), np.nan), np.arange(len(sets))
    for _ in range(EDGE_PASSES):
        values = start[open_] + directions[open_] * np.exp(distance[open_, None])
        fall = fits.loglik[sets[open_]] - likelihood(sets[open_], values)
        excess = np.log(np.clip(fall / (NORMAL_975**2 / 2), 1e-3, 1e3))
        with np.errstate(invalid="ignore", divide="ignore"):
            slope = (excess - previous[1, open_]) / (distance[open_] - previous[0, open_])
        previous[:, open_] = distance[open_], excess
        move = -excess / np.clip(np.nan_to_num(slope, nan=1.5), 0.5, 3)
        distance[open_] = np.minimum(distance[open_] + move, limit[open_])
        open_ = open_[np.abs(distance[open_] - previous[0, open_]) > 0.15]
        if not len(open_):
            break
    return np.exp(distance)
