"""Users' own generators, fitters and measures. A condition can name one, but never load it."""

import inspect
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.study.condition.factors import RESERVED, whole
from simstudy.study.own.fingerprint import freeze

Function = Callable[..., Any]

STATSMODELS = ("ols", "glm", "gee", "mixedlm")
_REGISTERED: dict[str, dict[str, Function]] = {"generator": {}, "fitter": {}, "measure": {}}


def generator(function: Function | str | None = None, *, name: str | None = None) -> Any:
    """Register `function(rng, ...) -> DataFrame`, for `data: {generator: NAME}`."""
    return _register("generator", function, name=name)


def fitter(function: Function | str | None = None, *, name: str | None = None) -> Any:
    """Register `function(data, ...) -> DataFrame`, for a model with `fitter: NAME`.

    The result has a row for each term and the column `estimate`; `se`, `df`, `p`, `lower` and
    `upper` are optional. A fitted statsmodels model may be returned instead.
    """
    return _register("fitter", function, name=name)


def measure(function: Function | str | None = None, *, name: str | None = None) -> Any:
    """Register `function(estimates, truth) -> value or (value, mcse)`, a column of the summary."""
    return _register("measure", function, name=name)


def measures() -> dict[str, Function]:
    return dict(_REGISTERED["measure"])


def _register(kind: str, function: Function | str | None, *, name: str | None) -> Any:
    if not callable(function):
        return partial(_register, kind, name=function or name)
    name = name or getattr(function, "__name__", "")
    if not name.replace(".", "_").isidentifier():
        raise InputError(f"give this {kind} a name, as in simstudy.{kind}(function, name='mine')")
    if kind == "measure" and (name.lower() in RESERVED or name.endswith("_mcse")):
        raise InputError(f"the summary has a column '{name}' already: rename the measure")
    _REGISTERED[kind][name] = function
    return function


def import_methods(modules: Iterable[str]) -> None:
    """Run each file or module, which the user has named, so that it registers its functions."""
    for module in modules:
        path = Path(module if module.endswith(".py") else f"{module}.py").expanduser()
        try:
            if path.is_file() or module.endswith(".py"):
                _run_file(path.resolve(strict=True))
            else:
                sys.path.append(str(Path.cwd()))
                import_module(module)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"--methods {module}: {describe(error)}") from None


def _run_file(path: Path) -> None:
    # Its own imports are found beside it, as for a script.
    sys.path.append(str(path.parent))
    spec = spec_from_file_location(f"_methods_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Python's cached bytecode misses an edit that keeps the size within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


@dataclass(frozen=True)
class Method:
    """A registered function and its arguments. It carries the code, so workers need no module."""

    name: str
    fingerprint: str
    pickled: bytes = field(repr=False, compare=False)
    arguments: Mapping[str, Any]
    # Those of `rng` and `alpha` that it takes.
    takes: tuple[str, ...]

    def content(self) -> list[Any]:
        return [self.fingerprint, self.arguments]

    def call(self, first: Any, seed: int, alpha: float | None = None) -> Any:
        """Numpy's and Python's global generators are seeded too, for code that uses them."""
        np.random.seed([seed % 2**32, seed >> 32])
        random.seed(seed)
        given = {
            key: alpha if key == "alpha" else np.random.default_rng(seed) for key in self.takes
        }
        return _thawed(self.pickled)(first, **self.arguments, **given)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def bind(kind: str, keys: Mapping[str, Any], factors: Mapping[str, Any]) -> Method:
    """`keys[kind]` names the function, and the other keys are its arguments.

    An argument that is a factor's name, or a parameter named as a factor, takes the level.
    """
    name = str(keys[kind])
    function = _find(kind, name)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes = tuple(key for key in ("rng", "alpha") if key in named and kind == "fitter")
    arguments = {key: whole(factors[key]) for key in named if key in factors and key not in takes}
    for key, value in keys.items():
        if key != kind:
            if key in takes or not (
                key in named or any(p.kind == p.VAR_KEYWORD for p in parameters)
            ):
                raise unknown(f"argument of {name}", key, (k for k in named if k not in takes))
            arguments[key] = (
                whole(factors[value]) if isinstance(value, str) and value in factors else value
            )
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in (*arguments, *takes):
            raise InputError(f"{name} needs the argument '{key}': add `{key}:` or such a factor")
    return Method(name, *freeze(function), arguments, takes)


def _find(kind: str, name: str) -> Function:
    shipped = [f"statsmodels.{model}" for model in STATSMODELS if kind == "fitter"]
    if name in _REGISTERED[kind]:
        return _REGISTERED[kind][name]
    if name in shipped:
        return getattr(import_module("simstudy.study.own.statsmodels"), name.partition(".")[2])
    error = unknown(kind, name, [*_REGISTERED[kind], *shipped])
    error.message += ". A condition loads no code: name the file that registers it with --methods"
    raise error


@lru_cache(maxsize=32)
def _thawed(pickled: bytes) -> Function:
    import pickle

    return pickle.loads(pickled)
