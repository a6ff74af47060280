"""Numbers as text, with the digits that their Monte Carlo error supports."""

import math

import numpy as np
from numpy.typing import ArrayLike

from simstudy.numeric.arrays import Ints

MISSING = "\N{EN DASH}"
_WITH_ERROR = [f"{{:z.{places}f}} ({{:.{places}f}})".format for places in range(8)]


def plain(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:z.6g}"


def decimals_for(value: ArrayLike, error: ArrayLike, trials: ArrayLike = 0) -> Ints:
    """To the error's first digit, or its second if the first is 1; with no error, three digits.

    Rates from the same number of `trials` all get the digits that a rate of 0.05 would.
    """
    with np.errstate(all="ignore"):
        error = np.where(trials, np.sqrt(np.divide(0.05 * 0.95, trials)), error)
        unit = np.where((error > 0) & (error < np.inf), error / 2, np.abs(value) / 100)
        return -np.floor(np.log10(np.where((unit > 0) & (unit < np.inf), unit, 1))).astype(np.int64)


def to_decimals(value: float, error: float, decimals: int) -> str:
    """The value, and its error in parentheses if it has one."""
    if 0 <= decimals <= 7 and abs(value) + error < 1e7:
        # Nearly every number of a large table ends here.
        return _WITH_ERROR[decimals](value, error)
    if not math.isfinite(value):
        return plain(value)
    text = _fixed(value, decimals)
    return f"{text} ({_fixed(error, decimals)})" if math.isfinite(error) else text


def with_error(value: float, error: float, trials: int = 0) -> str:
    return to_decimals(value, error, int(decimals_for(value, error, trials)))


def _fixed(value: float, decimals: int) -> str:
    if 0 <= decimals <= 7 and abs(value) < 1e7:
        return f"{value:z.{decimals}f}"
    value = round(value, decimals)
    if value == 0 or 1 <= abs(value) < 1e7:
        return f"{value:z.12g}"
    return f"{value:.{min(decimals + math.floor(math.log10(abs(value))), 15)}e}"
