"""Monte Carlo studies of power and misspecification. Each name here is imported on first use."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from simstudy.version import __version__

_EXPORTS = {
    "InputError": "errors",
    "Results": "results.load",
    "SimstudyError": "errors",
    "fit": "analysis.fit",
    "fitter": "study.own.registry",
    "generator": "study.own.registry",
    "measure": "study.own.registry",
    "draw": "planning.replay",
    "failures": "planning.replay",
    "replay": "planning.replay",
    "pilot": "planning.pilot",
    "plan": "planning.plan",
    "solve": "planning.solve.solver",
    "load": "results.load",
    "run": "run.api",
}
__all__ = ["__version__", *_EXPORTS]


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _EXPORTS:
            raise AttributeError(f"module 'simstudy' has no attribute '{name}'")
        return getattr(import_module(f"simstudy.{_EXPORTS[name]}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the subpackage `fit` or `run` would otherwise hide the function of that name.
        if not (name in _EXPORTS and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
