"""The true values of a generating model's parameters."""

from collections.abc import Mapping
from itertools import pairwise

from simstudy.errors import InputError, located
from simstudy.model.constants import constant
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spelling import find_name, match_name, normalise

_RANGES = {
    Kind.VARIANCE: (lambda value: value >= 0, "a variance cannot be negative"),
    Kind.CORRELATION: (lambda value: -1 <= value <= 1, "a correlation lies from -1 to 1"),
    Kind.POSITIVE: (lambda value: value > 0, "it must be above 0"),
}


def parse_truth(
    stated: Mapping[str, object],
    parameters: tuple[Parameter, ...],
    factors: Mapping[str, object],
    spare: bool = False,
) -> dict[str, float]:
    """Every parameter's value, in their order. Correlations default to 0.

    With `spare`, names that the model lacks are passed over, as long as no truth is missing.
    """
    kinds = {parameter.name: parameter.kind for parameter in parameters}
    spellings = {normalise(name): name for name in kinds}
    values: dict[str, float] = {}
    for key, source in stated.items():
        name = spellings.get(normalise(key)) or (find_name if spare else match_name)(key, kinds)
        if name is None:
            continue
        with located(key):
            if name in values:
                raise InputError(f"'{name}' is given twice")
            values[name] = constant(source, factors)
            allowed, rule = _RANGES.get(kinds[name], (None, ""))
            if allowed and not allowed(values[name]):
                raise InputError(f"{rule}, but this is {values[name]:g}")
    lacking = [name for name in kinds if name not in values and kinds[name] != Kind.CORRELATION]
    if lacking:
        for key in stated:
            match_name(key, kinds)
        more = f" and {len(lacking) - 20} more" if len(lacking) > 20 else ""
        raise InputError(f"no true value for {', '.join(lacking[:20])}{more}: add one for each")
    for lower, upper in pairwise(name for name in kinds if kinds[name] == Kind.THRESHOLD):
        if values[lower] >= values[upper]:
            raise InputError(
                f"{upper} = {values[upper]:g} must be above {lower}, {values[lower]:g}"
            )
    return {name: values.get(name, 0.0) for name in kinds}
