"""Changes to a condition: `key=value` words from the command line, or a mapping from Python."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from simstudy.errors import InputError, located, unknown
from simstudy.model.spelling import normalise
from simstudy.study.condition.scalars import scalar
from simstudy.study.condition.yaml_text import plain, read_text

Overrides = Iterable[str] | Mapping[str, Any]

# Their values stay text, even where they look like numbers.
_TEXT = ("condition", "cluster", "name", "description", "output")
# Users name the entries of these, so no later check would notice a misspelt one.
_NAMED = (["factors"], ["models"], ["tests"], ["data", "units"], ["data", "variables"])


class Override(NamedTuple):
    """As in Hydra, `+key=value` adds an entry and `~key` removes one."""

    key: str
    value: Any
    sign: str


def parse_overrides(overrides: Overrides) -> tuple[list[Override], dict[str, Any]]:
    """Those that change a key, and apart from them the `condition` and `cluster` they choose."""
    is_mapping = isinstance(overrides, Mapping)
    changes, chosen = [], {}
    for signed, value in plain(overrides).items() if is_mapping else map(_parse_word, overrides):
        key = signed.lstrip("+~")
        sign = signed.removesuffix(key)[:1]
        if key == "cluster" and isinstance(value, dict):
            settings, value = value, value.pop("name", None)
            changes.append(Override(key, settings, sign))
        if key not in ("condition", "cluster"):
            changes.append(Override(key, value, sign))
        elif value is not None:
            chosen[key] = value
    return changes, chosen


def apply_override(config: dict[str, Any], override: Override) -> None:
    path, entries = _path(override.key), config
    if path[0] not in config:
        nearby = [f"factors.{name}" for name in config.get("factors") or ()]
        raise unknown("key", override.key, ["condition", *config, *nearby])
    for depth in range(1, len(path)):
        key = _key_in(entries, path[:depth], override.sign)
        if not isinstance(entries.get(key), dict):
            entries[key] = {}
        entries = entries[key]
    _set(entries, path, None if override.sign == "~" else override.value, override.sign)


def _parse_word(word: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in word.partition("="))
    if not key or not (equals or key.startswith("~")):
        raise InputError(
            f"expected KEY=VALUE, not '{word}'. Write condition=NAME, or factors.subjects=50,100 "
            "with no spaces"
        )
    with located(bare := key.lstrip("+~")):
        return key, _parse_value(bare, text)


def _parse_value(key: str, text: str) -> Any:
    if key.startswith("factors.") and not text.startswith("["):
        return read_text(f"[{text}]")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if key in _TEXT:
        return text
    if text.startswith(("[", "{")):
        return read_text(text)
    value = scalar(text)
    # An account such as 0042 keeps its zeros.
    return text if key.startswith("cluster.") and text[:1] == "0" and text[1:].isdigit() else value


def _path(key: str) -> list[str]:
    """The keys on the way to a value. A parameter's name may itself hold dots."""
    head, truth, parameter = key.partition(".truth.")
    if not truth:
        head, truth, parameter = key.partition(".priors.")
    return [*head.split("."), truth.strip("."), parameter] if truth else key.split(".")


def _set(entries: dict[str, Any], path: list[str], value: Any, sign: str) -> None:
    """A mapping changes only the keys that it has, where there is one to change already."""
    is_whole_entry = isinstance(value, dict) and path[0] in ("models", "tests")
    key = _key_in(entries, path, "+" if is_whole_entry else sign)
    if isinstance(value, dict) and isinstance(entries.get(key), dict) and entries[key]:
        for name, part in value.items():
            _set(entries[key], [*path, name], part, sign)
    else:
        entries[key] = value


def _key_in(entries: dict[str, Any], path: list[str], sign: str) -> str:
    """The path's last key as `entries` spell it. It must be among them, unless it may be added."""
    *place, key = path
    if place[-1:] == ["truth"]:
        # Of a model's truths in several files, the last one counts.
        key = next((name for name in reversed(entries) if normalise(name) == normalise(key)), key)
    if key in entries:
        return key
    with located(*place):
        if sign == "~":
            raise unknown("key", key, entries)
        if place in _NAMED and sign != "+":
            raise InputError(f"{unknown('name', key, entries)}. To add it, put + before the key")
    return key
