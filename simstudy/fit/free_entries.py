"""Which entries of the random effects' factor are free: only the effects of one term covary."""

from collections.abc import Iterable
from itertools import accumulate


def terms_code(orders: Iterable[int]) -> int:
    """The terms' numbers of effects as one integer, to compile in: a bit marks each term's end."""
    return sum(1 << end for end in accumulate(orders))


def free_entries(terms: int) -> list[tuple[int, int]]:
    """The row and column of each, in the lower triangle, for a `terms_code`."""
    ends_after = [(terms >> effect + 1).bit_count() for effect in range(terms.bit_length() - 1)]
    pairs = ((row, column) for row in range(len(ends_after)) for column in range(row + 1))
    return [(row, column) for row, column in pairs if ends_after[row] == ends_after[column]]
