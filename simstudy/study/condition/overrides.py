"""Changes to a condition: `key=value` words from the command line, or a mapping from Python."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from simstudy.errors import InputError, located, unknown
from simstudy.model.naming import normalise
from simstudy.study.condition.values import plain, read_text, scalar

Overrides = Iterable[str] | Mapping[str, Any]

_TEXT = ("condition", "cluster", "name", "description", "output")
# Users name the entries of these, so no later check would notice a misspelt one.
_NAMED = (["factors"], ["models"], ["tests"], ["data", "units"], ["data", "variables"])


class Override(NamedTuple):
    """As in Hydra, `+key=value` adds an entry and `~key` removes one."""

    key: str
    value: Any
    sign: str = ""


def parse_overrides(overrides: Overrides) -> list[Override]:
    if isinstance(overrides, Mapping):
        return [_signed(key, value) for key, value in plain(overrides).items()]
    return [_parse_word(word) for word in overrides]


def apply_override(config: dict[str, Any], override: Override) -> None:
    path = _path(override.key)
    if override.sign == "~":
        _remove(config, path)
    else:
        for leaf, value in _leaves(config, path, override.value):
            _assign(config, leaf, value, adding=bool(override.sign))


def _signed(key: str, value: Any) -> Override:
    bare = key.lstrip("+~")
    return Override(bare, value, key[0] if bare != key else "")


def _parse_word(word: str) -> Override:
    key, equals, text = (part.strip() for part in word.partition("="))
    if not key or not (equals or key.startswith("~")):
        raise InputError(
            f"expected KEY=VALUE, not '{word}'. Write condition=NAME, or factors.subjects=50,100 "
            "with no spaces"
        )
    override = _signed(key, text)
    with located(override.key):
        return override._replace(value=_parse_value(override.key, text))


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


def _leaves(config: Any, path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
    """A mapping changes only the keys that it has, where there is one to change already."""
    current = config
    for key in path:
        current = current.get(key) if isinstance(current, dict) else None
    if isinstance(value, dict) and isinstance(current, dict) and current:
        for key, part in value.items():
            yield from _leaves(config, [*path, key], part)
    else:
        yield path, value


def _spelling(parent: dict[str, Any], path: list[str]) -> str:
    if path[-2:-1] == ["truth"]:
        return next((key for key in parent if normalise(key) == normalise(path[-1])), path[-1])
    return path[-1]


def _assign(config: dict[str, Any], path: list[str], value: Any, adding: bool) -> None:
    if path[0] not in config:
        nearby = [f"factors.{name}" for name in config.get("factors") or ()]
        raise unknown("key", ".".join(path), ["condition", *config, *nearby])
    parent = config
    for depth, key in enumerate(path, 1):
        key = _spelling(parent, path[:depth])
        last = depth == len(path)
        whole_entry = last and isinstance(value, dict) and path[0] in ("models", "tests")
        if key not in parent and path[: depth - 1] in _NAMED and not (adding or whole_entry):
            error = unknown("name", key, parent)
            error.message += f". To add it, write +{'.'.join(path)}=..."
            error.keys = path[: depth - 1]
            raise error
        if last:
            parent[key] = value
            return
        if not isinstance(parent.get(key), dict):
            parent[key] = {}
        parent = parent[key]


def _remove(config: dict[str, Any], path: list[str]) -> None:
    parent: Any = config
    for depth in range(1, len(path) + 1):
        entries = parent if isinstance(parent, dict) else {}
        key = _spelling(entries, path[:depth])
        if key not in entries:
            with located(*path[: depth - 1]):
                raise unknown("key", key, entries)
        parent = entries[key]
    entries[key] = None
