"""Counts, lists and levels in English sentences."""

import re
from collections.abc import Iterable, Mapping


def level_text(level: object) -> str:
    """A factor's level as a condition would spell it."""
    if isinstance(level, bool):
        return str(level).lower()
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def setting_text(value: object) -> str:
    """Any part of a condition, on one line."""
    if isinstance(value, Mapping):
        return "; ".join(f"{key} = {setting_text(inner)}" for key, inner in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(setting_text, value))
    return re.sub(r"\$\{factors\.(\w+)\}", r"\1", level_text(value))


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
