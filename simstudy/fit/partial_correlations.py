"""Correlations as partial ones, each given all effects before its two.

Partial correlations range freely from -1 to 1, and always give a valid matrix.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from simstudy.model.parameters import Parameter
from simstudy.numeric.arrays import Floats

# The places of a correlation and of those of its two effects with an earlier one, or None for
# one that the model holds at 0.
Step = tuple[int, int | None, int | None]


def conditioning(parameters: Sequence[Parameter], leading: Sequence[str] = ()) -> list[Step]:
    """The steps to the partial correlations. That of the `leading` effects stays as it is."""
    places = {}
    for place, own in enumerate(parameters):
        if len(own.effects) == 2:
            a, b = ((own.group, effect) for effect in own.effects)
            places[a, b] = places[b, a] = place
    effects = dict.fromkeys(a for a, _ in places)
    # The scale's effects come last, as they may correlate with those of several terms.
    ordered = sorted(effects, key=lambda own: (own[1] not in leading, own[1].startswith("scale.")))
    return [
        (places[a, b], places.get((given, a)), places.get((given, b)))
        for given, a, b in combinations(ordered, 3)
        if (a, b) in places and ((given, a) in places or (given, b) in places)
    ]


def to_partial(values: Floats, steps: list[Step]) -> None:
    """In place, for values (parameters, ...)."""
    for place, *given in steps:
        centre, slope = _range(values, given)
        values[place] = (values[place] - centre) / slope


def from_partial(values: Floats, steps: list[Step]) -> Floats | float:
    """The reverse. Returns its Jacobian."""
    jacobian: Floats | float = 1.0
    for place, *given in reversed(steps):
        centre, slope = _range(values, given)
        values[place] = centre + slope * values[place]
        jacobian *= slope
    return jacobian


def _range(values: Floats, given: list[int | None]) -> tuple[Floats, Floats]:
    a, b = (0 * values[0] if place is None else values[place] for place in given)
    return a * b, np.sqrt((1 - a**2) * (1 - b**2))
