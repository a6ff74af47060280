"""Credible intervals and information criteria from posterior draws.

Both criteria use the marginal likelihood, with the random effects integrated out, so they ask how
well a model predicts new top-level units.
"""

import numpy as np

from simstudy.fit.result import Ending, Fits
from simstudy.numeric.arrays import Floats

# WAIC evaluates each unit at this many of the draws at most, evenly spaced.
WAIC_DRAWS = 1000


def credible(draws: Floats, alpha: float) -> tuple[Floats, Floats, Floats]:
    """Equal-tailed limits, and twice the posterior probability of the less likely sign.

    `draws` is (sets, chains, draws, quantities), and each result is (sets, quantities).
    """
    pooled = np.sort(draws.reshape(len(draws), -1, draws.shape[3]).mT.copy())
    count = pooled.shape[2]
    place, share = np.divmod(np.array([alpha / 2, 1 - alpha / 2]) * (count - 1), 1)
    below = place.astype(np.int64)
    ends = pooled[..., below] * (1 - share) + pooled[..., np.minimum(below + 1, count - 1)] * share
    negative = np.count_nonzero(pooled < 0, axis=2)
    p = 2 * np.minimum(negative, count - negative) / count
    return ends[..., 0], ends[..., 1], np.where(np.isnan(ends[..., 0]), np.nan, p)


def posterior_criterion(fits: Fits, name: str) -> Floats:
    """On the deviance scale: smaller is better."""
    assert fits.draws is not None and fits.draw_loglik is not None and fits.likelihood is not None
    count, size = fits.estimate.shape
    if name == "dic":
        return 2 * fits.loglik - 4 * fits.draw_loglik.reshape(count, -1).mean(axis=1)
    pooled = fits.draws.reshape(count, -1, size)
    pooled = pooled[:, :: -(-pooled.shape[1] // WAIC_DRAWS)]
    found, sets = np.full(count, np.nan), np.flatnonzero(fits.ending <= Ending.NOT_MIXED)
    if len(sets):
        rows = np.repeat(sets, pooled.shape[1])
        shares = fits.likelihood().by_unit(rows, pooled[sets].reshape(-1, size))
        shares = np.ascontiguousarray(shares.reshape(len(sets), pooled.shape[1], -1).mT)
        top = shares.max(axis=2)
        predictive = top + np.log(np.exp(shares - top[..., None]).mean(axis=2))
        # A running sum, which the zeros that pad it cannot alter.
        found[sets] = -2 * np.cumsum(predictive - shares.var(axis=2, ddof=1), axis=1)[:, -1]
        # Crossed effects tie all the rows into one unit, and leave nothing to hold out.
        found[sets[np.count_nonzero(top, axis=1) < 2]] = np.nan
    return found
