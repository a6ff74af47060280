"""A hash of a user's function that changes when it, or anything of theirs that it uses, does."""

import dis
import inspect
import io
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from simstudy.errors import InputError
from simstudy.generate.random import digest
from simstudy.study.own.randomness import GENERATORS, pickle_with_globals

_LIBRARIES = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]]


class Frozen(NamedTuple):
    # It keys results.
    fingerprint: str
    # It holds the user's own code by value.
    pickled: bytes
    # A coarser hash, which seeds a generator: to refine it would change the data that are drawn.
    outline: str


def freeze(function: Callable[..., Any], dumps: Callable[[Any], bytes]) -> Frozen:
    """`dumps` pickles by way of cloudpickle."""
    import cloudpickle

    walk = _Walk()
    outline = digest(walk.describe(function))
    hidden = [walk.describe(part) for part in walk.hidden]
    fingerprint = digest([outline, hidden, walk.repeats])
    added = [
        m for m in walk.modules if m.__name__ not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        return Frozen(fingerprint, dumps(function), outline)
    except Exception as error:
        raise InputError(f"the function cannot be sent to workers: {error}") from None
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


@cache
def _is_library(name: str | None) -> bool:
    """Whether the module is installed, and so is known by its version and not by its code."""
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    if file is None:
        return module.__spec__ is not None and module.__spec__.origin is not None
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or any(map(path.is_relative_to, _LIBRARIES))


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    """The names that these operations take, in the code and in the functions inside it."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *operations)


def _held_by(holder: object) -> list[Any]:
    """The functions, classes and random generators in a library's object."""
    found = []

    class Finder(pickle.Pickler):
        def persistent_id(self, part: object) -> bool | None:
            if not isinstance(part, (FunctionType, type, *GENERATORS)):
                return None
            found.append(part)
            return True

    with suppress(Exception):
        Finder(io.BytesIO()).dump(holder)
    return found


class _Walk:
    """Comments, line numbers and the rest of the file are left out."""

    def __init__(self) -> None:
        # By id, each object's place in the walk; and the places of those that were met again.
        self.seen: dict[int, tuple[int, Any]] = {}
        self.repeats: list[int] = []
        # What the descriptions so far have left out, and may be the user's own.
        self.hidden: list[Any] = []
        self.modules: set[ModuleType] = set()

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return repr(value)
        if isinstance(value, tuple | list | dict) and not _is_library(type(value).__module__):
            self.hidden.append(type(value))
        if isinstance(value, set | frozenset):
            return sorted(digest(self.describe(item)) for item in value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self.seen:
            self.repeats.append(self.seen[id(value)][0])
            return "again"
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, list | dict):
            return self.describe(tuple(value.items() if isinstance(value, dict) else value))
        if isinstance(value, CodeType):
            return self.describe(
                (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            )
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType) and type(value.__self__) in GENERATORS:
            return value.__qualname__
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe(value.fget)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        is_definition = isinstance(value, FunctionType | type | ModuleType)
        owner = value if is_definition else type(value)
        name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
        if _is_library(name):
            if hasattr(value, "__wrapped__") and not isinstance(value, ModuleType):
                return self.describe(value.__wrapped__)
            if is_definition:
                version = getattr(sys.modules[name.partition(".")[0]], "__version__", "")
                return [name, value.__name__, str(version)]
            return self._library_object(value)
        if name in sys.modules and name != "__main__":
            self.modules.add(sys.modules[name])
        if isinstance(value, FunctionType):
            return self._function(value)
        members = getattr(value, "__dict__", None) or dict(inspect.getmembers_static(value))
        own = {k: v for k, v in members.items() if not k.startswith(("__", "_abc")) or callable(v)}
        bases = value.__bases__ if isinstance(value, type) else () if is_definition else (owner,)
        return self.describe((own, bases))

    def _library_object(self, value: object) -> str:
        from dask.base import tokenize

        held = _held_by(value)
        definitions = [part for part in held if not isinstance(part, GENERATORS)]
        self.hidden.append(definitions)
        # The state of a generator, as in scipy's distributions, is no part of a method.
        return tokenize(value if held == definitions else pickle_with_globals(value))

    def _function(self, function: FunctionType) -> Any:
        names = sorted(set(_names(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name in _names(function.__code__, "IMPORT_NAME"):
            with suppress(Exception):
                used[f"import {name}"] = import_module(name)
        self.hidden.append(vars(function))
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = (function.__defaults__, function.__kwdefaults__)
        return self.describe((function.__code__, defaults, closure, used))
