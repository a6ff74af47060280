"""A user's function with its arguments, in a form that can be keyed, sent and called."""

import inspect
import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.study.own.fingerprint import Frozen, freeze
from simstudy.study.own.randomness import pickle_with_globals, seed_globals
from simstudy.study.own.registry import describe, find

_thawed = lru_cache(maxsize=32)(pickle.loads)


@dataclass(frozen=True)
class Method:
    """It carries the function's code, so workers need no module."""

    name: str
    code: Frozen = field(repr=False)
    arguments: Mapping[str, Any]
    # Those of `rng` and `alpha` that it takes.
    takes: tuple[str, ...]

    def content(self) -> list[Any]:
        return [self.code.fingerprint, self.arguments]

    def call(self, first: Any, seed: int, alpha: float | None = None) -> Any:
        seed_globals(seed)
        given = {
            key: alpha if key == "alpha" else np.random.default_rng(seed) for key in self.takes
        }
        return _thawed(self.code.pickled)(first, **self.arguments, **given)


# `Binder.bind` at one cell's levels.
Bind = Callable[[str, Mapping[str, Any]], Method]


class Binder:
    """Makes the methods of a study's cells, which share one frozen copy of each function."""

    def __init__(self) -> None:
        self.frozen: dict[tuple[str, str], Frozen] = {}

    def bind(self, levels: Mapping[str, Any], kind: str, keys: Mapping[str, Any]) -> Method:
        """`keys[kind]` names the function, and the other keys are its arguments.

        An argument that is a factor's name, or a parameter named as a factor, takes the level.
        """
        name = str(keys[kind])
        function = find(kind, name)
        # The first is the data set, or a generator's `rng`.
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        takes = tuple(key for key in ("rng", "alpha") if key in named and kind == "fitter")
        settable = [key for key in named if key not in takes]

        arguments = {key: levels[key] for key in settable if key in levels}
        for key in (key for key in keys if key != kind):
            if key in takes or not (takes_any or key in settable):
                raise unknown(f"argument of {name}", key, settable)
            value = keys[key]
            arguments[key] = levels.get(value, value) if isinstance(value, str) else value
        for key in settable:
            if named[key].default is inspect.Parameter.empty and key not in arguments:
                raise InputError(
                    f"{name} needs the argument '{key}': add `{key}:` or such a factor"
                )
        if (kind, name) not in self.frozen:
            self.frozen[kind, name] = freeze(function, pickle_with_globals)
        return Method(name, self.frozen[kind, name], arguments, takes)


def attempt(action: Callable[[], Any], strict: bool = False) -> tuple[Any, str]:
    """The result and the first warning, or None and the exception. `strict` raises bad input."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = action()
        except (Exception, SystemExit) as error:
            if strict and isinstance(error, InputError):
                raise
            return None, describe(error)
    return result, describe(caught[0].message) if caught else ""
