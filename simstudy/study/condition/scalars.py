"""Single values of a condition: from the text that people type, and back to it."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simstudy.errors import InputError
from simstudy.model.keys import whole_number

Level = bool | int | float | str

_WHOLE = re.compile(r"[-+]?\d[\d_]{0,30}(?<!_)")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def scalar(text: str) -> Any:
    """An unquoted word by YAML 1.2: `-.5` and `1e-3` are numbers, `no` and `1:30` are text."""
    if _WHOLE.fullmatch(text):
        return int(text.replace("_", ""))
    if len(text) < 100 and _DECIMAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def unquoted(value: Any) -> Any:
    """A number in quotes is still that number."""
    number = scalar(value.strip()) if isinstance(value, str) else None
    return number if type(number) in (int, float) else value


def whole(level: Any) -> Any:
    """2.0 and 2 are one level."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def as_text(level: Any) -> str:
    """A level as it is typed. It must not depend on whether other levels have decimals."""
    return str(level).lower() if isinstance(level, bool) else str(whole(level))


def as_settings(levels: Mapping[str, Any], separator: str = ", ") -> str:
    """As in `subjects=50, effect=0.3`."""
    return separator.join(f"{name}={as_text(level)}" for name, level in levels.items())


def whole_between(least: int, most: int) -> Callable[[Any], int]:
    return lambda value: whole_number(least, most)(unquoted(value))


def fraction_below(most: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        value = unquoted(value)
        if not isinstance(value, float) or not 0 < value < most:
            raise InputError(f"expected a number between 0 and {most}, such as 0.01, not {value!r}")
        return value

    return parse
