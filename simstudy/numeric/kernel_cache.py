"""A disk cache of compiled kernels that cannot go stale and needs no locks.

numba's own cache misses edits to a callee in another file, and its index is written without a
lock. Here each compiled signature is one file, named by a hash of all that went into it.
"""

import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize, types
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"^from simstudy\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# numba tells compiled versions apart by a serial number, which new and forked processes repeat:
# a cached kernel could then be linked to a routine that was compiled for another kernel.
FunctionIdentity._unique_ids = iter(lambda: uuid.uuid4().int >> 64, None)


def cache_folder() -> Path:
    return Path(os.environ.get("SIMSTUDY_CACHE") or platformdirs.user_cache_dir("simstudy"))


class KernelCache(NullCache):
    """A file that cannot be read is compiled again; one that cannot be written is done without."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        try:
            payload = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # numba's own cache also imports all that compiling needs, which takes 0.15 s.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:
            return
        path = self._path(signature, compiled.codegen)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                partial.write_bytes(serialize.dumps(compiled._reduce()))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        platform = (sys.version, numba.__version__, codegen.magic_tuple())
        key = repr((_identity(self.function), _identity(tuple(signature)), platform))
        digest = hashlib.sha256(key.encode()).hexdigest()[:32]
        return cache_folder() / f"{self.function.__name__}-{digest}.kernel"


def _identity(value: Any) -> Any:
    """A function by its name, its sources and what it closes over; anything else by its repr."""
    value = getattr(value, "py_func", value)
    if isinstance(value, tuple | types.BaseTuple):
        return getattr(value, "fields", ()), [_identity(item) for item in value]
    if isinstance(value, types.Type):
        return value.name
    if not inspect.isfunction(value):
        return repr(value)
    closed_over = [_identity(cell.cell_contents) for cell in value.__closure__ or ()]
    return value.__module__, value.__qualname__, source_digest(inspect.getfile(value)), closed_over


@cache
def source_digest(file: str) -> str:
    """A hash of a source file and of every module of ours that it imports, however indirectly."""
    reached, waiting = {}, [Path(file)]
    while waiting:
        path = waiting.pop()
        if path not in reached:
            reached[path], imported = _read(path)
            waiting += imported
    return hashlib.sha256("".join(sorted(reached.values())).encode()).hexdigest()


@cache
def _read(path: Path) -> tuple[str, list[Path]]:
    source = path.read_text(encoding="utf-8")
    modules = []
    for module, names in IMPORT.findall(source):
        base = PACKAGE.joinpath(*module.split("."))
        modules += [base, *(base / name for name in re.findall(r"\w+", names))]
    files = [file for base in modules for file in (base.with_suffix(".py"), base / "__init__.py")]
    return source, [file for file in files if file.is_file()]
