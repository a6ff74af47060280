"""A few bytes of each term's replications, from which the report draws histograms and zip plots."""

import numpy as np
from numpy.typing import NDArray

from simstudy.infer.outcome import BOUNDARY
from simstudy.numeric.arrays import Floats
from simstudy.summarize.block import Block

# The plots show so many usable fits, the first ones, and only up to so many rows of a summary.
REPLICATIONS, MOST_ROWS = 2000, 25_000
BINS = 24
# Interval ends are single bytes, in steps that put a typical far end at this many.
TYPICAL_STEPS = 40


def plot_sample(block: Block, truth: Floats, rows: int) -> dict[str, NDArray]:
    """For a summary of so many rows. A step of NaN says that there is nothing to draw."""
    usable = block.status <= BOUNDARY
    first = np.argsort(~usable, kind="stable")[:, :REPLICATIONS]
    first += usable.shape[1] * np.arange(len(first))[:, None]
    ends = np.array([block.fits[:, field].take(first) for field in (0, 2, 3)])
    # Few replications get wider bins, and many rows fewer intervals, for a page that opens quickly.
    merged = 3 - np.digitize(usable.sum(axis=1, keepdims=True), [150, 600])
    intervals = 100 if rows <= 3000 else 50 if rows <= 8000 else 25
    return _histogram(ends[0], merged) | _zip(ends - truth[:, None], intervals)


def _places(values: Floats, shares: Floats) -> tuple[NDArray, NDArray]:
    """Where these quantiles of each row lie, once the row is sorted with its NaN last."""
    count = (values == values).sum(axis=1, keepdims=True)
    return np.arange(len(values))[:, None], (count * shares).astype(np.int64)


def _histogram(estimate: Floats, merged: NDArray) -> dict[str, NDArray]:
    """Of the central 99%, with the tallest bin at 255 and so many bins merged into one."""
    estimate = np.where(np.isinf(estimate), np.nan, estimate)
    low, high = np.sort(estimate)[_places(estimate, np.array([0.005, 0.995]))].T
    step = np.where(high > low, (high - low) / BINS * (1 + 1e-9), np.nan)
    place, starts = (estimate - low[:, None]) / step[:, None], BINS * np.arange(len(low))[:, None]
    slots = (starts + place.astype(np.int64) // merged)[(place >= 0) & (place < BINS)]
    counts = np.bincount(slots, minlength=len(low) * BINS)[starts + np.arange(BINS) // merged]
    heights = np.ceil(255 * counts / counts.max(axis=1, keepdims=True, initial=1))
    return {"bin_start": low, "bin_step": step, "bin_heights": heights.astype(np.uint8)}


def _zip(errors: Floats, intervals: int) -> dict[str, NDArray]:
    """The estimates and the ends of their intervals come with the truth taken off."""
    error, lower, upper = errors
    # Ranks by significance, as Morris, White and Crowther do, but read off the interval itself,
    # so that all the misses come last even where intervals are not symmetric.
    distance = np.fmax(abs(error) / np.where(error > 0, error - lower, upper - error), 0)
    distance[np.isnan(upper - lower)] = np.nan
    terms, ranks = _places(distance, (np.arange(intervals) + 0.5) / intervals)
    picked = terms, np.argsort(distance)[terms, ranks]
    lower, upper = lower[picked], upper[picked]
    typical = np.sort(np.maximum(-lower, np.where(upper == np.inf, 0, upper)))[:, intervals // 2]
    step = np.where(typical > 0, typical / TYPICAL_STEPS, np.nan)
    # Rounding inwards keeps each end on its side of the truth.
    ends = np.array([np.ceil(lower / step[:, None]), np.floor(upper / step[:, None])])
    lower, upper = np.fmin(np.fmax(ends, -127), 127).astype(np.int8)
    return {"zip_step": step, "zip_lower": lower, "zip_upper": upper}
