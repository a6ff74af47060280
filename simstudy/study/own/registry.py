"""The functions that users have registered. A condition can name one, but never load it."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from simstudy.errors import InputError, unknown
from simstudy.study.condition.factors import is_result_column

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


def find(kind: str, name: str) -> Function:
    shipped = [f"statsmodels.{model}" for model in STATSMODELS if kind == "fitter"]
    if name in _REGISTERED[kind]:
        return _REGISTERED[kind][name]
    if name in shipped:
        return getattr(import_module("simstudy.study.own.statsmodels"), name.partition(".")[2])
    error = unknown(kind, name, [*_REGISTERED[kind], *shipped])
    error.message += ". A condition loads no code: name the file that registers it with --methods"
    raise error


def _register(kind: str, function: Function | str | None, *, name: str | None) -> Any:
    if not callable(function):
        return partial(_register, kind, name=function or name)
    name = name or getattr(function, "__name__", "")
    if not name.replace(".", "_").isidentifier():
        raise InputError(f"give this {kind} a name, as in simstudy.{kind}(function, name='mine')")
    if kind == "measure" and is_result_column(name):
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
    name = f"_methods_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Python's cached bytecode misses an edit that keeps the size within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


def describe(problem: object) -> str:
    """An exception or a warning as one short line."""
    return " ".join(f"{type(problem).__name__}: {problem}".split())[:300]
