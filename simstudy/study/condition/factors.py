"""A condition's factors and their levels."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from typing import Any

from simstudy.errors import InputError, located
from simstudy.study.condition.scalars import Level, as_text, unquoted

MAX_CELLS = 100_000
# The results have a column for each factor, beside these.
_COLUMNS = frozenset({
    "replication", "model", "term", "estimate", "se", "df", "lower", "upper", "p", "status",
    "loglik", "reason", "truth", "replications", "usable", "mean", "bias", "relative_bias",
    "empirical_se", "model_se", "rmse", "coverage", "width", "power",
})  # fmt: skip
# Such as `0,5` or `10 20`.
_SEVERAL_NUMBERS = re.compile(r"[-+\d.eE]*\d\s*([,; ]\s*[-+\d.eE]+)+")


def is_result_column(name: str) -> bool:
    return name.lower() in _COLUMNS or name.endswith("_mcse")


def parse_factors(keys: Mapping[str, Any]) -> dict[str, tuple[Level, ...]]:
    factors = {}
    for name, value in keys.items():
        with located(name):
            if not name.isidentifier():
                raise InputError("a factor's name takes letters, digits and _, and no digit first")
            if is_result_column(name):
                raise InputError(f"the results have a column '{name}'. Call it '{name}_level', say")
            factors[name] = _parse_levels(value)
    cells = math.prod(map(len, factors.values()))
    if cells > MAX_CELLS:
        raise InputError(f"these levels make {cells:,} cells; the limit is {MAX_CELLS:,}")
    return factors


def _parse_levels(value: Any) -> tuple[Level, ...]:
    """Levels of one type: numbers in order of size, or text in the order given."""
    levels: list[Any] = []
    for item in value if isinstance(value, list) else [value]:
        levels.extend(_expanded(item))
        if len(levels) > MAX_CELLS:
            raise InputError(f"more levels than the limit of {MAX_CELLS:,} cells")
    if not levels:
        raise InputError("a factor needs at least one level")
    kinds = {type(unquoted(level)) for level in levels}
    if kinds <= {int, float}:
        kind = float if float in kinds else int
        levels = sorted(kind(unquoted(level)) + 0 for level in levels)
    elif len(kinds) > 1:
        levels = [as_text(level) for level in levels]
    [(commonest, count)] = Counter(levels).most_common(1)
    if count > 1:
        raise InputError(f"the level {commonest} is given twice. Keep one; decimals take a point")
    return tuple(levels)


def _expanded(item: Any) -> list[Level]:
    if isinstance(item, str) and re.match(r"range\s*\(", item):
        return _range(item)
    if isinstance(item, str) and len(item) < 1000 and _SEVERAL_NUMBERS.fullmatch(item):
        raise InputError(f"'{item}' is not one number. Write levels as [1, 2], decimals as 0.5")
    if not isinstance(item, bool | int | float | str):
        raise InputError(f"a level is a number or text, not {item!r}")
    if not isinstance(number := unquoted(item), str) and not abs(number) < 2**63:
        raise InputError(f"the level {item} is not a finite number below 9e18")
    return [item]


def _range(text: str) -> list[Level]:
    """Hydra's `range(start, stop, step)`, which leaves out the stop."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    levels: list[Any] = []
    if text.count("(") == 1:
        with suppress(HydraException, ValueError):
            sweep: Any = OverridesParser.create().parse_rule(text, "function")
            levels = list(islice(sweep.range(), MAX_CELLS + 1))
    if not levels:
        raise InputError(f"'{text}' gives no levels. Write range(start, stop, step)")
    if isinstance(levels[0], int):
        return levels
    # Steps of 0.1 miss round numbers, and may end a hair short of the stop.
    digits = 12 - math.ceil(math.log10(max(map(abs, levels)) or 1))
    return [round(x, digits) for x in levels if round(x, digits) != round(sweep.stop, digits)]


def combinations(factors: Mapping[str, tuple[Level, ...]]) -> Iterator[dict[str, Level]]:
    return (dict(zip(factors, levels, strict=True)) for levels in product(*factors.values()))
