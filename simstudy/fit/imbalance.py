"""Where a few large units and many small ones may each give the likelihood a maximum."""

import numpy as np

from simstudy.model.design import Design
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.jit import lean_kernel
from simstudy.numeric.optimizer import Optimum

# A spread so many standard errors from 0 has no rival.
DECIDED = 6.0
# Near a variance of 0, a unit's information is the square of its size. Units are uneven if they
# then count for under such a share of their number, and for under so many.
UNEVEN = (0.4, 8), (0.75, 4)


def may_have_rivals(
    design: Design, sizes: Floats | None, sets: Ints, first: Optimum, spreads: Bools
) -> Bools:
    """For the fits of these sets. `sizes` are the rows', and `spreads` marks parameters."""
    distances = first.point**2 * np.abs(first.hessian.diagonal(0, 1, 2))
    open_ = (distances[:, spreads] < DECIDED**2).any(axis=1)
    found, sets = np.zeros_like(open_), sets[open_]
    for group in design.random_groupings.values():
        effective, room = np.empty(len(sets)), np.empty(group.counts.max(initial=0))
        _count_each(group.codes, sizes, design.bounds, sets, room, effective)
        for share, count in UNEVEN:
            found[open_] |= effective < np.minimum(share * group.counts[sets], count)
    return found


@lean_kernel
def _count_each(
    codes: Ints, sizes: Floats | None, bounds: Ints, sets: Ints, units: Floats, out: Floats
) -> None:
    for place, index in enumerate(sets):
        units[:] = second = fourth = 0.0
        for row in range(np.uint64(bounds[index]), np.uint64(bounds[index + 1])):
            units[np.uint64(codes[row])] += 1.0 if sizes is None else sizes[row]
        for size in units:
            second, fourth = second + size**2, fourth + size**4
        out[place] = second**2 / fourth
