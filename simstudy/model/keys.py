"""Reads the values of a mapping that a user wrote, and refuses those of the wrong kind."""

from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, TypeVar

from simstudy.errors import InputError, located, unknown
from simstudy.model.expression import composed

Result = TypeVar("Result")
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}


def mapping(value: object, valid: Collection[str] | None = None) -> dict[str, Any]:
    """A mapping without its empty entries, whose keys are all `valid`."""
    if not isinstance(value, Mapping):
        raise InputError(f"expected 'key: value' entries, not {value!r}")
    for key in value:
        if valid is not None and key not in valid:
            raise unknown("key", key, valid)
    return {str(key): item for key, item in value.items() if item is not None}


def read(keys: Mapping[str, Any], key: str, parse: Callable[[Any], Result]) -> Result | None:
    """One optional key, which any error names."""
    with located(key):
        return parse(keys[key]) if key in keys else None


def refusal(key: str, message: str) -> InputError:
    """An error that names the key at fault."""
    error = InputError(message)
    error.keys.append(key)
    return error


def one_of(kind: str, valid: Collection[str]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (name := str(value).strip().lower()) not in valid:
            raise unknown(kind, value, valid)
        return name

    return parse


def whole_number(low: int, high: int) -> Callable[[object], int]:
    def parse(value: Any) -> int:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and low <= value <= high and value == int(value)):
            raise InputError(f"expected a whole number from {low} to {high:,}, not {value!r}")
        return int(value)

    return parse


def true_or_false(value: object) -> bool:
    return _FLAGS[one_of("value", _FLAGS)(value)]


def column_name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected the name of a column, not {value!r}")
    return composed(value.strip().strip("`"))


def column_names(value: object) -> tuple[str, ...]:
    """The columns of a grouping such as `school:class`."""
    return tuple(map(column_name, column_name(value).split(":")))
