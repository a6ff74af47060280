"""Whichever random generator a user's function draws from, its replication decides the numbers."""

import io
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)


def seed_globals(seed: int) -> None:
    np.random.seed([seed % 2**32, seed >> 32])
    random.seed(seed)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Undo `seed_globals`."""
    states = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def pickle_with_globals(value: object) -> bytes:
    """Each generator in it loads as a global one. A copy would repeat itself in every worker."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: object) -> Any:
            if type(part) in GENERATORS:
                return _global, (type(part),)
            return super().reducer_override(part)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _global(kind: type) -> object:
    if kind is np.random.Generator:
        return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
    # A module's functions are the methods of its global generator.
    method: Any = random.getstate if kind is random.Random else np.random.get_state
    return method.__self__
