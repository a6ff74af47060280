"""The only ways in which this package compiles code.

`@kernel` is called from Python and cached on disk. `@routine` and `@inline` are called from
kernels, and stay plain functions for Python. A callee is found by `from simstudy... import`
lines, and is never passed as an argument: a factory that closes over it is cached correctly.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import binding
from numba.extending import register_jitable

from simstudy.numeric.kernel_cache import KernelCache, source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity must keep their meaning, and sums their order.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}
# Our loops of unknown length are short, and unrolling them costs up to a quarter of their time.
binding.set_option("", "-unroll-runtime=false")


def kernel(function: Function) -> Function:
    """Compile on first use. The kernel may allocate arrays."""
    return _compiled(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so that views cost nothing and it compiles sooner."""
    return _compiled(function, _nrt=False)


def routine(function: Function) -> Function:
    register_jitable(**OPTIONS)(function)
    return function


def inline(function: Function) -> Function:
    register_jitable(forceinline=True, **OPTIONS)(function)
    return function


def _compiled(function: Any, **options: Any) -> Any:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function)
    # Hash the sources as they were imported, whatever happens to the files later.
    source_digest(function.__code__.co_filename)
    return dispatcher
