"""`${...}` in a condition: a factor's level, or the value of another key. Nothing else."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from simstudy.errors import InputError, located, unknown
from simstudy.study.condition.scalars import Level, as_text, whole
from simstudy.study.condition.yaml_text import MAX_BYTES, MAX_DEPTH

_REFERENCE = re.compile(r"\$\{([^}]*)\}?")
_FACTOR = re.compile(r"\$\{factors\.(\w+)\}")


def mentioned(names: Iterable[str], keys: Any) -> list[str]:
    """Those of the names that stand as a word anywhere in these keys and their values."""
    words = set(re.findall(r"\w+", json.dumps(keys, ensure_ascii=False)))
    return [name for name in names if name in words]


def has_own_methods(condition: Mapping[str, Any]) -> bool:
    return bool(mentioned(["generator", "fitter"], [condition["data"], condition["models"]]))


def filled_factors(keys: Any) -> list[str]:
    """The factors whose levels `fill` would put into these keys."""
    return list(dict.fromkeys(_FACTOR.findall(json.dumps(keys, ensure_ascii=False))))


class References:
    """Writes out references to other keys, and checks those to factors, which stay."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self.size = 0

    def expand(self, value: Any, depth: int = 0) -> Any:
        self.size += len(value) + 10 if isinstance(value, str) else 10
        if depth > MAX_DEPTH or self.size > 2 * MAX_BYTES:
            raise InputError("`${...}` refers to itself, or expands beyond the limits of a file")
        if isinstance(value, dict):
            return dict(self._entry(key, part, depth + 1) for key, part in value.items())
        if isinstance(value, list):
            return [self.expand(part, depth + 1) for part in value]
        if not isinstance(value, str):
            return value
        if match := _REFERENCE.fullmatch(value):
            return self._follow(match, depth)
        return _REFERENCE.sub(lambda match: as_text(self._follow(match, depth)), value)

    def _entry(self, key: str, value: Any, depth: int) -> tuple[str, Any]:
        with located(key):
            return as_text(self.expand(key, depth)), self.expand(value, depth)

    def _follow(self, match: re.Match[str], depth: int) -> Any:
        path = match[1].strip().split(".")
        if not match[0].endswith("}") or not all(key.isidentifier() for key in path):
            raise InputError(
                f"'{match[0]}' is not allowed: resolvers are never run. "
                "Write ${factors.NAME}, or another key such as ${data.formula}"
            )
        value: Any = self.config
        for key in path:
            if not isinstance(value, Mapping) or key not in value:
                valid = list(value) if isinstance(value, Mapping) else []
                if value is self.config:
                    valid += [f"factors.{name}" for name in self.config["factors"]]
                raise unknown(f"name in '{match[0]}':", key, valid)
            value = value[key]
        if path[0] == "factors" and len(path) == 2:
            return f"${{factors.{path[1]}}}"
        return self.expand(value, depth + 1)


def fill(value: Any, levels: Mapping[str, Level]) -> Any:
    """Put a cell's levels in the place of each `${factors.name}`."""
    if isinstance(value, dict):
        return {as_text(fill(key, levels)): fill(part, levels) for key, part in value.items()}
    if isinstance(value, list):
        return [fill(part, levels) for part in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    if match := _FACTOR.fullmatch(value):
        level = whole(levels[match[1]])
        return None if level == "null" else level
    return _FACTOR.sub(lambda match: _in_text(levels[match[1]], value[match.end() :]), value)


def _in_text(level: Level, following: str) -> str:
    # A negative level is raised to a power whole: -2 ** 2 would be -4.
    raised = following.lstrip().startswith(("**", "^"))
    written = as_text(level)
    return f"({written})" if raised and written.startswith("-") else written
