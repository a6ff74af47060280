"""Correlations as partial ones, each given all effects before its two, which range freely."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from simstudy.model.parameters import Parameter
from simstudy.numeric.arrays import Floats

# The places of a correlation, and of those of its two effects with an earlier one. A correlation
# that the model holds at 0 has a negative place.
Step = tuple[int, int, int]


def conditioning(parameters: Sequence[Parameter], plain: Parameter | None = None) -> list[Step]:
    """The steps to the partial correlations. If `plain` is a correlation, it stays as it is."""
    leading = plain.effects if plain and len(plain.effects) == 2 else ()
    places = {}
    for place, own in enumerate(parameters):
        if len(own.effects) == 2:
            a, b = ((own.group, effect) for effect in own.effects)
            places[a, b] = places[b, a] = place
    effects = dict.fromkeys(a for a, _ in places)
    # The scale's effects come last, as they may correlate with those of several terms.
    ordered = sorted(effects, key=lambda own: (own[1] not in leading, own[1].startswith("scale.")))
    for pair in combinations(ordered, 2):
        places.setdefault(pair, -len(places))
    return [
        (places[a, b], places[given, a], places[given, b])
        for given, a, b in combinations(ordered, 3)
        if given[0] == a[0] == b[0]
    ]


def to_partial(values: Floats, steps: list[Step]) -> dict[int, Floats]:
    """In place, for values (parameters, ...). Returns them by place, with the held ones."""
    rows = defaultdict(lambda: np.zeros_like(values[0]), enumerate(values))
    for place, first, second in steps:
        a, b = rows[first], rows[second]
        rows[place][:] = (rows[place] - a * b) / np.sqrt((1 - a**2) * (1 - b**2))
    return rows


def from_partial(values: Floats, steps: list[Step]) -> Floats | float:
    """The reverse. Returns its Jacobian."""
    rows = to_partial(values, [step for step in steps if step[0] < 0])
    jacobian: Floats | float = 1.0
    for place, first, second in reversed(steps):
        a, b = rows[first], rows[second]
        slope = np.sqrt((1 - a**2) * (1 - b**2))
        rows[place][:] = a * b + slope * rows[place]
        jacobian *= slope if place >= 0 else 1
    return jacobian
